"""DataModules, the kinds of target, and augmentation."""
