"""Exact k-nearest-neighbour search with a k-d tree.

All points of a leaf traverse the tree together. They visit nearly the same nodes, so each distance test and each
insertion is one branch-free vector operation over all of them.
"""

from typing import NamedTuple

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.system.jit import compile_kernel

LEAF_SIZE = 32
MAX_DEPTH = 4096  # Each split halves a box, and float64 cannot be halved this many times.
INFINITY_BITS = 0x7F800000  # Of float32.
_EXPONENT_OFFSET = 1 << 52  # Keeps keys from being subnormal floats, which TensorFlow's threads flush to zero.
_EMPTY_KEY = (INFINITY_BITS << 32) + _EXPONENT_OFFSET


class KDTree(NamedTuple):
    """A tree whose nodes are ranges of the sorted points. A position is an index into that order."""

    order: Array  # (N,) the input index of each sorted point.
    points: Array  # (3, N) float64 sorted coordinates.
    nodes: Array  # (M, 3) start, stop, and the first of two adjacent children (0 for a leaf).
    boxes: Array  # (M, 2, 3) minimum and maximum corners.
    leaves: Array  # (L, 2) start and stop, ascending.


def build_tree(xyz: Array) -> KDTree:
    """Builds the tree of `xyz`: (N, 3) finite points with N > 0."""
    points = np.array(xyz.T, np.float64, order="C")
    order = np.arange(len(xyz), dtype=np.int32)
    nodes, boxes = _split_at_midpoints(points, order)
    leaves = nodes[nodes[:, 2] == 0, :2]
    return KDTree(order, points, nodes, boxes, leaves[np.argsort(leaves[:, 0])])


def find_nearest_neighbors(tree: KDTree, leaves: Array, k: int) -> Array:
    """Finds the nearest neighbours of the points in some leaves.

    Distances are compared at float32's relative precision, independent of the origin.

    Args:
        tree: The tree of N points.
        leaves: Consecutive rows of `tree.leaves`, with M points in total.
        k: Neighbours per point, including the point itself.

    Returns:
        (M, min(k, N)) int32 positions of the neighbours, nearest first.
    """
    return _search_leaves(tree.points, tree.nodes, tree.boxes, leaves, min(k, len(tree.order)))


@compile_kernel
def _split_at_midpoints(points: Array, order: Array) -> tuple[Array, Array]:
    """Sorts `points` (3, N) and `order` (N,) in place, and returns the tree's nodes and boxes."""
    nodes = np.zeros((len(order) // 8 + 3, 3), np.int32)
    boxes = np.empty((len(nodes), 2, 3))
    nodes[0, 1] = len(order)
    node_count, stack = 1, [0]
    while stack:
        node = stack.pop()
        start, stop = nodes[node, 0], nodes[node, 1]
        widest_axis, width = 0, 0.0
        for axis in range(3):
            boxes[node, 0, axis], boxes[node, 1, axis] = _compute_bounds(points[axis, start:stop])
            if boxes[node, 1, axis] - boxes[node, 0, axis] > width:
                widest_axis, width = axis, boxes[node, 1, axis] - boxes[node, 0, axis]
        if stop - start <= LEAF_SIZE:
            continue
        pivot = boxes[node, 0, widest_axis] + width / 2
        middle = start + _partition_points(points, order, start, stop, widest_axis, pivot)
        if not start < middle < stop:  # The points coincide.
            middle = start + (stop - start) // 2
        if node_count + 2 > len(nodes):
            nodes, boxes = np.concatenate((nodes, np.zeros_like(nodes))), np.concatenate((boxes, boxes))
        nodes[node, 2] = node_count
        nodes[node_count, 0], nodes[node_count, 1] = start, middle
        nodes[node_count + 1, 0], nodes[node_count + 1, 1] = middle, stop
        stack.append(node_count + 1)
        stack.append(node_count)
        node_count += 2
    return nodes[:node_count], boxes[:node_count]


@compile_kernel
def _compute_bounds(values: Array) -> tuple[float, float]:
    low = high = values[0]
    for i in range(len(values)):
        low, high = min(low, values[i]), max(high, values[i])
    return low, high


@compile_kernel
def _partition_points(points: Array, order: Array, start: int, stop: int, axis: int, pivot: float) -> int:
    """Moves points below `pivot` on `axis` to the front and counts them. Unconditional swaps beat branches."""
    u, v, w = points[axis, start:stop], points[(axis + 1) % 3, start:stop], points[(axis + 2) % 3, start:stop]
    point_indices = order[start:stop]
    below_count = np.uint64(0)
    for i in range(len(u)):
        value = u[i]
        u[i], u[below_count] = u[below_count], value
        v[i], v[below_count] = v[below_count], v[i]
        w[i], w[below_count] = w[below_count], w[i]
        point_indices[i], point_indices[below_count] = point_indices[below_count], point_indices[i]
        below_count += np.uint64(value < pivot)
    return int(below_count)


@compile_kernel
def _search_leaves(points: Array, nodes: Array, boxes: Array, leaves: Array, k: int) -> Array:
    """Implements `find_nearest_neighbors`.

    A key has a squared distance's float32 bits in its high half and a position in its low half, so min and max sort
    both together. Keys are compared as float64, which gives the same order: only AVX-512 has an int64 minimum.
    """
    first_position = leaves[0, 0]
    neighbors = np.empty((leaves[-1, 1] - first_position, k), np.int32)
    x, y, z = np.empty(LEAF_SIZE, np.float32), np.empty(LEAF_SIZE, np.float32), np.empty(LEAF_SIZE, np.float32)
    best_keys, keys = np.empty(((k + 3) // 4 * 4, LEAF_SIZE), np.int64), np.empty(LEAF_SIZE, np.int64)
    best_as_float, keys_as_float = best_keys.view(np.float64), keys.view(np.float64)
    radius_bits, stack = np.empty(LEAF_SIZE, np.int32), np.empty(MAX_DEPTH, np.int32)
    for leaf in range(len(leaves)):
        start, size = leaves[leaf, 0], leaves[leaf, 1] - leaves[leaf, 0]
        x0, y0, z0 = points[0, start], points[1, start], points[2, start]
        lane_count = (size + 15) // 16 * 16  # Full vectors; padding lanes repeat the last query.
        for q in range(lane_count):
            i = start + min(q, size - 1)
            x[q], y[q], z[q] = points[0, i] - x0, points[1, i] - y0, points[2, i] - z0
            radius_bits[q] = INFINITY_BITS
        best_keys.fill(_EMPTY_KEY)
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            low_x, high_x = np.float32(boxes[node, 0, 0] - x0), np.float32(boxes[node, 1, 0] - x0)
            low_y, high_y = np.float32(boxes[node, 0, 1] - y0), np.float32(boxes[node, 1, 1] - y0)
            low_z, high_z = np.float32(boxes[node, 0, 2] - z0), np.float32(boxes[node, 1, 2] - z0)
            is_candidate = False
            for q in range(lane_count):
                is_candidate |= radius_bits[q] > compute_squared_norm_bits(
                    x[q] - min(max(x[q], low_x), high_x),
                    y[q] - min(max(y[q], low_y), high_y),
                    z[q] - min(max(z[q], low_z), high_z),
                )
            if not is_candidate:
                continue
            child = nodes[node, 2]
            if child:
                first_distance = compute_squared_box_distance(boxes, child, x0, y0, z0)
                swap = compute_squared_box_distance(boxes, child + 1, x0, y0, z0) < first_distance
                stack[depth], stack[depth + 1] = child + 1 - swap, child + swap  # Nearer child on top.
                depth += 2
                continue
            for i in range(nodes[node, 0], nodes[node, 1]):
                px, py, pz = np.float32(points[0, i] - x0), np.float32(points[1, i] - y0), np.float32(points[2, i] - z0)
                is_candidate = False
                for q in range(lane_count):
                    distance = compute_squared_norm_bits(x[q] - px, y[q] - py, z[q] - pz)
                    keys[q] = (np.int64(distance) << 32 | i) + _EXPONENT_OFFSET
                    is_candidate |= distance < radius_bits[q]
                if is_candidate:
                    for rank in range(0, k, 4):  # Four ranks per pass save loads and stores.
                        for q in range(lane_count):
                            a, b = best_as_float[rank, q], best_as_float[rank + 1, q]
                            c, d = best_as_float[rank + 2, q], best_as_float[rank + 3, q]
                            key = keys_as_float[q]
                            best_as_float[rank, q], best_as_float[rank + 1, q] = min(a, key), min(b, max(a, key))
                            best_as_float[rank + 2, q] = min(c, max(b, key))
                            best_as_float[rank + 3, q] = min(d, max(c, key))
                            keys_as_float[q] = max(d, key)
                    for q in range(lane_count):
                        radius_bits[q] = best_keys[k - 1, q] - _EXPONENT_OFFSET >> 32
        for q in range(size):
            for rank in range(k):
                neighbors[start - first_position + q, rank] = best_keys[rank, q] & 0xFFFFFFFF
    return neighbors


@compile_kernel
def compute_squared_norm_bits(x: np.float32, y: np.float32, z: np.float32) -> np.int32:
    """Returns the bits of x² + y² + z² as an int32, which sorts like the non-negative float."""
    return np.float32(x * x + y * y + z * z).view(np.int32)


@compile_kernel
def compute_squared_box_distance(boxes: Array, node: int, x: float, y: float, z: float) -> float:
    """Returns the squared distance from the point (`x`, `y`, `z`) to `boxes[node]`."""
    dx: float = x - min(max(x, boxes[node, 0, 0]), boxes[node, 1, 0])
    dy: float = y - min(max(y, boxes[node, 0, 1]), boxes[node, 1, 1])
    dz: float = z - min(max(z, boxes[node, 0, 2]), boxes[node, 1, 2])
    return dx * dx + dy * dy + dz * dz
