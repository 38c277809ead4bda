"""Spatial search, sampling, normals and statistics of point clouds, in NumPy and Numba."""
