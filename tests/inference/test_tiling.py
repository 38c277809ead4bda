"""The coverage and overlap of tiles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from point_strategies import SEEDS
from scipy.spatial import KDTree

from pointseg.inference.tiling import generate_core_tiles, generate_tiles
from pointseg.utils.geometry.voxels import voxelize


@pytest.mark.parametrize("box", [(300, 300, 1), (5000, 20, 1), (1, 200, 400), (30, 30, 100)])
def test_tiles_overlap_and_contain_context_of_weighted_points(box):
    xyz = np.random.default_rng(0).random((60_000, 3)) * box
    xyz = xyz[voxelize(xyz, np.eye(3), np.zeros(3)).kept]
    tiles = list(generate_tiles(xyz, 8192))
    weights, tile_counts = np.zeros(len(xyz)), np.zeros(len(xyz))
    for point_indices, tile_weights in tiles:
        assert len(set(point_indices)) == 8192
        weights[point_indices] += tile_weights
        tile_counts[point_indices] += 1
    assert tile_counts.min() == 1
    assert 1.2 < tile_counts.mean() < 1.45
    assert np.percentile(weights, 1) >= 1
    for point_indices, tile_weights in tiles[::3]:
        outside = np.delete(xyz, point_indices, axis=0)
        for point in xyz[point_indices[tile_weights > 0.9][::200]]:
            assert np.linalg.norm(outside - point, axis=1).min() > 0.9


@given(SEEDS, st.integers(1, 3000), st.integers(1, 2000))
def test_tiles_cover_all_points(seed, count, max_points):
    generator = np.random.default_rng(seed)
    xyz = generator.integers(0, generator.choice([1, 2, 50], 3), (count, 3)) * 100.0
    tiles = list(generate_tiles(xyz, max_points))
    assert max(len(tile.point_indices) for tile in tiles) <= max_points
    assert set(np.concatenate([tile.point_indices[tile.weights > 0] for tile in tiles])) == set(range(count))


@pytest.mark.parametrize("target_width", [None, 150])
def test_core_tiles_own_each_target_once_and_contain_its_context(target_width):
    xyz = np.random.default_rng(0).integers(0, (300, 200, 20), (20_000, 3)).astype(float)
    is_target = xyz[:, 0] < (target_width or np.inf)
    owner_counts, tile_counts = np.zeros(len(xyz)), np.zeros(len(xyz))
    for point_indices, core_mask in generate_core_tiles(xyz, 3000, 10.0, is_target if target_width else None):
        owner_counts[point_indices[core_mask]] += 1
        tile_counts[point_indices] += 1
        targets = xyz[point_indices[core_mask & is_target[point_indices]]]
        assert len(targets) < 3300
        assert KDTree(np.delete(xyz, point_indices, axis=0)).query(targets)[0].min() > 10
    assert (owner_counts[is_target] == 1).all()
    assert owner_counts.max() == 1
    assert tile_counts.mean() < 1.5
    assert not tile_counts[xyz[:, 0] > (target_width or np.inf) + 10].any()
