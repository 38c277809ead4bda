"""The recipe of the `aerial` preset."""
