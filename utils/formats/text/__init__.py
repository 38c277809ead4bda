"""Delimited text tables: detecting their layout, parsing them and appending columns."""
