"""Accuracy and speed benchmarks. Run each from the repository root, as `python -m benchmarks.speed.formats`."""
