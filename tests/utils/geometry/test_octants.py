"""PointSIFT's octant search against brute force."""

import numpy as np
from hypothesis import given
from point_strategies import RADII, compute_squared_distances, lattices, transpose_points

from pointseg.utils.geometry.octants import find_octant_neighbors


@given(lattices(), RADII)
def test_octant_search_matches_brute_force(xyz, radius):
    distances, octants = compute_squared_distances(xyz, xyz), (xyz[None] > xyz[:, None]) @ (4, 2, 1)
    np.fill_diagonal(distances, np.inf)
    for octant, actual in enumerate(find_octant_neighbors(transpose_points(xyz), radius)):
        inside = np.where((octants == octant) & (distances <= radius**2), distances, np.inf)
        assert np.array_equal(actual, np.where(np.isinf(inside).all(axis=1), range(len(xyz)), inside.argmin(axis=1)))
