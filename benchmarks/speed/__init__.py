"""Measures run time and peak memory. These benchmarks need an otherwise idle Linux machine."""
