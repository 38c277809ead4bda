"""Per-block compiled functions with recomputed gradients.

In training, the work between two batch normalisations is a stage: one XLA function that is called once per block, on
one core. A stage's gradient recomputes its elementwise work, which is cheaper than storing the intermediate values.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from pointseg.models.families import Tensor
from pointseg.models.ops.blockwise import GradientFunction, backpropagate_moments, compile_with_xla, compute_moments
from pointseg.models.ops.lazy_tensors import NON_DIFFERENTIABLE_FIELDS

Stage = Callable[..., Any]  # A pure function of one block. Its arguments and results may be nested.


@dataclasses.dataclass(frozen=True)
class BlockTensors:
    """A batch held as one tensor per block, instead of one tensor with a batch axis."""

    tensors: Sequence[Tensor]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one block's tensor."""
        return tuple(self.tensors[0].shape)


def map_blocks(function: Stage, arguments: Any) -> Any:
    """Calls `function` once per block of the `BlockTensors` in `arguments`; returns its results as `BlockTensors`."""
    block_count = next(len(leaf.tensors) for leaf in tf.nest.flatten(arguments) if isinstance(leaf, BlockTensors))

    def select_block(index: int) -> Any:
        return tf.nest.map_structure(
            lambda leaf: leaf.tensors[index] if isinstance(leaf, BlockTensors) else leaf, arguments
        )

    results = [function(*select_block(index)) for index in range(block_count)]
    return tf.nest.map_structure(lambda *tensors: BlockTensors(tensors), *results)


@functools.cache
def compile_constant_stage(function: Stage) -> Stage:
    """Compiles `function`, and stops gradients at its arguments and results."""
    compiled_function = compile_with_xla(function)

    def run_stage(*arguments: Any) -> Any:
        return _map_tensors(ops.stop_gradient, compiled_function(*_map_tensors(ops.stop_gradient, arguments)))

    return run_stage


@functools.cache
def compile_stage(function: Stage, with_moments: bool = False) -> Stage:
    """Compiles `function` and its gradient.

    If `with_moments`, the stage returns `function`'s (R, C) result, and that result's (C,) mean and variance.
    """

    @compile_with_xla
    def forward(arguments: Any) -> Any:
        result = function(*arguments)
        return (result, *compute_moments(result, 0)) if with_moments else result

    @compile_with_xla
    def backward(arguments: Any, results: Any, d_results: Any) -> list[Tensor]:
        sources = _list_differentiable_tensors(arguments)
        with tf.GradientTape() as tape:
            tape.watch(sources)
            recomputed = tf.nest.flatten(function(*arguments))  # XLA removes the part that no gradient reads.
        upstream = [backpropagate_moments(*results[:2], *d_results, 0)] if with_moments else list(d_results)
        return list(map(tf.convert_to_tensor, tape.gradient(recomputed, sources, upstream, "zero")))

    def run_stage(*arguments: Any) -> Any:
        arguments = _map_tensors(tf.identity, arguments)

        def run_with_gradient(*_: Tensor) -> tuple[Any, GradientFunction]:
            results = forward(arguments)
            return results, lambda *d_results: backward(arguments, results if with_moments else (), d_results)

        return tf.custom_gradient(run_with_gradient)(*_list_differentiable_tensors(arguments))

    return run_stage


def _map_tensors(function: Callable[[Tensor], Tensor], structure: Any) -> Any:
    return tf.nest.map_structure(lambda leaf: function(leaf) if tf.is_tensor(leaf) else leaf, structure)


def _list_differentiable_tensors(arguments: Any) -> list[Tensor]:
    return [
        leaf
        for path, leaf in keras.tree.flatten_with_path(arguments)
        if tf.is_tensor(leaf) and leaf.dtype.is_floating and path[-1] not in NON_DIFFERENTIABLE_FIELDS
    ]
