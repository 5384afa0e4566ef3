"""LightningModules. Each receives its net, and says what the loss and the metrics are."""
