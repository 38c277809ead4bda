"""LeanNet's steps as fused Numba kernels. Each computes the rows from `start` to `stop`, as `map_chunks` expects.

A kernel passes blocks of rows through all its operations while they are in the CPU's cache. Arrays are contiguous
float32, with widths that are multiples of LANE_COUNT unless stated otherwise. A layer is a result of `pack_layer`.
"""

import numpy as np

from pointseg.models.leannet_base import RMS_EPSILON
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.pyramid import SHAPE_CHANNELS, STRIDE
from pointseg.utils.system import simd
from pointseg.utils.system.jit import compile_kernel
from pointseg.utils.system.simd import Vector

LANE_COUNT = 16
_TILE_ROW_COUNT = 6  # Their sums fill 12 of AVX2's 16 registers.
BLOCK_ROW_COUNT = 8 * _TILE_ROW_COUNT
_SQRT_HALF_BITS = 0x3F3504F3  # Of float32.
_MANTISSA_BIT_COUNT = 23

# The output modes of `_multiply_block`, as bit flags.
_OVERWRITE, _ACCUMULATE, _RELU = np.int64(0), np.int64(1), np.int64(2)


def pack_layer(kernel: Array, bias: Array) -> Array:
    """Returns (panels, K + 1, LANE_COUNT): the columns of `kernel` (K, C) in zero-padded panels, with `bias` last."""
    weights = np.pad(np.vstack([kernel, bias]), [(0, 0), (0, -len(bias) % LANE_COUNT)])
    return np.ascontiguousarray(weights.reshape(len(weights), -1, LANE_COUNT).swapaxes(0, 1), np.float32)


@compile_kernel
def apply_dense(start: int, stop: int, x: Array, layer: Array, out: Array) -> None:
    """Writes `x @ kernel + bias` to `out`."""
    for first in range(start, stop, BLOCK_ROW_COUNT):
        last = min(first + BLOCK_ROW_COUNT, stop)
        _multiply_block(x[first:last], layer, out[first:last], _OVERWRITE)


@compile_kernel
def embed_features(
    start: int, stop: int, features: Array, columns: tuple[int, int, int], shape: Array, layer: Array, out: Array
) -> None:
    """The entry of level 0. In `features`, of any width, `columns` delimit the lengths and then the attributes."""
    length_start, attribute_start, attribute_stop = columns
    block = np.empty((BLOCK_ROW_COUNT, layer.shape[1] + LANE_COUNT), np.float32)
    for first in range(start, stop, BLOCK_ROW_COUNT):
        last = min(first + BLOCK_ROW_COUNT, stop)
        for i in range(first, last):  # Each store overwrites the unused lanes of the previous one.
            for column in range(length_start, attribute_start, LANE_COUNT):
                lengths = simd.load_partial_vector(features, (i, column), LANE_COUNT, attribute_start - column)
                simd.store_vector(block, (i - first, column - length_start), _apply_signed_log(lengths) * 0.5)
            for column in range(attribute_start, attribute_stop, LANE_COUNT):
                attributes = simd.load_partial_vector(features, (i, column), LANE_COUNT, attribute_stop - column)
                simd.store_vector(block, (i - first, column - length_start), 4 * attributes - 2)
            descriptors = simd.load_partial_vector(shape, (i, 0), LANE_COUNT, SHAPE_CHANNELS)
            simd.store_vector(block, (i - first, attribute_stop - length_start), _apply_signed_log(descriptors))
        _multiply_block(block, layer, out[first:last], _OVERWRITE)


@compile_kernel
def embed_finer_level(
    start: int, stop: int, finer: Array, finer_neighbors: Array, shape: Array, layer: Array, out: Array
) -> None:
    """The entry of a later level, from the features and neighbour indices of the `finer` one."""
    width = finer.shape[1]
    block = np.empty((BLOCK_ROW_COUNT, 2 * width + LANE_COUNT), np.float32)
    for first in range(start, stop, BLOCK_ROW_COUNT):
        last = min(first + BLOCK_ROW_COUNT, stop)
        for i in range(first, last):
            for column in range(0, width, LANE_COUNT):
                simd.store_vector(block, (i - first, column), simd.load_vector(finer, (i * STRIDE, column), LANE_COUNT))
                maxima = _max_pool_neighbors(finer, finer_neighbors, i * STRIDE, column)
                simd.store_vector(block, (i - first, width + column), maxima)
            descriptors = simd.load_partial_vector(shape, (i, 0), LANE_COUNT, SHAPE_CHANNELS)
            simd.store_vector(block, (i - first, 2 * width), _apply_signed_log(descriptors))
        _multiply_block(block, layer, out[first:last], _OVERWRITE)


@compile_kernel
def project_points(start: int, stop: int, x: Array, xyz: Array, gain: float, layer: Array, out: Array) -> None:
    """The first half of a residual block: `layer` on the normalised `x` and `gain * xyz`, which is (N, 3)."""
    width = x.shape[1]
    block = np.empty((BLOCK_ROW_COUNT, width + LANE_COUNT), np.float32)
    for first in range(start, stop, BLOCK_ROW_COUNT):
        last = min(first + BLOCK_ROW_COUNT, stop)
        _normalize_block(x[first:last], block)
        for i in range(first, last):
            simd.store_vector(block, (i - first, width), simd.load_partial_vector(xyz, (i, 0), 4, 3) * gain)
        _multiply_block(block, layer, out[first:last], _OVERWRITE)


@compile_kernel
def add_residuals(
    start: int, stop: int, projected: Array, neighbors: Array, widen_layer: Array, narrow_layer: Array, x: Array
) -> None:
    """The second half of a residual block: adds the edge maxima of `projected`, then the bottleneck, to `x`."""
    width = x.shape[1]
    block = np.empty((BLOCK_ROW_COUNT, width), np.float32)
    hidden = np.empty((BLOCK_ROW_COUNT, len(widen_layer) * LANE_COUNT), np.float32)
    for first in range(start, stop, BLOCK_ROW_COUNT):
        last = min(first + BLOCK_ROW_COUNT, stop)
        for i in range(first, last):
            for column in range(0, width, LANE_COUNT):
                maxima = _max_pool_neighbors(projected, neighbors, i, column)
                edges = maxima - simd.load_vector(projected, (i, column), LANE_COUNT)
                simd.store_vector(x, (i, column), simd.load_vector(x, (i, column), LANE_COUNT) + edges)
        _normalize_block(x[first:last], block)
        _multiply_block(block, widen_layer, hidden[: last - first], _RELU)
        _multiply_block(hidden, narrow_layer, x[first:last], _ACCUMULATE)


@compile_kernel
def normalize_rows(start: int, stop: int, x: Array) -> None:
    """Divides the rows of `x` in place by their root mean square."""
    _normalize_block(x[start:stop], x[start:stop])


@compile_kernel
def merge_coarser_level(
    start: int, stop: int, x: Array, coarser: Array, parents: Array, layer: Array, out: Array
) -> None:
    """A decoder step: writes `relu(x @ kernel + bias + coarser[parents])` to `out`, which may be `x`."""
    block = np.empty((BLOCK_ROW_COUNT, x.shape[1]), np.float32)
    for first in range(start, stop, BLOCK_ROW_COUNT):
        last = min(first + BLOCK_ROW_COUNT, stop)
        for i in range(first, last):
            for column in range(0, x.shape[1], LANE_COUNT):
                simd.store_vector(block, (i - first, column), simd.load_vector(x, (i, column), LANE_COUNT))
            for column in range(0, out.shape[1], LANE_COUNT):
                simd.store_vector(out, (i, column), simd.load_vector(coarser, (parents[i], column), LANE_COUNT))
        _multiply_block(block, layer, out[first:last], _ACCUMULATE | _RELU)


@compile_kernel
def _multiply_block(x: Array, layer: Array, out: Array, mode: np.int64) -> None:
    """Computes `x @ kernel + bias` for each row of `out`. `x` may have unused rows and columns."""
    input_width, last_row = layer.shape[1] - 1, len(out) - 1
    floor = np.float32(0 if mode & _RELU else -np.inf)
    for panel in range(len(layer)):
        column = panel * LANE_COUNT
        for i0 in range(0, len(out), _TILE_ROW_COUNT):
            i1, i2, i3 = min(i0 + 1, last_row), min(i0 + 2, last_row), min(i0 + 3, last_row)
            i4, i5 = min(i0 + 4, last_row), min(i0 + 5, last_row)  # A partial tile repeats the last row.
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = simd.load_vector(layer, (panel, input_width, 0), LANE_COUNT)
            if mode & _ACCUMULATE:
                sum0 = sum0 + simd.load_vector(out, (i0, column), LANE_COUNT)
                sum1 = sum1 + simd.load_vector(out, (i1, column), LANE_COUNT)
                sum2 = sum2 + simd.load_vector(out, (i2, column), LANE_COUNT)
                sum3 = sum3 + simd.load_vector(out, (i3, column), LANE_COUNT)
                sum4 = sum4 + simd.load_vector(out, (i4, column), LANE_COUNT)
                sum5 = sum5 + simd.load_vector(out, (i5, column), LANE_COUNT)
            for k in range(input_width):
                weights = simd.load_vector(layer, (panel, k, 0), LANE_COUNT)
                sum0 = sum0 + weights * simd.load_scalar(x, (i0, k))
                sum1 = sum1 + weights * simd.load_scalar(x, (i1, k))
                sum2 = sum2 + weights * simd.load_scalar(x, (i2, k))
                sum3 = sum3 + weights * simd.load_scalar(x, (i3, k))
                sum4 = sum4 + weights * simd.load_scalar(x, (i4, k))
                sum5 = sum5 + weights * simd.load_scalar(x, (i5, k))
            simd.store_vector(out, (i0, column), simd.maximum(sum0, floor))
            simd.store_vector(out, (i1, column), simd.maximum(sum1, floor))
            simd.store_vector(out, (i2, column), simd.maximum(sum2, floor))
            simd.store_vector(out, (i3, column), simd.maximum(sum3, floor))
            simd.store_vector(out, (i4, column), simd.maximum(sum4, floor))
            simd.store_vector(out, (i5, column), simd.maximum(sum5, floor))


@compile_kernel
def _normalize_block(x: Array, out: Array) -> None:
    """Writes each row of `x`, divided by its root mean square, to the first columns of `out`."""
    width = x.shape[1]
    inverse_width = np.float32(1 / width)
    for i in range(len(x)):
        squares = simd.fill_vector(np.float32(0), LANE_COUNT)
        for column in range(0, width, LANE_COUNT):
            values = simd.load_vector(x, (i, column), LANE_COUNT)
            squares = squares + values * values
        scale = np.float32(1) / np.sqrt(simd.sum_lanes(squares) * inverse_width + np.float32(RMS_EPSILON))
        for column in range(0, width, LANE_COUNT):
            simd.store_vector(out, (i, column), simd.load_vector(x, (i, column), LANE_COUNT) * scale)


@simd.define_subroutine
def _max_pool_neighbors(values: Array, neighbors: Array, row: int, column: int) -> Vector:
    """Returns the maxima of LANE_COUNT columns of `values` over `neighbors[row]`, whose count is a multiple of 4."""
    maxima = simd.fill_vector(np.float32(-np.inf), LANE_COUNT)
    for rank in range(0, neighbors.shape[1], 4):
        a = simd.load_vector(values, (simd.load_scalar(neighbors, (row, rank)), column), LANE_COUNT)
        b = simd.load_vector(values, (simd.load_scalar(neighbors, (row, rank + 1)), column), LANE_COUNT)
        c = simd.load_vector(values, (simd.load_scalar(neighbors, (row, rank + 2)), column), LANE_COUNT)
        d = simd.load_vector(values, (simd.load_scalar(neighbors, (row, rank + 3)), column), LANE_COUNT)
        maxima = simd.maximum(maxima, simd.maximum(simd.maximum(a, b), simd.maximum(c, d)))
    return maxima


@simd.define_subroutine
def _apply_signed_log(lengths: Vector) -> Vector:
    """Returns `sign(lengths) * log(1 + 4 * abs(lengths))` to float32's precision."""
    bits = simd.view_lanes(1 + 4 * simd.maximum(lengths, 0 - lengths), np.int32)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BIT_COUNT
    mantissa = simd.view_lanes(bits - (exponent << _MANTISSA_BIT_COUNT), np.float32)  # Between √½ and √2.
    s = (mantissa - 1) / (mantissa + 1)  # log(mantissa) = 2 atanh(s).
    s2 = s * s
    logarithm = s * (2 + s2 * (2 / 3 + s2 * (2 / 5 + s2 * (2 / 7))))
    logarithm = logarithm + simd.convert_lanes(exponent, np.float32) * np.log(2.0)
    return simd.select_lanes(lengths < 0, 0 - logarithm, logarithm)
