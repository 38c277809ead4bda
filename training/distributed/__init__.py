"""Data-parallel training on several devices or workers."""
