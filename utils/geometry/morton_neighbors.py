"""Exact k-nearest-neighbour search among points that are already in Morton order.

Runs of consecutive points are then compact, so the tree needs no sorting: a leaf is the bounding box of LEAF_SIZE
points, and each other node that of `_BRANCH_COUNT` nodes. Any other order gives the same result, but slowly; `kdtree`
is for such points. The points of a leaf search together, one in each lane of a vector.
"""

from typing import NamedTuple

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.system import simd
from pointseg.utils.system.chunking import POINTS_PER_CHUNK, map_chunks
from pointseg.utils.system.jit import compile_kernel
from pointseg.utils.system.simd import Vector

LEAF_SIZE = 8
_BRANCH_COUNT = 4
_STACK_SIZE = 128  # Enough for 2**29 points.
_BATCH_SIZE = 4  # Candidates that `_insert_keys` inserts per pass.
# A key is a float32 squared distance, converted to float64, with a point's index in the 29 bits that this leaves 0.
_INDEX_MASK = 2**29 - 1
_MIN_SQUARED_DISTANCE = np.float32(1e-30)  # Keeps keys from being subnormal, which TensorFlow's threads flush to zero.
_FAR = np.float32(1e18)  # The coordinate of padding. Its square fits float32.


class RunTree(NamedTuple):
    """A complete tree in heap order: the children of node i start at `i * _BRANCH_COUNT + 1`."""

    points: Array  # (3, N rounded up to LEAF_SIZE) float32 coordinates.
    boxes: Array  # (nodes, 6) float32 minimum and maximum corners.
    first_leaf: int  # The node of the first LEAF_SIZE points.
    point_count: int


def build_run_tree(xyz: Array, scale: float) -> RunTree:
    """Builds the tree of `scale * xyz`, rounded to float32. `xyz` is (N, 3) and finite, with 0 < N < 2**29."""
    leaf_count = -(-len(xyz) // LEAF_SIZE)
    first_leaf = 1
    while first_leaf * (_BRANCH_COUNT - 1) + 1 < leaf_count:
        first_leaf = first_leaf * _BRANCH_COUNT + 1
    points = np.empty((3, leaf_count * LEAF_SIZE), np.float32)
    points[:, len(xyz) :] = _FAR
    boxes = np.empty((first_leaf + leaf_count + _BRANCH_COUNT, 6), np.float32)

    def fill_leaves(start: int, stop: int) -> None:
        for axis in range(3):
            np.multiply(xyz[start:stop, axis], np.float32(scale), out=points[axis, start:stop])
        _compute_leaf_boxes(points, start, stop, boxes[first_leaf:])

    map_chunks(fill_leaves, len(xyz), POINTS_PER_CHUNK)
    _fill_inner_nodes(boxes, first_leaf, leaf_count)
    return RunTree(points, boxes, first_leaf, len(xyz))


@compile_kernel
def _compute_leaf_boxes(points: Array, start: int, stop: int, leaf_boxes: Array) -> None:
    for first in range(start, stop, LEAF_SIZE):
        for axis in range(3):
            low, high = _FAR, -_FAR
            for i in range(first, min(first + LEAF_SIZE, stop)):
                low, high = min(low, points[axis, i]), max(high, points[axis, i])
            leaf_boxes[first // LEAF_SIZE, axis], leaf_boxes[first // LEAF_SIZE, 3 + axis] = low, high


@compile_kernel
def _fill_inner_nodes(boxes: Array, first_leaf: int, leaf_count: int) -> None:
    """Also gives each node without points an inverted box, which is far from every query."""
    node_count = first_leaf + leaf_count
    for node in range(len(boxes) - 1, -1, -1):
        if first_leaf <= node < node_count:
            continue
        for axis in range(3):
            low, high = _FAR, -_FAR
            for child in range(node * _BRANCH_COUNT + 1, min((node + 1) * _BRANCH_COUNT + 1, node_count)):
                low, high = min(low, boxes[child, axis]), max(high, boxes[child, 3 + axis])
            boxes[node, axis], boxes[node, 3 + axis] = low, high


@compile_kernel
def find_neighbors(tree: RunTree, start: int, stop: int, k: int, max_distance: float) -> Array:
    """Finds the nearest neighbours of a range of the tree's points.

    Args:
        tree: The points.
        start: The first query, a multiple of LEAF_SIZE.
        stop: The end of the queries.
        k: Neighbours per point, including the point itself.
        max_distance: Farther points are not neighbours.

    Returns:
        int32 (k, stop - start rounded up to LEAF_SIZE) indices, nearest first, then -1.
    """
    points, boxes, first_leaf, point_count = tree
    nearest = np.empty((k, (stop - start + LEAF_SIZE - 1) // LEAF_SIZE * LEAF_SIZE), np.int32)
    max_squared_radius = np.float32(max_distance**2 * (1 + 2.0**-23))  # The limit is inclusive.
    empty_key = np.float64(max_squared_radius)
    best_keys = np.empty((k, LEAF_SIZE))
    queue = np.empty((LEAF_SIZE + _BATCH_SIZE, LEAF_SIZE))
    stack = np.empty(_STACK_SIZE, np.int64)
    last_leaf = first_leaf + (point_count - 1) // LEAF_SIZE
    for first in range(start, stop, LEAF_SIZE):
        x = simd.load_vector(points, (0, first), LEAF_SIZE)
        y = simd.load_vector(points, (1, first), LEAF_SIZE)
        z = simd.load_vector(points, (2, first), LEAF_SIZE)
        is_query = x < _FAR  # Padding lanes repeat the first query.
        x = simd.select_lanes(is_query, x, points[0, first])
        y = simd.select_lanes(is_query, y, points[1, first])
        z = simd.select_lanes(is_query, z, points[2, first])
        for rank in range(k):
            simd.store_vector(best_keys, (rank, 0), simd.fill_vector(empty_key, LEAF_SIZE))
        squared_radius = simd.fill_vector(max_squared_radius, LEAF_SIZE)

        # The search starts at the queries' own leaf, and continues with the siblings of each of its ancestors.
        ancestor = first_leaf + first // LEAF_SIZE
        stack[0], depth, queue_length = ancestor, 1, 0
        while depth or ancestor:
            skipped_node = 0
            if depth:
                depth -= 1
                node = stack[depth]
            else:
                skipped_node = ancestor
                node = ancestor = (ancestor - 1) // _BRANCH_COUNT
            if node < first_leaf:
                for child in range(node * _BRANCH_COUNT + 1, (node + 1) * _BRANCH_COUNT + 1):
                    row = np.uint64(min(child, last_leaf + 1))
                    dx = x - simd.minimum(simd.maximum(x, boxes[row, 0]), boxes[row, 3])
                    dy = y - simd.minimum(simd.maximum(y, boxes[row, 1]), boxes[row, 4])
                    dz = z - simd.minimum(simd.maximum(z, boxes[row, 2]), boxes[row, 5])
                    stack[np.uint64(depth)] = child
                    is_near = simd.is_any_lane_set(_compute_squared_norm(dx, dy, dz) < squared_radius)
                    depth += is_near & (child != skipped_node)
                continue
            for offset in range(LEAF_SIZE):
                i = np.uint64((node - first_leaf) * LEAF_SIZE + offset)
                squared_distance = _compute_squared_norm(x - points[0, i], y - points[1, i], z - points[2, i])
                bits = simd.view_lanes(simd.convert_lanes(squared_distance, np.float64), np.int64)
                simd.store_vector(queue, (queue_length, 0), simd.view_lanes(bits | i, np.float64))
                queue_length += simd.is_any_lane_set(squared_distance < squared_radius)
            while queue_length >= _BATCH_SIZE:
                queue_length -= _BATCH_SIZE
                _insert_keys(best_keys, queue, queue_length)
            bits = simd.view_lanes(simd.load_vector(best_keys, (k - 1, 0), LEAF_SIZE), np.int64) & ~_INDEX_MASK
            squared_radius = simd.convert_lanes(simd.view_lanes(bits, np.float64), np.float32)
        if queue_length:
            for slot in range(queue_length, _BATCH_SIZE):
                simd.store_vector(queue, (slot, 0), simd.fill_vector(empty_key, LEAF_SIZE))
            _insert_keys(best_keys, queue, 0)
        for rank in range(k):
            keys = simd.load_vector(best_keys, (rank, 0), LEAF_SIZE)
            indices = simd.convert_lanes(simd.view_lanes(keys, np.int64) & _INDEX_MASK, np.int32)
            simd.store_vector(nearest, (rank, first - start), simd.select_lanes(keys < empty_key, indices, -1))
    return nearest


@simd.define_subroutine
def _compute_squared_norm(x: Vector, y: Vector, z: Vector) -> Vector:
    return _MIN_SQUARED_DISTANCE + x * x + y * y + z * z


@simd.define_subroutine
def _insert_keys(best_keys: Array, queue: Array, first_row: int) -> None:
    """Inserts _BATCH_SIZE rows of `queue` into the sorted columns of `best_keys`, dropping the largest keys."""
    a = simd.load_vector(queue, (first_row, 0), LEAF_SIZE)
    b = simd.load_vector(queue, (first_row + 1, 0), LEAF_SIZE)
    c = simd.load_vector(queue, (first_row + 2, 0), LEAF_SIZE)
    d = simd.load_vector(queue, (first_row + 3, 0), LEAF_SIZE)
    for rank in range(len(best_keys)):
        best = simd.load_vector(best_keys, (rank, 0), LEAF_SIZE)
        best, a = simd.minimum(best, a), simd.maximum(best, a)
        best, b = simd.minimum(best, b), simd.maximum(best, b)
        best, c = simd.minimum(best, c), simd.maximum(best, c)
        best, d = simd.minimum(best, d), simd.maximum(best, d)
        simd.store_vector(best_keys, (rank, 0), best)
