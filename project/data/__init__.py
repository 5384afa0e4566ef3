"""DataModules, and the reading, batching and augmentation behind them."""
