"""Gathering, and maxima over neighbours in compiled passes that never store the gathered rows."""

import functools

import tensorflow as tf
from keras import ops

from pointseg.models.families import Tensor
from pointseg.models.ops.blockwise import GradientFunction, as_float, compile_with_xla


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Returns `values[indices]` for non-negative `indices`. `ops.take` adds several operations for negative ones."""
    return tf.gather(values, indices)


def max_pool_neighbors(values: Tensor, neighbor_indices: Tensor) -> Tensor:
    """Maps float32 (N, C) `values` and (M, K) `neighbor_indices` to the (M, C) maxima."""

    def forward(values: Tensor) -> tuple[Tensor, GradientFunction]:
        maxima = _compute_maxima(values, neighbor_indices)

        def backward(d_maxima: Tensor) -> Tensor:
            # Two compiled functions, because XLA does not vectorise a search that is fused with a scatter.
            argmax_indices = _compute_argmax_indices(values, neighbor_indices, maxima)
            return _scatter_gradient(d_maxima, argmax_indices, values.shape[0])

        return maxima, backward

    return tf.custom_gradient(forward)(values)


def select_group_extrema(values: Tensor, group_size: int, scale: Tensor) -> Tensor:
    """Maps (`group_size` * M, C) `values` to (M, C): each group's value whose product with the (C,) `scale` is largest.

    Tied members share the gradient equally. XLA vectorises slices of `values`, unlike a reduction in a fusion.
    """

    def forward(values: Tensor) -> tuple[Tensor, GradientFunction]:
        extrema = _compute_extrema(values, group_size, scale)
        return extrema, lambda d_extrema: _backpropagate_extrema(d_extrema, values, extrema)

    return tf.custom_gradient(forward)(values)


@compile_with_xla
def _compute_extrema(values: Tensor, group_size: int, scale: Tensor) -> Tensor:
    signs = ops.where(scale < 0, -1.0, 1.0)
    return functools.reduce(ops.maximum, (as_float(member) * signs for member in ops.split(values, group_size))) * signs


@compile_with_xla
def _backpropagate_extrema(d_extrema: Tensor, values: Tensor, extrema: Tensor) -> Tensor:
    members = [as_float(member) for member in ops.split(values, values.shape[0] // extrema.shape[0])]
    d_tied = d_extrema / sum(as_float(member == extrema) for member in members)
    return ops.cast(ops.concatenate([ops.where(member == extrema, d_tied, 0.0) for member in members]), values.dtype)


@compile_with_xla
def _compute_maxima(values: Tensor, neighbor_indices: Tensor) -> Tensor:
    neighbors = [gather_rows(values, indices) for indices in ops.unstack(neighbor_indices, axis=1)]
    return functools.reduce(ops.maximum, neighbors)


@compile_with_xla
def _compute_argmax_indices(values: Tensor, neighbor_indices: Tensor, maxima: Tensor) -> Tensor:
    """Returns the (M, C) rows of `values` at which `maxima` occur."""
    argmax_indices = ops.zeros(maxima.shape, "int32")
    for indices in ops.unstack(neighbor_indices, axis=1):
        argmax_indices = ops.where(gather_rows(values, indices) == maxima, indices[:, None], argmax_indices)
    return argmax_indices


@compile_with_xla
def _scatter_gradient(d_maxima: Tensor, argmax_indices: Tensor, row_count: int) -> Tensor:
    """Adds one element per maximum to a (row_count, C) gradient, where a gather's gradient would add K rows."""
    channel_count = argmax_indices.shape[1]
    flat_indices = ops.reshape(argmax_indices * channel_count + ops.arange(channel_count), (-1,))
    gradient = ops.segment_sum(ops.reshape(d_maxima, (-1,)), flat_indices, row_count * channel_count)
    return ops.reshape(gradient, (row_count, channel_count))
