"""PointNet++'s sampling, ball query and interpolation weights, with the original operators' results.

One side of each search has only about a thousand centres, so a vectorised comparison of all pairs is faster than a
tree, and linear in the number of points. Coordinates are float32 with shape (3, N): one row per axis.
"""

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry.kdtree import INFINITY_BITS, compute_squared_norm_bits
from pointseg.utils.system.jit import compile_kernel

_CHUNK = 512  # Points per chunk, which fits in the L1 cache.
_MIN_SQUARED_DISTANCE = 1e-10


@compile_kernel
def sample_farthest_points(points: Array, count: int) -> Array:
    """Returns the (count,) indices of a farthest point sample of `points` (3, N).

    Sampling starts at index 0, and ties go to the lowest index. Sampling the result again yields a prefix of it, so
    one call serves every level of a network.
    """
    x, y, z = points[0], points[1], points[2]
    selected, min_distances = np.zeros(count, np.int32), np.full(len(x), INFINITY_BITS, np.int32)
    for step in range(1, count):
        x0, y0, z0 = x[selected[step - 1]], y[selected[step - 1]], z[selected[step - 1]]
        max_distance, farthest = np.int32(-1), 0
        for start in range(0, len(x), _CHUNK):
            stop = start + _CHUNK
            chunk_max = _update_min_distances(
                min_distances[start:stop], x[start:stop], y[start:stop], z[start:stop], x0, y0, z0
            )
            if chunk_max > max_distance:
                max_distance, farthest = chunk_max, start
        while min_distances[farthest] != max_distance:
            farthest += 1
        selected[step] = farthest
    return selected


@compile_kernel
def query_ball_neighbors(points: Array, centers: Array, radius: float, k: int) -> Array:
    """Returns the (k, M) indices of the `points` (3, N) that are closer than `radius` to each of `centers` (3, M).

    These are the first `k` such points by index, not the nearest. A smaller group is padded with its first index.
    """
    neighbors, radius_bits = np.zeros((k, centers.shape[1]), np.int32), np.float32(radius * radius).view(np.int32)
    counts, is_inside = np.zeros(centers.shape[1], np.int32), np.zeros(_CHUNK, np.uint8)
    words = is_inside.view(np.uint64)
    for start in range(0, points.shape[1], _CHUNK):
        stop = start + _CHUNK
        x, y, z = points[0, start:stop], points[1, start:stop], points[2, start:stop]
        is_inside.fill(0)
        for center in range(centers.shape[1]):
            if counts[center] == k:
                continue
            x0, y0, z0 = centers[0, center], centers[1, center], centers[2, center]
            for i in range(len(x)):
                is_inside[i] = compute_squared_norm_bits(x[i] - x0, y[i] - y0, z[i] - z0) < radius_bits
            for word in range(len(words)):
                if words[word]:
                    for i in range(8 * word, 8 * word + 8):
                        if is_inside[i] and counts[center] < k:
                            neighbors[counts[center], center] = start + i
                            counts[center] += 1
    for center in range(centers.shape[1]):
        neighbors[counts[center] :, center] = neighbors[0, center]
    return neighbors


def compute_interpolation_weights(points: Array, centers: Array) -> tuple[Array, Array]:
    """Finds the three nearest of `centers` (3, M) for each of `points` (3, N).

    Returns:
        Their indices and their normalised inverse squared distances, both (min(3, M), N).
    """
    nearest, distance_bits = (table[: centers.shape[1]] for table in _find_three_nearest(points, centers))
    weights = 1 / np.maximum(distance_bits.view(np.float32), np.float32(_MIN_SQUARED_DISTANCE))
    return nearest, weights / weights.sum(axis=0)


@compile_kernel
def _update_min_distances(
    min_distances: Array, x: Array, y: Array, z: Array, x0: np.float32, y0: np.float32, z0: np.float32
) -> np.int32:
    """Lowers `min_distances` to the squared distances from (`x0`, `y0`, `z0`), and returns their maximum, as bits."""
    max_distance = np.int32(0)
    for i in range(len(min_distances)):
        min_distances[i] = min(min_distances[i], compute_squared_norm_bits(x[i] - x0, y[i] - y0, z[i] - z0))
        max_distance = max(max_distance, min_distances[i])
    return max_distance


@compile_kernel
def _find_three_nearest(points: Array, centers: Array) -> tuple[Array, Array]:
    """Returns the (3, N) indices of each point's nearest `centers`, and the bits of their squared distances."""
    nearest, distances = np.empty((3, points.shape[1]), np.int32), np.empty((3, points.shape[1]), np.int32)
    # Three distances, then three indices. A single array lets the compiler rule out aliasing and vectorise.
    state, chunk = np.empty(6 * _CHUNK, np.int32), np.zeros((3, _CHUNK), np.float32)
    for start in range(0, points.shape[1], _CHUNK):
        size = min(_CHUNK, points.shape[1] - start)
        state.fill(INFINITY_BITS)
        chunk[:, :size] = points[:, start : start + size]
        for center in range(centers.shape[1]):
            x0, y0, z0 = centers[0, center], centers[1, center], centers[2, center]
            for i in range(_CHUNK):
                distance = compute_squared_norm_bits(chunk[0, i] - x0, chunk[1, i] - y0, chunk[2, i] - z0)
                first, second, third = state[i], state[_CHUNK + i], state[2 * _CHUNK + i]
                a, b, c = state[3 * _CHUNK + i], state[4 * _CHUNK + i], state[5 * _CHUNK + i]
                candidate = np.int32(center)
                state[i], state[3 * _CHUNK + i] = min(first, distance), candidate if distance < first else a
                state[_CHUNK + i] = max(first, min(second, distance))
                state[4 * _CHUNK + i] = a if distance < first else candidate if distance < second else b
                state[2 * _CHUNK + i] = max(second, min(third, distance))
                state[5 * _CHUNK + i] = b if distance < second else candidate if distance < third else c
        for rank in range(3):
            for i in range(size):
                distances[rank, start + i] = state[rank * _CHUNK + i]
                nearest[rank, start + i] = state[(3 + rank) * _CHUNK + i]
    return nearest, distances
