"""Exporting a model as ONNX or a SavedModel."""
