"""The training recipes of the presets. They run from a clone, and are not part of the package."""
