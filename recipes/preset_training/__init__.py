"""What the recipes of all presets share: generated crops, the training run and calibration."""
