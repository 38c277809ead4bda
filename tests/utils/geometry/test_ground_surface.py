"""The ground surface, against planes and SciPy's Delaunay interpolation."""

import tracemalloc

import numpy as np
import pytest
from scipy.interpolate import LinearNDInterpolator

from pointseg.utils.geometry.terrain.ground_surface import GroundSurface, compute_height_above_ground

ORIGIN = np.array([1_757_000.0, 5_918_000.0, 0.0])


def make_plane_points(xy, heights=0.0):
    return np.column_stack([xy, 40 + 0.3 * xy[:, 0] - 0.2 * xy[:, 1] + heights]) + ORIGIN


def make_hill_points(xy):
    return np.column_stack([xy, 5 * np.sin(xy[:, 0] / 15) + 5 * np.cos(xy[:, 1] / 20)])


@pytest.mark.parametrize("seed", range(5))
def test_surface_matches_delaunay_interpolation(seed):
    rng = np.random.default_rng(seed)
    xy = np.unique(rng.integers(0, 1600, (3000, 2)), axis=0) / 16 + rng.integers(0, 8, 2) / 1024
    xy += rng.integers(0, 16, xy.shape) / 1024
    z = rng.normal(size=len(xy))
    queries = rng.integers(10 * 1024, 90 * 1024, (2000, 2)) / 1024
    actual = GroundSurface(np.column_stack([xy, z]), vertex_spacing=0.001).compute_elevation(queries)
    np.testing.assert_allclose(actual, LinearNDInterpolator(xy, z)(queries), atol=1e-9)


@pytest.mark.parametrize("roof_center", [(150, 150), (150, 20), (0, 0)], ids=["inside", "edge", "corner"])
def test_height_is_exact_on_plane_under_wide_roof(roof_center):
    xy = np.random.default_rng(0).uniform(0, 300, (18_000, 2))
    is_roof = (np.abs(xy - roof_center) < 100).all(axis=1)
    heights = compute_height_above_ground(make_plane_points(xy, 12.0 * is_roof), ~is_roof)
    assert heights.dtype == np.float32
    np.testing.assert_allclose(heights, 12.0 * is_roof, atol=0.005)


def test_boundary_points_use_nearby_ground():
    rng = np.random.default_rng(0)
    surface = GroundSurface(make_hill_points(rng.uniform(0, 200, (40_000, 2))))
    expected = make_hill_points(np.column_stack([rng.uniform(0, 200, 2000), rng.uniform(-0.2, 0.5, 2000)]))
    assert np.abs(surface.compute_elevation(expected) - expected[:, 2]).max() < 0.5


def test_gridded_surface_is_independent_of_order_and_extent():
    rng = np.random.default_rng(0)
    xy = np.mgrid[:40, :40].reshape(2, -1).T.astype(float)
    xyz = np.column_stack([xy, rng.normal(size=len(xy))])
    queries = rng.uniform(12, 38, (1000, 2))
    expected = GroundSurface(xyz).compute_elevation(queries)
    actual = GroundSurface(rng.permutation(xyz[xy.min(axis=1) > 6])).compute_elevation(queries)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_memory_is_independent_of_extent():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 14_000, (20_000, 1)) + rng.uniform(-10, 10, (20_000, 2))
    xy[0] = (-5000, 0)
    is_ground = np.arange(len(xy)) % 2 == 0
    xyz = make_plane_points(xy, 3.0 * ~is_ground)
    compute_height_above_ground(xyz[:10], is_ground[:10])  # Compiles the kernels.
    tracemalloc.start()
    heights = compute_height_above_ground(xyz, is_ground)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 200 * len(xyz)
    np.testing.assert_allclose(heights, 3.0 * ~is_ground, atol=0.01)


@pytest.mark.parametrize(
    "ground_xy", [[(0, 0)], [(0, 0)] * 3, [(0, 0), (5, 5)], [(index, 0) for index in range(50)]], ids=len
)
def test_degenerate_ground_is_level(ground_xy):
    surface = GroundSurface(np.column_stack([ground_xy, np.full(len(ground_xy), 7.0)]))
    np.testing.assert_allclose(surface.compute_elevation(np.array([[0, 0], [2.5, 0], [3, 9], [-1e9, 1e9]])), 7.0)


def test_slope_is_not_followed_far_beyond_ground():
    xyz = make_plane_points(np.random.default_rng(0).uniform(0, 20, (400, 2)))
    assert abs(GroundSurface(xyz).compute_elevation(ORIGIN[None] + (5000, 0, 0))[0] - 40) < 30


def test_query_indices_select_heights():
    rng = np.random.default_rng(0)
    xyz = rng.uniform(0, 30, (500, 3))
    is_ground = rng.random(500) < 0.5
    query_indices = rng.integers(0, 500, 80)
    expected = compute_height_above_ground(xyz, is_ground)[query_indices]
    np.testing.assert_allclose(compute_height_above_ground(xyz, is_ground, query_indices), expected, atol=1e-5)


def test_height_is_nan_without_position_or_ground():
    xyz = np.array([[0, 0, 1], [np.nan, 0, 0], [1, 1, 4], [0, np.inf, 0]])
    heights = compute_height_above_ground(xyz, np.array([True, True, False, False]))
    np.testing.assert_array_equal(heights, [0, np.nan, 3, np.nan])
    assert np.isnan(compute_height_above_ground(xyz, np.zeros(4, bool))).all()
    assert compute_height_above_ground(np.zeros((0, 3)), np.zeros(0, bool)).shape == (0,)
