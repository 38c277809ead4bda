"""Inference with TensorFlow. Call `runtime.initialize_tensorflow` before importing this module."""

from collections.abc import Callable
from typing import cast

import tensorflow as tf

from pointseg.inference.engines.base import Engine
from pointseg.models.families import Inputs, Tensor, VoxelNetwork
from pointseg.models.storage.model_file import Model
from pointseg.utils.cloud import Array


def build_inference_function(model: Model) -> Callable[[Inputs], Tensor]:
    """Returns a function of one sample with `model`'s current weights, whose outputs `Engine.infer` documents."""
    if model.spec.architecture.uses_voxels:
        network = cast(VoxelNetwork, model.network)
        return lambda tile: network.compute_voxel_logits(tile)
    predict_block = model.network.build_predict_function()
    return lambda block: tf.nn.log_softmax(predict_block(block))


def create_inference_engine(model: Model) -> Engine:
    return _compile_engine(model, build_inference_function(model))


def create_validation_engine(model: Model) -> Engine:
    """Returns an engine that maps training samples to log-probabilities, reading `model`'s weights at each call."""
    return _compile_engine(model, lambda sample: tf.nn.log_softmax(model.network.build_predict_function()(sample)))


def _compile_engine(model: Model, function: Callable[[Inputs], Tensor]) -> Engine:
    architecture = model.spec.architecture
    has_static_shapes = architecture.family.has_fixed_point_count or architecture.uses_voxels
    dynamic_signature = [{"features": tf.TensorSpec((None, model.network.num_channels))}]
    graph_function = tf.function(
        function,
        input_signature=None if has_static_shapes else dynamic_signature,
        jit_compile=architecture.family.has_fixed_point_count,
        autograph=False,
    )

    def infer_sample(inputs: dict[str, Array]) -> Array:
        outputs: Array = graph_function({name: tf.constant(values) for name, values in inputs.items()}).numpy()
        return outputs

    return Engine(infer_sample, model.network.compute_dtype, compiles_per_shape=not has_static_shapes)
