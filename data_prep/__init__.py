"""Converts labelled scans to the samples that networks read. No module imports TensorFlow."""
