"""Discovers and reads labelled files."""
