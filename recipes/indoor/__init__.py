"""The recipe of the `indoor` preset."""
