"""Trains and evaluates the runs that are stored in notebooks/results."""
