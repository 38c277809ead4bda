"""Unevaluated inputs of a dense layer, which let the layer choose the cheapest order of operations.

A dense layer on concatenated inputs is a sum of matrix products, and a gather commutes with a product. A point's
features are therefore multiplied once, instead of once for each group that contains the point.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from pointseg.models.families import Tensor
from pointseg.models.ops.blockwise import apply_dropout, as_float
from pointseg.models.ops.neighbors import gather_rows

LazyTensor = Tensor  # An (R, C) tensor, or an instance of a class below that evaluates to one.

NON_DIFFERENTIABLE_FIELDS = frozenset({"constant", "weights"})  # A stage computes no gradient for these fields.
_MAX_NARROW_WIDTH = 16  # Such a product costs as much as writing its output, so narrow inputs are concatenated first.


class StopGradient(NamedTuple):
    """A tensor that depends on the network's inputs alone, and needs no gradient."""

    constant: Tensor


class RelativePositions(NamedTuple):
    """(R, 3) offsets between points. They need no gradient, and are about a tenth of the size of other inputs."""

    constant: Tensor


class Normalization(NamedTuple):
    """`z * scale + shift`, followed by ReLU if `relu`."""

    z: Tensor  # (R, C)
    scale: Tensor  # (C,)
    shift: Tensor  # (C,)
    relu: bool = True


class Gather(NamedTuple):
    """The rows of `values` at `indices`, or with `weights`, their weighted sum over the first axis."""

    values: LazyTensor
    indices: Tensor  # (R,), or with weights (K, R).
    weights: Tensor = None  # (K, R)


class PairedRows(NamedTuple):
    """Maps (2 R, C) `values` to (R, 2 C), by concatenating the first half of the rows with the second."""

    values: LazyTensor


class Dropout(NamedTuple):
    values: LazyTensor
    rate: float
    seed: Tensor  # A uint32 scalar.


def evaluate_tensor(x: LazyTensor) -> Tensor:
    """Returns the float32 (R, C) value of `x`."""
    match x:
        case StopGradient(values) | RelativePositions(values):
            return as_float(values)
        case Normalization(z, scale, shift, relu):
            normalized = as_float(z) * scale + shift
            return ops.relu(normalized) if relu else normalized
        case Gather(values, indices, None):
            return gather_rows(evaluate_tensor(values), indices)
        case Gather(values, indices, weights):
            source = evaluate_tensor(values)
            return sum(gather_rows(source, indices[rank]) * weights[rank][:, None] for rank in range(indices.shape[0]))
        case PairedRows(values):
            return ops.concatenate(ops.split(evaluate_tensor(values), 2), axis=1)
        case Dropout(values, rate, seed):
            return apply_dropout(evaluate_tensor(values), rate, seed)
    return as_float(x)


def get_width(x: LazyTensor) -> int:
    """Returns the channel count of `x` without evaluating it."""
    if isinstance(x, tuple):
        return get_width(x[0]) * (2 if isinstance(x, PairedRows) else 1)
    return int(x.shape[-1])


def apply_kernel(inputs: Sequence[LazyTensor], kernel: Tensor) -> Tensor:
    """Returns `concatenate(inputs, axis=1) @ kernel` in the dtype of `kernel`."""
    bounds = itertools.pairwise([0, *itertools.accumulate(map(get_width, inputs))])
    parts = [(x, kernel[start:stop]) for x, (start, stop) in zip(inputs, bounds, strict=True)]
    products = [_compute_product(x, part_kernel) for x, part_kernel in parts if get_width(x) > _MAX_NARROW_WIDTH]
    narrow_parts = [
        (evaluate_tensor(x), part_kernel) for x, part_kernel in parts if 0 < get_width(x) <= _MAX_NARROW_WIDTH
    ]
    if narrow_parts:
        values, kernels = zip(*narrow_parts, strict=True)
        products.append(_compute_product(ops.concatenate(values, axis=1), ops.concatenate(kernels)))
    return ops.cast(sum(products), kernel.dtype)


def _compute_product(x: LazyTensor, kernel: Tensor) -> Tensor:
    if isinstance(x, Gather):
        return evaluate_tensor(x._replace(values=_compute_product(x.values, kernel)))
    return as_float(ops.matmul(ops.cast(evaluate_tensor(x), kernel.dtype), kernel))
