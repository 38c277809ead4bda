"""Callbacks of the training loop: validation, checkpointing and reporting."""
