"""Renders the images in docs/images."""
