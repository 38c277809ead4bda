"""Estimates of the terrain below the points of a cloud."""
