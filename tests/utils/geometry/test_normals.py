"""Normal estimation against eigendecomposition, and on degenerate input."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from point_strategies import SEEDS, clouds, compute_squared_distances

from pointseg.utils.geometry.normals import estimate_normals
from pointseg.utils.geometry.pcl_normals import estimate_normals_with_pcl


@given(SEEDS, st.integers(4, 20), st.sampled_from([0, 5e6]))
def test_normals_are_smallest_eigenvectors(seed, k, origin):
    xyz = np.random.default_rng(seed).random((200, 3)) * (1, 1, 0.1)
    neighborhoods = xyz[np.argsort(compute_squared_distances(xyz, xyz))[:, :k]]
    expected = np.array([np.linalg.eigh(np.cov(group.T))[1][:, 0] for group in neighborhoods])
    normals = estimate_normals(xyz + origin, k)
    assert np.abs((normals * expected).sum(axis=1)).min() > 0.9999
    assert (np.take_along_axis(normals, np.abs(normals).argmax(axis=1)[:, None], 1) > 0).all()


@given(clouds())
def test_normals_have_unit_length(xyz):
    np.testing.assert_allclose(np.linalg.norm(estimate_normals(xyz), axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("backend", ["builtin", "pcl"])
def test_degenerate_neighborhoods_do_not_affect_plane(backend, request):
    plane = np.random.default_rng(0).random((500, 3)) * (0, 1, 1)
    line = np.linspace((3, 0, 0), (4, 0, 0), 30)
    xyz = np.concatenate([plane, [(9, 9, 9)], np.full((20, 3), 2), line])
    if backend == "pcl":
        normals = estimate_normals_with_pcl(xyz, 10, request.getfixturevalue("pcl_python"))
    else:
        normals = estimate_normals(xyz, 10)
    assert np.isfinite(normals).all()
    np.testing.assert_allclose(normals[:500], np.tile((1, 0, 0), (500, 1)), atol=1e-3)
