"""From a tile's voxel logits and their slopes to the class probabilities of every point in those voxels."""

from typing import NamedTuple

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry.voxels import Voxels
from pointseg.utils.system import simd
from pointseg.utils.system.chunking import map_chunks
from pointseg.utils.system.jit import compile_kernel
from pointseg.utils.system.simd import Vector

_MIN_LOGIT = -60  # Relative to the largest logit. It keeps every probability above 0.
_LANE_COUNT = 8
_VOXELS_PER_BLOCK = 128  # Their points' scores stay in the CPU's cache.
_VOXELS_PER_CHUNK = 64 * _VOXELS_PER_BLOCK
_MANTISSA_BIT_COUNT = 23
_MAX_DIFFERENCE = 1e20  # Metres. It keeps offsets finite in float32.


class TileLogits(NamedTuple):
    """The network's output for n voxels of a cloud of N points."""

    xyz: Array  # (N, 3) positions in metres.
    to_grid: Array  # (3, 3) the linear map from metres to the rotated grid's voxel units.
    voxels: Voxels  # Of `xyz`.
    voxel_indices: Array  # (n,) distinct indices into `voxels`.
    weights: Array  # float32 (n,); voxels with weight 0 are skipped.
    # (n, 4, classes) the logits at each voxel's representative point, then their gradients along the grid's axes.
    linear_logits: Array


def add_probabilities(tile: TileLogits, sums: Array) -> None:
    """Adds the weighted class probabilities of the points of `tile` to float32 (N, classes) `sums`."""
    map_chunks(_add_probabilities, len(tile.voxel_indices), _VOXELS_PER_CHUNK, tile, sums)


def write_top_classes(
    tile: TileLogits, excluded_class_index: int | None, class_indices: Array, confidence: Array
) -> None:
    """Writes the most probable class of the points of `tile`, other than `excluded_class_index`, and its probability.

    `class_indices` is int32 (N,), and `confidence` is float32 (N,).
    """
    excluded = -1 if excluded_class_index is None else excluded_class_index
    map_chunks(
        _write_top_classes, len(tile.voxel_indices), _VOXELS_PER_CHUNK, tile, excluded, class_indices, confidence
    )


@compile_kernel
def _add_probabilities(start: int, stop: int, tile: TileLogits, sums: Array) -> None:
    for first in range(start, stop, _VOXELS_PER_BLOCK):
        point_indices, rows, scores = _compute_probabilities(tile, first, min(first + _VOXELS_PER_BLOCK, stop))
        for i in range(len(point_indices)):
            weight = tile.weights[rows[i]]
            for class_index in range(len(scores)):
                sums[point_indices[i], class_index] += scores[class_index, i] * weight


@compile_kernel
def _write_top_classes(
    start: int, stop: int, tile: TileLogits, excluded_class_index: int, class_indices: Array, confidence: Array
) -> None:
    top_classes, top_scores = np.empty(_LANE_COUNT, np.int32), np.empty(_LANE_COUNT, np.float32)
    for first in range(start, stop, _VOXELS_PER_BLOCK):
        point_indices, _, scores = _compute_probabilities(tile, first, min(first + _VOXELS_PER_BLOCK, stop))
        for i in range(0, len(point_indices), _LANE_COUNT):
            top_class = simd.fill_vector(np.int32(0), _LANE_COUNT)
            top_score = simd.fill_vector(np.float32(0), _LANE_COUNT)
            for class_index in range(len(scores)):
                if class_index != excluded_class_index:
                    score = simd.load_vector(scores, (class_index, i), _LANE_COUNT)
                    top_class = simd.select_lanes(score > top_score, class_index, top_class)
                    top_score = simd.maximum(score, top_score)
            simd.store_vector(top_classes, (0,), top_class)
            simd.store_vector(top_scores, (0,), top_score)
            for lane in range(min(_LANE_COUNT, len(point_indices) - i)):
                class_indices[point_indices[i + lane]] = top_classes[lane]
                confidence[point_indices[i + lane]] = top_scores[lane]


@compile_kernel
def _compute_probabilities(tile: TileLogits, start: int, stop: int) -> tuple[Array, Array, Array]:
    """Evaluates the tile's rows from `start` to `stop` at each of their P points.

    Returns:
        The points' (P,) indices in the cloud, their (P,) rows in `tile`, and (classes, P) probabilities, padded to a
        multiple of _LANE_COUNT.
    """
    xyz, to_grid, (kept, members, starts), voxel_indices, weights, linear_logits = tile
    point_count = 0
    for row in range(start, stop):
        if weights[row]:
            point_count += starts[voxel_indices[row] + 1] - starts[voxel_indices[row]]
    padded_count = (point_count + _LANE_COUNT - 1) // _LANE_COUNT * _LANE_COUNT
    table = np.zeros((3, point_count + _LANE_COUNT), np.int32)
    point_indices, origins, rows = table[0], table[1], table[2]
    position = 0
    for row in range(start, stop):
        if weights[row]:
            voxel = voxel_indices[row]
            count = starts[voxel + 1] - starts[voxel]
            for i in range(0, count, _LANE_COUNT):  # The next voxel overwrites the excess.
                indices = simd.load_partial_vector(members, (starts[voxel] + i,), _LANE_COUNT, count - i)
                simd.store_vector(point_indices, (position + i,), indices)
                simd.store_vector(origins, (position + i,), simd.fill_vector(kept[voxel], _LANE_COUNT))
                simd.store_vector(rows, (position + i,), simd.fill_vector(np.int32(row), _LANE_COUNT))
            position += count
    differences = np.empty((3, padded_count), np.float32)
    for i in range(padded_count):  # This loop is short, so that its cache misses overlap.
        point, origin = np.uint32(point_indices[i]), np.uint32(origins[i])
        for axis in range(3):
            differences[axis, i] = min(max(xyz[point, axis] - xyz[origin, axis], -_MAX_DIFFERENCE), _MAX_DIFFERENCE)
    offsets = np.empty((3, padded_count), np.float32)
    for i in range(0, padded_count, _LANE_COUNT):
        x = simd.load_vector(differences, (0, i), _LANE_COUNT)
        y = simd.load_vector(differences, (1, i), _LANE_COUNT)
        z = simd.load_vector(differences, (2, i), _LANE_COUNT)
        for axis in range(3):
            # Clipped, since extreme outliers can share a voxel without being near each other.
            offset = x * to_grid[0, axis] + y * to_grid[1, axis] + z * to_grid[2, axis]
            simd.store_vector(offsets, (axis, i), simd.minimum(simd.maximum(offset, -1), 1))
    class_count = linear_logits.shape[2]
    logits = np.empty((padded_count, (class_count + _LANE_COUNT - 1) // _LANE_COUNT * _LANE_COUNT), np.float32)
    for column in range(0, class_count, _LANE_COUNT):
        for i in range(padded_count):
            logit = simd.load_partial_vector(linear_logits, (rows[i], 0, column), _LANE_COUNT, class_count - column)
            for axis in range(3):
                index = rows[i], 1 + axis, column
                slope = simd.load_partial_vector(linear_logits, index, _LANE_COUNT, class_count - column)
                logit = logit + slope * offsets[axis, i]
            simd.store_vector(logits, (i, column), logit)
    return point_indices[:point_count], rows[:point_count], _apply_softmax(logits, class_count)


@simd.define_subroutine
def _apply_softmax(logits: Array, class_count: int) -> Array:
    """Maps the first `class_count` columns of P rows of `logits` to (class_count, P) probabilities."""
    scores = np.empty((class_count, len(logits)), np.float32)
    for i in range(0, len(logits), _LANE_COUNT):
        max_logit = simd.fill_vector(np.float32(-np.inf), _LANE_COUNT)
        for class_index in range(class_count):
            logit = simd.load_column(logits, (i, class_index), _LANE_COUNT)
            simd.store_vector(scores, (class_index, i), logit)
            max_logit = simd.maximum(max_logit, logit)
        total = simd.fill_vector(np.float32(0), _LANE_COUNT)
        for class_index in range(class_count):
            logit = simd.load_vector(scores, (class_index, i), _LANE_COUNT)
            exponential = _compute_exponential(simd.maximum(logit - max_logit, _MIN_LOGIT))
            simd.store_vector(scores, (class_index, i), exponential)
            total = total + exponential
        scale = 1 / total
        for class_index in range(class_count):
            score = simd.load_vector(scores, (class_index, i), _LANE_COUNT)
            simd.store_vector(scores, (class_index, i), score * scale)
    return scores


@simd.define_subroutine
def _compute_exponential(x: Vector) -> Vector:
    """Returns exp(x) for x in [_MIN_LOGIT, 0], to float32's precision."""
    exponent = simd.convert_lanes(x * (1 / np.log(2.0)) - 0.5, np.int32)
    r = x - simd.convert_lanes(exponent, np.float32) * np.log(2.0)  # At most ln(2) / 2 in magnitude.
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return simd.view_lanes(simd.view_lanes(series, np.int32) + (exponent << _MANTISSA_BIT_COUNT), np.float32)
