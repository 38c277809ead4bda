"""Random geometric and radiometric transformations of training blocks and crops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pointseg.data_prep.features.base import FeatureGroup
from pointseg.data_prep.features.groups import get_attribute_groups, resolve_feature_groups
from pointseg.utils.cloud import Array

_MAX_POINT_DROPOUT_RATE = 0.875
_CROP_SUBSAMPLING_PROBABILITY = 0.4
_MAX_LOG_SCALE = 0.15  # Common to all axes.
_MAX_AXIS_LOG_SCALE = 0.05  # Added for each axis.


def build_rotation_matrix(angle: float, mirror: int = 1) -> Array:
    """Returns the (3, 3) matrix that rotates row vectors by `angle` radians about z. `mirror=-1` first negates y."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, sin, 0], [-mirror * sin, mirror * cos, 0], [0, 0, 1]])


def rotate_blocks(features: Array, channels: Sequence[str], generator: np.random.Generator) -> None:
    """Rotates each block of `features` (B, N, len(channels)) about z and mirrors half of them, in place."""
    groups = resolve_feature_groups(channels)
    for block in features:
        rotation = _draw_rotation(generator)[:2, :2].astype(np.float32)
        for group in groups:
            group.rotate_values(_get_group_columns(block, channels, group), rotation)


def apply_point_dropout(features: Array, labels: Array, generator: np.random.Generator) -> None:
    """Applies PointNet++'s random input dropout in place to `features` (B, N, C) and `labels` (B, N).

    Dropped points become duplicates of the remaining ones, like the padding of a sparse block.
    """
    for block_features, block_labels in zip(features, labels, strict=True):
        point_indices = generator.permutation(len(block_features))
        dropped_count = int(generator.uniform(0, _MAX_POINT_DROPOUT_RATE) * len(block_features))
        dropped, kept = np.split(point_indices, [dropped_count])
        replacements = np.resize(kept, dropped_count)
        block_features[dropped] = block_features[replacements]
        block_labels[dropped] = block_labels[replacements]


def draw_affine_transform(generator: np.random.Generator) -> Array:
    """Returns a (3, 3) matrix for row vectors: a rotation about z, an optional reflection and a scale per axis."""
    log_scale = generator.uniform(-_MAX_LOG_SCALE, _MAX_LOG_SCALE)
    scales = np.exp(log_scale + generator.uniform(-_MAX_AXIS_LOG_SCALE, _MAX_AXIS_LOG_SCALE, 3))
    return np.asarray(_draw_rotation(generator) * scales)


def draw_keep_fraction(generator: np.random.Generator) -> float:
    """Returns the fraction of its points that a crop keeps, to simulate a sparser scan."""
    if generator.random() < _CROP_SUBSAMPLING_PROBABILITY:
        return float((1 - _MAX_POINT_DROPOUT_RATE) ** generator.random())
    return 1.0


def augment_crop_features(
    features: Array, channels: Sequence[str], z_scale: float, generator: np.random.Generator
) -> None:
    """Rescales a crop's heights, then jitters and drops its attributes to simulate other scanners, in place.

    Args:
        features: (N, C) features whose first columns are `channels`.
        channels: Channel names, including the flag channel of each attribute.
        z_scale: The factor by which the crop's z coordinates were multiplied.
        generator: The source of randomness.
    """
    for group in resolve_feature_groups(channels):
        group.scale_height(_get_group_columns(features, channels, group), z_scale)
    attribute_groups = get_attribute_groups(channels)
    for group in attribute_groups:
        if features[0, channels.index(group.flag_channel)]:
            group.jitter_values(_get_group_columns(features, channels, group), generator)
    for group in attribute_groups:
        if generator.random() < group.dropout_rate:
            _get_group_columns(features, channels, group)[:] = group.fill_values
            features[:, channels.index(group.flag_channel)] = 0


def _get_group_columns(features: Array, channels: Sequence[str], group: FeatureGroup[Any]) -> Array:
    """Returns a view of the columns of `group` in `features` (N, C)."""
    start = channels.index(group.channels[0])
    return features[:, start : start + len(group.channels)]


def _draw_rotation(generator: np.random.Generator) -> Array:
    return build_rotation_matrix(generator.uniform(0, 2 * np.pi), int(generator.choice([-1, 1])))
