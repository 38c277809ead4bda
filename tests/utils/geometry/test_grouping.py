"""PointNet++'s sampling and grouping against brute force."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from point_strategies import (
    RADII,
    compute_squared_distances,
    lattices,
    sample_farthest_by_brute_force,
    transpose_points,
)

from pointseg.utils.geometry.grouping import compute_interpolation_weights, query_ball_neighbors, sample_farthest_points


@given(lattices())
def test_farthest_point_sampling_matches_brute_force(xyz):
    assert list(sample_farthest_points(transpose_points(xyz), 24)) == sample_farthest_by_brute_force(xyz, 24)


@given(lattices(), RADII, st.sampled_from([1, 32]))
def test_ball_query_returns_first_points_by_index(xyz, radius, k):
    actual = query_ball_neighbors(transpose_points(xyz), transpose_points(xyz[::7]), radius, k)
    for group, distances in zip(actual.T, compute_squared_distances(xyz[::7], xyz), strict=True):
        hits = list(np.flatnonzero(distances < radius**2)[:k])
        assert list(group) == hits + hits[:1] * (k - len(hits))


@given(lattices())
def test_interpolation_weights_are_inverse_squared_distances(xyz):
    nearest, weights = compute_interpolation_weights(transpose_points(xyz), transpose_points(xyz[::7]))
    distances = compute_squared_distances(xyz, xyz[::7])
    expected = distances.argsort(axis=1, kind="stable")[:, :3]
    inverse = 1 / np.maximum(np.take_along_axis(distances, expected, 1), 1e-10)
    assert np.array_equal(nearest.T, expected)
    np.testing.assert_allclose(weights.T, inverse / inverse.sum(axis=1, keepdims=True), rtol=1e-5)
