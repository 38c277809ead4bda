"""LeanNet's neighbour tables and shape descriptors against brute force."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from point_strategies import SEEDS

from pointseg.utils.geometry.pyramid import MAX_NEIGHBOR_DISTANCE, build_pyramid


@given(SEEDS, st.integers(1, 400), st.sampled_from([3, 30, 300]))
def test_neighbors_and_parents_match_brute_force(seed, count, extent):
    xyz = (np.random.default_rng(seed).random((count, 3)) * extent).astype(np.float32)
    tables = build_pyramid(xyz, (6, 9, 4))
    for level, k in enumerate((6, 9, 4)):
        points = xyz[:: 4**level] / 2**level
        distances, point_indices = np.linalg.norm(points[:, None] - points, axis=2), np.arange(len(points))[:, None]
        nearest = np.sort(distances, axis=1)[:, :k]
        neighbors = tables[f"neighbours{level}"]
        neighbor_distances = distances[point_indices, neighbors]
        np.testing.assert_allclose(
            neighbor_distances[:, : nearest.shape[1]], np.where(nearest > MAX_NEIGHBOR_DISTANCE, 0, nearest), rtol=1e-4
        )
        assert not neighbor_distances[:, nearest.shape[1] :].any()
        if level < 2:
            coarse_distances = distances[:, ::4]
            has_coarse_neighbor = coarse_distances.min(axis=1) <= neighbor_distances.max(axis=1)
            parents = tables[f"parent{level}"]
            assert np.array_equal(
                parents, np.where(has_coarse_neighbor, coarse_distances.argmin(axis=1), point_indices[:, 0] // 4)
            )


@given(SEEDS)
def test_shape_descriptors_match_eigendecomposition(seed):
    generator = np.random.default_rng(seed)
    frame = np.linalg.qr(generator.normal(size=(3, 3)))[0]
    xyz = (generator.normal(0, (2, 2, 0.03), (16, 3)) @ frame).astype(np.float32)
    shape = build_pyramid(xyz, (16,))["shape0"]
    variances, axes = np.linalg.eigh(np.cov(xyz.T, bias=True))
    (x, y, z), to_mean = axes[:, 0], xyz.mean(axis=0) - xyz
    np.testing.assert_allclose(shape[:, 0], np.sqrt(variances.sum()), rtol=1e-3)
    np.testing.assert_allclose(shape[:, 2], np.sqrt(variances[0]), rtol=0.03)
    np.testing.assert_allclose(shape[:, 7], xyz[:, 2].max() - xyz[:, 2], atol=1e-5)
    np.testing.assert_allclose(shape[:, 8], to_mean @ axes[:, 0] * z, atol=0.02)
    np.testing.assert_allclose(shape[0, 10:], [1 - z * z, x * x - y * y, 2 * x * y, 2 * x * z, 2 * y * z], atol=0.01)
