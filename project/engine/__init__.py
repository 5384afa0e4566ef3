"""Settings, run folders, checkpoints, resuming and devices, for any LightningModule."""
