"""Heights relative to the floor and the ceiling."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.features.room_context import RoomContext, compute_window_quantiles
from pointseg.utils.cloud import Cloud
from pointseg.utils.geometry.terrain.morphology import EMPTY

ROOM = np.random.default_rng(0).uniform(0, 4, (8000, 3)) * (1, 1, 0) + np.repeat([(0, 0, 0), (0, 0, 2.5)], 4000, axis=0)


def compute_heights(xyz):
    """Returns the features in metres, for voxels of 5 cm."""
    cloud = PreparedCloud.from_scan(Cloud(xyz)).precompute_features(RoomContext.channels, 1.0, None)
    return cloud.compute_features(np.arange(len(xyz)), 1.0, RoomContext.channels) * 0.05


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(1, 3), st.floats(0, 0.99))
def test_window_quantiles_match_brute_force(seed, stride, quantile):
    generator = np.random.default_rng(seed)
    shape = generator.integers(1, 14, 2)
    raster = np.where(generator.random(shape) < 0.6, generator.normal(size=shape), EMPTY).astype(np.float32)
    (result,) = compute_window_quantiles(raster, stride, (quantile,))
    cells = np.argwhere(raster < EMPTY)
    for cell in cells:
        steps = (cells - cell) / stride
        values = np.sort(raster[*cells[((steps % 1 == 0) & (abs(steps) <= 4)).all(axis=1)].T])
        assert result[*cell] == values[int(quantile * len(values))]


def test_outliers_move_only_the_levels_of_their_own_cells():
    outliers = np.random.default_rng(1).uniform((1, 1, -3), (3, 3, 6), (8, 3))
    heights = compute_heights(np.add(np.vstack([ROOM, outliers]), (5e5, 4e6, 300)))[: len(ROOM)]
    np.testing.assert_allclose(heights[:, 1:5] - ROOM[:, 2:], 0, atol=1e-4)
    np.testing.assert_allclose(heights[:, 6:] - ROOM[:, 2:], -2.5, atol=1e-4)


def test_distant_room_on_another_level_has_its_own_floor():
    heights = compute_heights(np.vstack([ROOM, np.add(ROOM, (200, 200, 1.5))]))
    np.testing.assert_allclose(heights[:, 1:5] - np.tile(ROOM[:, 2:], (2, 1)), 0, atol=1e-4)


def test_empty_cloud_has_no_features():
    assert compute_heights(np.zeros((0, 3))).shape == (0, 10)
