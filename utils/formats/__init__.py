"""Point cloud file formats: one `Scan` subclass for each, selected by suffix in `registry`."""
