"""From recipes, checkpoints and flags to a Job."""
