"""Random transformations of training data."""
