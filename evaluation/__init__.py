"""Scoring models and classified files against labelled clouds, and pooling the scores of cross-validation folds."""
