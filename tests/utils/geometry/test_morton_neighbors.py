"""The search among runs of points against brute force."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from point_strategies import SEEDS

from pointseg.utils.geometry.morton_neighbors import LEAF_SIZE, build_run_tree, find_neighbors
from pointseg.utils.geometry.voxels import voxelize


@given(SEEDS, st.integers(1, 700), st.sampled_from([1, 5, 16, 40]), st.sampled_from([1, 6, 100]), st.booleans())
def test_neighbors_match_brute_force_with_ties_and_duplicates(seed, count, k, side, is_sorted):
    generator = np.random.default_rng(seed)
    xyz = generator.integers(0, side, (count, 3)).astype(float)
    if is_sorted:
        xyz = xyz[voxelize(xyz, np.eye(3), np.zeros(3)).members]
    start = int(generator.integers(count)) // LEAF_SIZE * LEAF_SIZE
    nearest = find_neighbors(build_run_tree(xyz, 0.5), start, count, k, 10).T[: count - start]

    distances = np.pad(np.linalg.norm(xyz[start:, None] - xyz, axis=2) / 2, [(0, 0), (0, k)], constant_values=np.inf)
    distances[distances > 10] = np.inf
    assert np.array_equal(np.take_along_axis(distances, nearest, axis=1), np.sort(distances)[:, :k])
    assert all(len(set(row[row >= 0])) == np.count_nonzero(row >= 0) for row in nearest)
