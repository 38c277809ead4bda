"""The relief raster against brute force."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from point_strategies import SEEDS

from pointseg.utils.geometry.terrain import relief


@given(SEEDS, st.integers(1, 150), st.sampled_from([5, 60, 700]))
def test_relief_levels_match_brute_force(seed, count, extent):
    xyz = np.random.default_rng(seed).uniform(-1, 1, (count, 3)) * (extent, 60, 10)
    cells, z = np.floor(xyz[:, :2] / 2), xyz[:, 2]
    cell_distances = np.abs(cells[:, None] - cells).max(axis=2)
    cell_representatives = np.unique(cells, axis=0, return_index=True)[1]

    def filter_minimum(values, radius):
        return np.where(cell_distances <= radius, values, np.inf).min(axis=1)

    def fill_pits(min_z):
        neighbor_z = np.where(cell_distances <= 3, min_z, np.inf)[:, cell_representatives]
        fourth_lowest = np.sort(np.pad(neighbor_z, ((0, 0), (0, 3)), constant_values=np.inf), axis=1)[:, 3]
        return np.where(np.isfinite(fourth_lowest), np.maximum(min_z, fourth_lowest - 1), min_z)

    min_z = filter_minimum(z, 0)
    for _ in range(3):
        rise = np.where(cell_distances <= 3, min_z - min_z[:, None], np.nan)[:, cell_representatives]
        is_isolated = ((np.abs(rise) <= 1).sum(axis=1) <= 3) & ((rise > 1).sum(axis=1) > 2 * (rise <= 1).sum(axis=1))
        next_lowest = filter_minimum(np.where(z > min_z + 1, z, np.inf), 0)
        min_z = np.where(is_isolated & np.isfinite(next_lowest), next_lowest, min_z)
    lower_surface, negated_upper_surface = fill_pits(min_z), fill_pits(filter_minimum(-z, 0))
    expected = [
        min_z,
        -filter_minimum(-z, 0),
        *(-filter_minimum(-filter_minimum(lower_surface, radius), radius) for radius in (1, 3, 9, 20)),
    ]
    expected += [
        filter_minimum(lower_surface, 3),
        filter_minimum(lower_surface, 20),
        -filter_minimum(negated_upper_surface, 3),
        -filter_minimum(negated_upper_surface, 9),
    ]
    levels, cell_indices = relief.measure_relief(xyz, 2.0)
    np.testing.assert_allclose(levels[cell_indices], np.column_stack(expected), atol=1e-5)


def test_opening_removes_house_on_slope_despite_noise():
    xyz = np.random.default_rng(0).random((80_000, 3)) * (200, 200, 0)
    is_house = (np.abs(xyz[:, :2] - 100) < 6).all(axis=1)
    xyz[:, 2] = 0.3 * xyz[:, 0] + 12 * is_house
    xyz[:20, 2] -= 50
    levels, cell_indices = relief.measure_relief(np.vstack([xyz, [(1e8, 3e7, 0)]]), 2.0)
    heights = (xyz[:, 2] - levels[cell_indices[:-1], 4])[20:]
    is_interior = xyz[20:, 0] < 180
    assert (np.percentile(np.abs(heights[is_interior & ~is_house[20:]]), [90, 100]) < (1, 4)).all()
    assert heights[is_house[20:]].min() > 8
