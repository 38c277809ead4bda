"""The feature groups and their table."""

import dataclasses

import numpy as np
import pytest
from support import (
    make_airborne_tile,
)

from pointseg.data_prep.features import groups
from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.utils.cloud import Cloud

ALL_CHANNELS = tuple(name for group in groups.FEATURE_GROUPS for name in group.channels)


def compute_all_points(cloud, channels, block_size):
    prepared = PreparedCloud.from_cloud(cloud).precompute_features(channels, block_size, 10)
    return prepared.compute_features(np.arange(len(cloud)), block_size, channels)


def test_channel_names_are_unique():
    assert len(set(ALL_CHANNELS)) == len(ALL_CHANNELS)


@pytest.mark.parametrize("group", groups.FEATURE_GROUPS, ids=lambda group: type(group).__name__)
def test_group_is_computable_without_other_groups(group):
    features = compute_all_points(make_airborne_tile(500, 20), group.channels, 10.0)
    assert (features.shape, features.dtype) == ((500, len(group.channels)), np.float32)
    assert np.isfinite(features).all()


@pytest.mark.parametrize("channels", [(), ("red", "green"), ("green", "red", "blue"), ("intensity", "curvature")])
def test_incomplete_or_unknown_channels_are_rejected(channels):
    with pytest.raises(ValueError, match="unknown channels"):
        groups.resolve_feature_groups(channels)


def test_missing_attributes_are_filled_and_flagged():
    channels = groups.AttributeFlags.channels + groups.Color.channels + groups.Returns.channels
    tile = make_airborne_tile(500, 20)  # It has intensity, which these channels do not read.
    assert (compute_all_points(tile, channels, 10.0) == (0, 0, 0, 0.5, 0.5, 0.5, 1, 0)).all()
    with_returns = dataclasses.replace(tile, returns=np.tile((1, 2), (500, 1)))
    assert (compute_all_points(with_returns, channels, 10.0) == (0, 0, 1, 0.5, 0.5, 0.5, 0.5, 1)).all()


def test_mostly_zero_intensity_is_unavailable():
    tile = make_airborne_tile()
    assert (
        groups.get_available_attributes(Cloud(tile.xyz, intensity=tile.intensity * (np.arange(len(tile)) % 10 == 0)))
        == []
    )


def test_base_channels_match_original_pointnet():
    xyz = np.array([(0, 0, 0), (1.2, 2.1, 1), (1.7, 2.4, 3), (4, 8, 2)])
    room = PreparedCloud.from_cloud(Cloud(xyz, np.tile((255, 51, 0), (4, 1))))
    room = room.precompute_features(groups.BASE_CHANNELS, 1.0, None)
    expected = [(-0.5, -0.5, 1, 1, 0.2, 0, 0.3, 0.2625, 1 / 3), (0, -0.2, 3, 1, 0.2, 0, 0.425, 0.3, 1)]
    np.testing.assert_allclose(room.compute_features(np.array([1, 2]), 1.0, groups.BASE_CHANNELS), expected, atol=1e-6)
