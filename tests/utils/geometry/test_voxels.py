"""Voxel subsampling against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from point_strategies import SEEDS

from pointseg.data_prep.augmentation.transforms import build_rotation_matrix
from pointseg.utils.geometry.voxels import voxelize


@given(SEEDS, st.integers(1, 300), st.floats(0.05, 3))
def test_voxelize_keeps_point_nearest_to_center(seed, count, size):
    generator = np.random.default_rng(seed)
    xyz, to_grid, shift = generator.normal(0, 2, (count, 3)), build_rotation_matrix(seed) / size, generator.random(3)
    kept, members, starts = voxelize(xyz, to_grid, shift)
    assert sorted(members) == list(range(count))
    voxel_indices = np.repeat(np.arange(len(kept)), np.diff(starts))[np.argsort(members)]
    positions = xyz @ to_grid + shift
    voxels, center_distances = np.floor(positions), np.linalg.norm(positions % 1 - 0.5, axis=1)
    assert len(kept) == len(np.unique(voxels, axis=0))
    assert np.array_equal(voxels[kept[voxel_indices]], voxels)
    assert (center_distances[kept[voxel_indices]] <= center_distances + 0.005).all()


def test_morton_order_traverses_aligned_cubes():
    xyz = np.random.default_rng(0).permutation(np.indices((16, 16, 16)).reshape(3, -1).T + 0.5)
    sorted_xyz = xyz[voxelize(xyz, np.eye(3), np.zeros(3)).kept]
    for side in (2, 4, 8):
        assert (np.ptp(sorted_xyz.reshape(-1, side**3, 3), axis=1) == side - 1).all()


@pytest.mark.parametrize("side", [0.4, 40])
def test_bucket_sort_matches_stable_sort(side):
    xyz = np.random.default_rng(0).uniform(-side, side, (150_000, 3)) * (1, 1, 0.1)
    positions = xyz + 0.5
    cells = np.floor(positions).astype(np.int64) % 2**21
    keys = sum((cells[:, axis] >> bit & 1) << (3 * bit + axis) for axis in range(3) for bit in range(21))
    center_distances = (((positions - np.floor(positions) - 0.5) ** 2).sum(axis=1) * 2**16).astype(int)
    kept, members, starts = voxelize(xyz, np.eye(3), np.full(3, 0.5))
    assert np.array_equal(members, np.argsort(keys, kind="stable"))
    assert np.array_equal(starts[1:], np.unique(keys, return_counts=True)[1].cumsum())
    assert np.array_equal(kept, np.lexsort([center_distances, keys])[starts[:-1]])
