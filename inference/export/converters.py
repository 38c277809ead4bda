"""Converting a model to a SavedModel or ONNX. Call `runtime.initialize_tensorflow` before importing this module."""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pointseg.inference.engines.base import Engine
from pointseg.inference.engines.onnx_engine import PRECISION_KEY, open_onnx
from pointseg.inference.engines.tensorflow_engine import build_inference_function
from pointseg.models.families import Tensor
from pointseg.models.spec import SPEC_NAME, ModelSpec
from pointseg.models.storage.model_file import Model
from pointseg.utils.cloud import Array

_ONNX_OPSET = 18
# In weights. A smaller product is no faster in int8, and the small early layers lose the most accuracy.
_MIN_QUANTIZED_KERNEL_SIZE = 128 * 256


def write_saved_model(model: Model, directory: Path) -> Engine:
    """Writes `model` to `directory`, and returns an engine loaded from it."""
    with _inline_compiled_functions(), _suppress_warning_logs():
        function = _build_export_function(model)
        root = tf.Module()
        root.weights = [weight.value for weight in model.network.weights]
        # The custom gradients need static shapes, and inference needs no gradient.
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, str(directory), function, options)
    (directory / "assets.extra").mkdir()
    (directory / "assets.extra" / SPEC_NAME).write_text(json.dumps(model.spec.to_json(), indent=1))
    with _suppress_warning_logs():
        saved_model = tf.saved_model.load(str(directory))

    def infer_sample(inputs: dict[str, Array]) -> Array:
        (outputs,) = saved_model.signatures["serving_default"](**inputs).values()
        return np.asarray(outputs)

    return Engine(infer_sample, "float32")


def write_onnx(model: Model, path: Path, int8: bool) -> Engine:
    """Writes `model` to `path`, with its large kernels quantised if `int8`, and returns an engine loaded from it."""
    import onnx
    import tf2onnx

    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "false")  # Otherwise it copies the graph before each pass.
    with _inline_compiled_functions(), _suppress_warning_logs():
        function = _build_export_function(model)
        onnx_model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=_ONNX_OPSET)
        if int8:
            onnx_model = _quantize_kernels(onnx_model, path)
    metadata = {SPEC_NAME: json.dumps(model.spec.to_json()), PRECISION_KEY: "int8" if int8 else "float32"}
    onnx.helper.set_model_props(onnx_model, metadata)
    onnx.checker.check_model(onnx_model)
    path.write_bytes(onnx_model.SerializeToString())
    return open_onnx(path)[1]


def _build_export_function(model: Model) -> Any:
    """Returns a `tf.function` with one named argument per input, and one named output."""
    signature = _build_input_signature(model.spec)
    output_name = "logits" if model.spec.architecture.uses_voxels else "log_probabilities"

    def infer_sample(*tensors: Tensor) -> dict[str, Tensor]:
        inputs = {tensor_spec.name: tensor for tensor_spec, tensor in zip(signature, tensors, strict=True)}
        return {output_name: build_inference_function(model)(inputs)}

    return tf.function(infer_sample, signature, autograph=False)


def _build_input_signature(spec: ModelSpec) -> list[Any]:
    """Returns a `tf.TensorSpec` per input. The first axis is dynamic unless the network has a fixed point count."""
    features = np.random.default_rng(0).random((spec.sampling.num_point, len(spec.channels)), np.float32)
    is_static = spec.architecture.family.has_fixed_point_count
    return [
        tf.TensorSpec(values.shape if is_static else (None, *values.shape[1:]), values.dtype, name)
        for name, values in spec.build_inputs(features).items()
    ]


def _quantize_kernels(onnx_model: Any, temporary_path: Path) -> Any:
    """Uses dynamic quantisation, which scales each sample's activations and needs no calibration data."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx_model.graph
    large_kernels = {tensor.name for tensor in graph.initializer if np.prod(tensor.dims) >= _MIN_QUANTIZED_KERNEL_SIZE}
    node_names = [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in large_kernels]
    quantize_dynamic(onnx_model, temporary_path, ["MatMul"], per_channel=True, nodes_to_quantize=node_names)
    return onnx.load(temporary_path)


@contextlib.contextmanager
def _inline_compiled_functions() -> Iterator[None]:
    """Traces functions that are marked for XLA as plain operations."""
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(False)


@contextlib.contextmanager
def _suppress_warning_logs() -> Iterator[None]:
    """Hides the converters' warnings, which concern their own APIs."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
