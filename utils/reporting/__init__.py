"""Segmentation metrics and their outputs: logs, dumps, metrics.json, rendered views and the HTML report."""
