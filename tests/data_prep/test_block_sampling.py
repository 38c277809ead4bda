"""Block splitting and point sampling."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from point_strategies import SEEDS, clouds

from pointseg.data_prep.sampling import SamplingConfig, partition_into_samples, sample_points, split_into_blocks


@given(clouds(3000), st.sampled_from([0.5, 1.0]), st.sampled_from([0.25, 0.5, 1.0]))
def test_blocks_match_brute_force(xyz, size, stride):
    counts = [max(math.ceil((limit - size) / stride), 0) + 1 for limit in xyz[:, :2].max(axis=0)]
    corners = np.array(list(np.ndindex(*counts))) * stride
    inside = [np.flatnonzero(((xyz[:, :2] >= low) & (xyz[:, :2] <= low + size)).all(axis=1)) for low in corners]
    assert [list(point_indices) for point_indices in split_into_blocks(xyz, size, stride)] == [
        list(point_indices) for point_indices in inside if len(point_indices) >= 100
    ]


def test_blocks_are_independent_of_distant_point():
    xyz = np.random.default_rng(0).random((5000, 3)) * 3
    near, far = (split_into_blocks(np.vstack([xyz, (distance, distance, 0)]), 1, 0.5) for distance in (9, 5e6))
    assert len(near) > 25
    assert list(map(list, near)) == list(map(list, far))


@given(clouds(), st.integers(1, 200))
def test_partition_contains_each_point_once(xyz, num_point):
    samples = partition_into_samples(xyz, SamplingConfig(1.0, num_point))
    assert sorted(np.concatenate(samples)) == list(range(len(xyz)))
    assert all(
        len(point_indices) <= num_point and np.ptp(xyz[point_indices, :2], axis=0).max() <= 1
        for point_indices in samples
    )


@given(st.integers(1, 300), SEEDS)
def test_sample_points_pads_or_draws_with_replacement(count, seed):
    point_indices = np.arange(count) + 7
    drawn = sample_points(point_indices, 128, np.random.default_rng(seed))
    assert len(drawn) == 128
    assert set(drawn) <= set(point_indices)
    if count <= 128:
        assert list(drawn[:count]) == list(point_indices)
    else:
        assert len(set(drawn)) < 128  # With replacement, as the original draws.
