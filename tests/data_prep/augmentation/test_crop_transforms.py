"""Attribute jitter and dropout."""

import numpy as np
import pytest

from pointseg.data_prep.augmentation.transforms import augment_crop_features
from pointseg.data_prep.features import groups


def test_attributes_are_dropped_at_their_rates_and_flagged():
    channels = groups.AttributeFlags.channels + groups.Color.channels + groups.Intensity.channels
    crops = np.tile(np.float32([1, 1, 0, 0.2, 0.2, 0.2, 0.2]), (1000, 2, 1))
    generator = np.random.default_rng(0)
    for crop in crops:
        augment_crop_features(crop, channels, 1.0, generator)
    for group in groups.get_attribute_groups(channels):
        is_dropped = crops[:, 0, channels.index(group.flag_channel)] == 0
        values = crops[:, 0, channels.index(group.channels[0])]
        assert is_dropped.mean() == pytest.approx(group.dropout_rate, abs=0.04)
        assert np.array_equal(values == group.fill_values[0], is_dropped)
        assert values[~is_dropped].std() > 0.01


def test_relief_scales_with_z():
    channels = groups.VoxelPosition.channels + groups.ReliefHeights.channels
    features = np.ones((2, len(channels)), np.float32)
    augment_crop_features(features, channels, 1.5, np.random.default_rng(0))
    assert (features[:, :3] == 1).all()
    assert (features[:, 3:] == 1.5).all()
