"""PointSIFT's neighbour search: the nearest point in each of the eight octants."""

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry.kdtree import (
    LEAF_SIZE,
    MAX_DEPTH,
    build_tree,
    compute_squared_box_distance,
    compute_squared_norm_bits,
)
from pointseg.utils.system.jit import compile_kernel


def find_octant_neighbors(points: Array, radius: float) -> Array:
    """Returns the (8, N) index of the nearest other point within `radius` in each octant of float32 `points` (3, N).

    A neighbour's octant is 4 [x' > x] + 2 [y' > y] + [z' > z]. Ties go to the lowest index, and an empty octant
    gets the index of the point itself.
    """
    tree = build_tree(points.T)
    return _search_octants(tree.points.astype(np.float32), tree.order, tree.nodes, tree.boxes, np.float32(radius))


@compile_kernel
def _search_octants(points: Array, order: Array, nodes: Array, boxes: Array, radius: np.float32) -> Array:
    """Queries one leaf at a time. A key packs a squared distance's bits above a point index, as in `kdtree`."""
    neighbors = np.empty((8, len(order)), np.int32)
    empty_key = (np.int64(compute_squared_norm_bits(radius, np.float32(0), np.float32(0))) + 1) << 32
    max_squared_distance = 1.0001 * radius**2  # The factor covers float32 rounding.
    queries, query_indices = np.zeros((3, LEAF_SIZE), np.float32), np.zeros(LEAF_SIZE, np.int32)
    best_keys, stack = np.empty(8 * LEAF_SIZE, np.int64), np.empty(MAX_DEPTH, np.int32)
    for leaf in range(len(nodes)):
        if nodes[leaf, 2]:
            continue
        start, stop = nodes[leaf, 0], nodes[leaf, 1]
        queries[:, : stop - start], query_indices[: stop - start] = points[:, start:stop], order[start:stop]
        best_keys.fill(empty_key)
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node, squared_distance = stack[depth], 0.0
            for axis in range(3):
                separation = max(
                    boxes[node, 0, axis] - boxes[leaf, 1, axis], boxes[leaf, 0, axis] - boxes[node, 1, axis]
                )
                squared_distance += max(separation, 0.0) ** 2
            if squared_distance > max_squared_distance:
                continue
            child = nodes[node, 2]
            if child:
                stack[depth], stack[depth + 1] = child, child + 1
                depth += 2
                continue
            for i in range(nodes[node, 0], nodes[node, 1]):
                x, y, z, point_index = points[0, i], points[1, i], points[2, i], order[i]
                if compute_squared_box_distance(boxes, leaf, x, y, z) > max_squared_distance:
                    continue
                for q in range(LEAF_SIZE):
                    dx, dy, dz = x - queries[0, q], y - queries[1, q], z - queries[2, q]
                    key = (
                        empty_key
                        if point_index == query_indices[q]
                        else np.int64(compute_squared_norm_bits(dx, dy, dz)) << 32 | point_index
                    )
                    octant = 4 * (dx > 0) + 2 * (dy > 0) + (dz > 0)
                    for slot in range(8):
                        candidate = key if octant == slot else empty_key
                        best_keys[slot * LEAF_SIZE + q] = min(best_keys[slot * LEAF_SIZE + q], candidate)
        for q in range(stop - start):
            for slot in range(8):
                key = best_keys[slot * LEAF_SIZE + q]
                neighbors[slot, query_indices[q]] = key & 0xFFFFFFFF if key < empty_key else query_indices[q]
    return neighbors
