"""Atomic files, locks, threads, processes, signals and JIT compilation, independent of point clouds."""
