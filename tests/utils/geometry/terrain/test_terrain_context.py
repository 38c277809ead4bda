"""Raster filters against SciPy, and the terrain context on scenes with known answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from pointseg.utils.geometry.terrain import morphology
from pointseg.utils.geometry.terrain.context import LEVEL_COUNT, compute_terrain_context

REACHABLE_LEVEL = 8


@st.composite
def rasters(draw):
    shape = draw(st.integers(1, 20)), draw(st.integers(1, 20))
    return np.random.default_rng(draw(st.integers(0, 2**32 - 1))).random(shape, np.float32)


def sample_surface(compute_z, side=400.0):
    xy = np.random.default_rng(0).random((int(side**2), 2)) * side
    return np.column_stack([xy, compute_z(*xy.T)])


def compute_levels(xyz):
    values, point_cells = compute_terrain_context(xyz, 2.0)
    return values[point_cells, :LEVEL_COUNT]


@given(rasters(), st.integers(1, 6))
def test_window_filters_match_scipy(raster, radius):
    size = 2 * radius + 1
    eroded = ndimage.minimum_filter(raster, size, mode="nearest")
    assert np.array_equal(morphology.open_raster(raster, radius), ndimage.maximum_filter(eroded, size, mode="nearest"))
    expected_mean = ndimage.uniform_filter(raster, size, mode="constant")
    assert np.allclose(morphology.compute_window_mean(raster, radius), expected_mean, atol=1e-5)
    column_median = ndimage.median_filter(raster, (5, 1), mode="nearest")
    expected_median = ndimage.median_filter(column_median, (1, 5), mode="nearest")
    assert np.array_equal(morphology.compute_window_median(raster), expected_median)


@given(rasters())
def test_empty_cells_take_nearest_value(raster):
    is_occupied = raster >= np.quantile(raster, 0.8, method="lower")
    filled = morphology.fill_empty_cells(np.where(is_occupied, raster, morphology.EMPTY))
    sources = np.argwhere(is_occupied)
    for cell in np.ndindex(raster.shape):
        distances = np.abs(sources - cell).sum(axis=1)
        assert filled[cell] in raster[is_occupied][distances == distances.min()]


@pytest.mark.parametrize(("has_ramp", "expected_height"), [(False, 8), (True, 0)])
def test_reachable_level_separates_wide_roof_from_terrace(has_ramp, expected_height):
    def compute_z(x, y):
        is_ramp = has_ramp & (np.abs(y - 200) < 5) & (x < 100)
        return np.where((np.abs(x - 200) < 100) & (np.abs(y - 200) < 100), 8, is_ramp * np.maximum(x - 20, 0) / 10)

    xyz = sample_surface(compute_z)
    heights = xyz[:, 2] - compute_levels(xyz)[:, REACHABLE_LEVEL]
    assert np.median(heights[(np.abs(xyz[:, :2] - 200) < 80).all(axis=1)]) == pytest.approx(expected_height, abs=1.2)


def test_low_noise_leaves_reachable_level_at_ground():
    xyz, generator = sample_surface(lambda x, y: 0.05 * x), np.random.default_rng(1)
    noise = xyz[::200] - generator.uniform(2, 30, (len(xyz[::200]), 1)) * (0, 0, 1)
    heights = xyz[:, 2] - compute_levels(np.vstack([xyz, noise]))[: len(xyz), REACHABLE_LEVEL]
    assert np.quantile(np.abs(heights), 0.99) < 1


def test_distant_point_changes_no_level():
    xyz = sample_surface(lambda x, y: np.sin(x / 9) + 6 * (np.hypot(x - 40, y - 40) < 10), side=96.0)
    with_outlier = compute_levels(np.vstack([xyz, [(3e6, 4e6, -500)]]))
    assert np.allclose(with_outlier[:-1], compute_levels(xyz), atol=1e-5)
