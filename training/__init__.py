"""Training: run preparation, the optimisation loop and checkpoints."""
