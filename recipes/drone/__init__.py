"""The recipe of the `drone` preset."""
