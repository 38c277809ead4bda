"""Builds the neighbour tables that a network of the PointNet++ family reads for one block."""

import functools
from collections.abc import Sequence

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry.grouping import compute_interpolation_weights, query_ball_neighbors, sample_farthest_points
from pointseg.utils.geometry.octants import find_octant_neighbors

GROUP_SIZE = 32


def build_hierarchy(
    xyz: Array, levels: Sequence[tuple[int, float]], octant_radii: Sequence[float] = ()
) -> dict[str, Array]:
    """Samples successively coarser levels, and finds the neighbours within and between them.

    Args:
        xyz: (N, 3) points, which are level 0.
        levels: The number of centres and the ball query radius of levels 1, 2, ...
        octant_radii: The octant search radius of levels 0, 1, ...

    Returns:
        Tables by the network's input names. For a level of M points above a level of N points:
            xyz{level}      (M, 3) positions.
            group{level}    (GROUP_SIZE, M) indices into the level below.
            nearest{level}  (3, N) indices into this level.
            weights{level}  (3, N) their interpolation weights.
            octants{level}  (8, M) indices into this level.
    """
    # A ball query takes the first points by index, which in a file's own order would all lie on one scan line.
    permutation = _get_permutation(len(xyz))
    positions = [np.ascontiguousarray(xyz.T, np.float32)]
    shuffled = positions[0].take(permutation, axis=1)
    centers = shuffled.take(sample_farthest_points(shuffled, min(levels[0][0], len(xyz))), axis=1)
    tables = {}
    for level, (center_count, radius) in enumerate(levels, 1):
        fine, coarse = positions[-1], np.ascontiguousarray(centers[:, :center_count])
        positions.append(coarse)
        group = query_ball_neighbors(shuffled if level == 1 else fine, coarse, radius, GROUP_SIZE)
        tables[f"group{level}"] = permutation.take(group) if level == 1 else group
        tables[f"nearest{level}"], tables[f"weights{level}"] = compute_interpolation_weights(fine, coarse)
    for level, radius in enumerate(octant_radii):
        tables[f"octants{level}"] = find_octant_neighbors(positions[level], radius)
    return tables | {f"xyz{level}": np.ascontiguousarray(points.T) for level, points in enumerate(positions)}


@functools.lru_cache(4)
def _get_permutation(count: int) -> Array:
    return np.random.default_rng(0).permutation(count).astype(np.int32)
