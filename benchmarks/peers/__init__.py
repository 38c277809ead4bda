"""Reference implementations in other libraries. Each is a standalone script that prints its results as JSON."""
