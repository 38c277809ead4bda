"""Training data: sources, and the loaders that produce their batches."""
