"""Ground levels and height outliers."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from point_strategies import RADII, clouds, lattices

from pointseg.utils.geometry.terrain.ground_level import (
    compute_local_minimum,
    estimate_ground_level,
    find_height_outliers,
)


@given(lattices(), RADII)
def test_local_minimum_matches_brute_force(xyz, size):
    cells = np.floor(xyz[:, :2] / size)
    is_near = (np.abs(cells[:, None] - cells[None]) <= 1).all(axis=2)
    assert np.array_equal(compute_local_minimum(xyz, size), np.where(is_near, xyz[:, 2], np.inf).min(axis=1))


@given(clouds(), st.sampled_from([0.2, 1.0]))
def test_ground_level_matches_brute_force(xyz, size):
    cells = np.floor((xyz[:, :2] - 1) / size)
    distances = np.abs(cells[:, None] - cells).max(axis=2)
    floors = np.array([np.sort(xyz[same, 2])[same.sum() // 100] for same in distances == 0])
    assert list(estimate_ground_level(np.subtract(xyz, (1, 1, 0)), size)) == [
        floors[near].min() for near in distances <= 1
    ]


def test_height_outliers_exclude_masts_and_hills():
    generator = np.random.default_rng(0)
    hill = generator.random((20_000, 2)) * 300 @ [[1, 0, 0.5], [0, 1, 0]]
    mast = np.column_stack([np.full((30, 2), 150), np.linspace(75, 175, 30)])
    cloud, echo = generator.normal((100, 100, 500), 3, (40, 3)), generator.normal((200, 200, -20), 3, (25, 3))
    outlier_mask = find_height_outliers(np.vstack([hill, mast, cloud, echo]), 64)
    assert list(np.flatnonzero(outlier_mask)) == list(range(20_030, 20_095))
