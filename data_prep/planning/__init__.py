"""Derives the classes, channels, scale and held-out split from a directory of labelled clouds."""
