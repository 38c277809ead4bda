"""The k-d tree against brute force."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from point_strategies import clouds, compute_squared_distances

from pointseg.utils.geometry import kdtree


@given(clouds(), st.integers(1, 40), st.sampled_from([0, 5e6]))
def test_nearest_neighbors_match_brute_force(xyz, k, origin):
    tree = kdtree.build_tree(xyz + origin)
    actual = kdtree.find_nearest_neighbors(tree, tree.leaves, k)
    sorted_xyz = (xyz + origin)[tree.order]
    distances = np.sqrt(compute_squared_distances(sorted_xyz, sorted_xyz))
    assert sorted(tree.order) == list(range(len(xyz)))
    assert all(len(set(row)) == len(row) for row in actual)
    np.testing.assert_allclose(
        np.take_along_axis(distances, actual, 1), np.sort(distances)[:, :k], rtol=1e-4, atol=1e-6
    )
