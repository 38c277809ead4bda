"""The extent of vertical surfaces, and the offsets of what is mounted on them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.features.wall_context import WallContext
from pointseg.utils.cloud import Cloud

VOXEL_SIZE = 0.05
OFFSET_GAIN = 8
U, V = np.random.default_rng(0).uniform(0, 3, (2, 12000))
IS_PANEL = (abs(U - 1.5) < 0.8) & (abs(V - 1.5) < 0.5)
IS_PANEL_MIDDLE = (abs(U - 1.5) < 0.5) & (abs(V - 1.5) < 0.15)
IS_BARE_WALL = (abs(U - 0.35) < 0.1) & (abs(V - 1.5) < 0.5)
FLOOR = np.column_stack([U, V, 0 * U])


def compute_lengths(xyz):
    """Returns each channel in metres, by name."""
    cloud = PreparedCloud.from_scan(Cloud(xyz)).precompute_features(WallContext.channels, 20 * VOXEL_SIZE, None)
    values = cloud.compute_features(np.arange(len(xyz)), 20 * VOXEL_SIZE, WallContext.channels) * VOXEL_SIZE
    values[:, 2:] /= OFFSET_GAIN
    return dict(zip(WallContext.channels, values.T, strict=True))


@settings(max_examples=10)
@given(st.floats(0, 7), st.floats(-0.07, 0.07), st.sampled_from([-0.08, -0.015, 0.01, 0.05]))
def test_panel_has_its_offset_towards_the_room_at_any_rotation(angle, tilt, offset):
    wall = np.column_stack([U, offset * IS_PANEL, V])
    rotation = Rotation.from_euler("xz", (tilt, angle)).as_matrix().T
    lengths = compute_lengths(np.vstack([wall, FLOOR]) @ rotation + (5e5, 4e6, 100))
    top_offsets, tops = lengths["wall_top_offset"][: len(U)], lengths["wall_top"][: len(U)]
    assert np.median(top_offsets[IS_PANEL_MIDDLE]) == pytest.approx(offset, rel=0.15)
    assert abs(top_offsets[IS_BARE_WALL]).max() < 1e-3
    np.testing.assert_allclose(tops[IS_BARE_WALL], 3 - V[IS_BARE_WALL], atol=0.12)
    assert not any(values[len(U) :][V > 0.3].any() for values in lengths.values())


def test_local_offset_changes_sign_across_an_edge():
    lengths = compute_lengths(np.vstack([np.column_stack([U, 0.015 * IS_PANEL, V]), FLOOR]))
    offsets = lengths["wall_local_offset"][: len(U)]
    below, above = (np.median(offsets[(abs(U - 1.5) < 0.5) & (abs(V - z) < 0.03)]) for z in (0.92, 1.08))
    assert below < -0.003 < 0.003 < above


def test_other_face_of_a_wall_is_not_an_offset():
    faces = [np.column_stack([U, np.full(len(U), y), V]) for y in (0, -0.12)]
    assert np.median(compute_lengths(np.vstack(faces))["wall_top_distance"]) < 1e-3


@pytest.mark.parametrize("xyz", [np.zeros((0, 3)), np.ones((30, 3)), np.vstack([FLOOR[:50], (1e15, -1e15, 1e15)])])
def test_degenerate_cloud_has_finite_values(xyz):
    assert all(np.isfinite(values).all() and len(values) == len(xyz) for values in compute_lengths(xyz).values())
