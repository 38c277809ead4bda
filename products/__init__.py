"""Deliverables that are derived from classified points: elevation models and building footprints."""
