"""The neighbour tables of the PointNet++ family."""

import numpy as np
import pytest
from hypothesis import given
from point_strategies import lattices, sample_farthest_by_brute_force

from pointseg.utils.geometry.hierarchy import build_hierarchy


@given(lattices())
def test_levels_are_sampled_from_previous_level(xyz):
    tables = build_hierarchy(xyz, [(32, 0.2), (8, 0.4)])
    assert np.array_equal(
        tables["xyz2"], tables["xyz1"][sample_farthest_by_brute_force(tables["xyz1"], len(tables["xyz2"]))]
    )
    for level, radius in ((1, 0.2), (2, 0.4)):
        offsets = tables[f"xyz{level - 1}"][tables[f"group{level}"]] - tables[f"xyz{level}"]
        assert np.linalg.norm(offsets, axis=2).max() < radius


def test_groups_are_unbiased_by_point_order():
    xyz = np.random.default_rng(0).random((4000, 3), np.float32) * (1, 1, 0)
    tables = build_hierarchy(xyz[xyz[:, 0].argsort()], [(64, 0.2)])
    assert np.mean(tables["xyz0"][tables["group1"], 0] - tables["xyz1"][:, 0]) == pytest.approx(0, abs=0.01)
