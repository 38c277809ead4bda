"""Labelling files and directories: streaming, adjoining files as context, and resumable jobs."""
