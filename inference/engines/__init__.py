"""Engines that run a network with NumPy, ONNX Runtime or TensorFlow."""
