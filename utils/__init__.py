"""Clouds, geometry, file formats, metrics and command-line helpers. No module in this package imports TensorFlow."""
