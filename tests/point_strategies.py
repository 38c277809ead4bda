"""Hypothesis strategies and brute-force helpers for tests of geometry and sampling."""

import numpy as np
from hypothesis import strategies as st

SEEDS = st.integers(0, 2**32 - 1)
RADII = st.sampled_from([1 / 16, 5 / 16, 0.2, 4.0])


@st.composite
def lattices(draw):
    """(N, 3) float32 multiples of 1/16: exact arithmetic, with many ties, duplicates and points on a radius."""
    generator = np.random.default_rng(draw(SEEDS))
    point_count = draw(st.sampled_from([1, 2, 3, 40, 513, 1100]))
    sides = draw(st.tuples(*[st.sampled_from([1, 4, 32])] * 3))
    return (generator.integers(0, sides, (point_count, 3)) / 16).astype(np.float32)


@st.composite
def clouds(draw, max_points=600):
    """(N, 3) boxes, planes and lines, optionally rounded to a grid to create ties and duplicates."""
    generator = np.random.default_rng(draw(SEEDS))
    extent = draw(st.tuples(*[st.sampled_from([0.0, 0.4, 1.0, 2.7])] * 3))
    xyz = generator.random((draw(st.integers(1, max_points)), 3)) ** draw(st.sampled_from([1, 4])) * extent
    return np.round(xyz * 4) / 4 if draw(st.booleans()) else xyz


def compute_squared_distances(left, right):
    return np.square(left[:, None] - right[None]).sum(axis=2)


def transpose_points(xyz):
    return np.ascontiguousarray(xyz.T)


def sample_farthest_by_brute_force(xyz, count):
    indices = [0]
    while len(indices) < count:
        indices.append(compute_squared_distances(xyz, xyz[indices]).min(axis=1).argmax())
    return indices
