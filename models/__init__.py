"""The networks, their specifications and their files."""
