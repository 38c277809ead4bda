"""The feature groups. To add one, define its class and append an instance to FEATURE_GROUPS."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pointseg.data_prep.features.base import AttributeGroup, FeatureContext, FeatureGroup, Sample
from pointseg.data_prep.features.level_heights import LevelHeights
from pointseg.data_prep.features.room_context import RoomContext
from pointseg.data_prep.features.terrain_context import TerrainContext, TerrainLevels
from pointseg.data_prep.features.wall_context import WallContext
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.geometry.normals import orient_normals
from pointseg.utils.geometry.terrain.cell_table import CellTable
from pointseg.utils.geometry.terrain.ground_level import (
    compute_local_minimum,
    estimate_ground_level,
    find_height_outliers,
)
from pointseg.utils.geometry.terrain.relief import NUM_LEVELS, measure_relief
from pointseg.utils.system.chunking import POINTS_PER_CHUNK, map_chunks


class BlockPosition(FeatureGroup[None]):
    """The original PointNet's position in metres: x and y from the block's centre, z from the cloud's origin."""

    channels = ("block_x", "block_y", "z")

    def precompute_state(self, context: FeatureContext) -> None:
        return None

    def compute_values(self, state: None, sample: Sample) -> Array:
        return _center_in_block(sample)

    def rotate_values(self, values: Array, rotation: Array) -> None:
        _rotate_xy(values, rotation)


class RoomPosition(FeatureGroup[Array]):
    """The original PointNet's position as a fraction of the room's extent."""

    channels = ("room_x", "room_y", "room_z")

    def precompute_state(self, context: FeatureContext) -> Array:
        return np.where(context.extent > 0, context.extent, 1)

    def compute_values(self, state: Array, sample: Sample) -> Array:
        return np.asarray(sample.xyz / state)


class LocalPosition(FeatureGroup[Array]):
    """Position in units of the block size, independent of the cloud's extent and elevation.

    `local_z` is measured from the block's own ground, and `wide_z` from the lowest ground of 3 x 3 blocks.
    """

    channels = ("local_x", "local_y", "local_z", "wide_z")
    _MAX_VALUE = 8  # Higher noise would dominate the network's maximum over the block.

    def find_outliers(self, context: FeatureContext) -> Array:
        return find_height_outliers(context.xyz, context.block_size)

    def precompute_state(self, context: FeatureContext) -> Array:
        inliers = context.inliers
        ground_z = context.xyz[:, 2].copy()
        ground_z[inliers] = estimate_ground_level(context.xyz[inliers], context.block_size)
        return ground_z

    def compute_values(self, state: Array, sample: Sample) -> Array:
        z = sample.xyz[:, 2]
        rank = len(z) // 100  # The first percentile lies above any low noise.
        block_ground_z = np.partition(z, rank)[rank]
        local_xyz = _center_in_block(sample) - (0, 0, block_ground_z)
        values = np.column_stack([local_xyz, z - state.take(sample.point_indices)])
        return np.asarray(np.clip(values / sample.block_size, -1, self._MAX_VALUE))

    def rotate_values(self, values: Array, rotation: Array) -> None:
        _rotate_xy(values, rotation)


class LocalHeights(FeatureGroup[Array]):
    """Height above the lowest point within three radii. The logarithmic scale resolves both kerbs and roofs."""

    channels = ("height_near", "height_middle", "height_far")
    # In units of the block size.
    _CELL_SIZES = (1 / 32, 1 / 12, 1 / 4)
    _HEIGHT_UNIT = 1 / 64

    def precompute_state(self, context: FeatureContext) -> Array:
        inliers, block_size = context.inliers, context.block_size
        xyz = context.xyz[inliers]
        heights = [xyz[:, 2] - compute_local_minimum(xyz, size * block_size) for size in self._CELL_SIZES]
        values = np.zeros((len(context.xyz), len(self.channels)), np.float32)
        values[inliers] = np.log1p(np.column_stack(heights) / (self._HEIGHT_UNIT * block_size)) / 3
        return values

    def compute_values(self, state: Array, sample: Sample) -> Array:
        return state.take(sample.point_indices, axis=0)


class Normals(FeatureGroup[Array]):
    """The unit surface normal, estimated from neighbours in the entire cloud."""

    channels = ("normal_x", "normal_y", "normal_z")

    def precompute_state(self, context: FeatureContext) -> Array:
        if not context.normals_k:
            raise ValueError(f"normal channels need a positive normals_k; received {context.normals_k}")
        return context.normal_estimator(context.xyz, context.normals_k)

    def compute_values(self, state: Array, sample: Sample) -> Array:
        return state.take(sample.point_indices, axis=0)

    def rotate_values(self, values: Array, rotation: Array) -> None:
        _rotate_xy(values, rotation)
        values[:] = orient_normals(values.copy())


class VoxelPosition(FeatureGroup[None]):
    """Position in voxels, relative to the sample's middle point. The crop sampler transforms it itself."""

    channels = ("voxel_x", "voxel_y", "voxel_z")
    is_pointwise = True
    _MAX_OFFSET = 1e7  # Only noise is farther away, and its squared distance must fit float32.

    def precompute_state(self, context: FeatureContext) -> None:
        return None

    def compute_values(self, state: None, sample: Sample) -> Array:
        offsets = (sample.xyz - sample.middle_xyz) * sample.voxels_per_meter
        return np.asarray(offsets.clip(-self._MAX_OFFSET, self._MAX_OFFSET))


class ReliefHeights(LevelHeights):
    """Height in voxels above each level of the cloud's relief raster."""

    channels = tuple(f"relief_{level}" for level in range(NUM_LEVELS))
    _CELL_SIZE = 1 / 5  # In units of the block size.

    def precompute_state(self, context: FeatureContext) -> CellTable:
        return measure_relief(context.xyz, self._CELL_SIZE * context.block_size)


class AttributeFlags(FeatureGroup[Array]):
    """1 for each attribute that the cloud has and the model reads; otherwise 0."""

    channels = ("has_colour", "has_intensity", "has_returns")
    is_pointwise = True

    def precompute_state(self, context: FeatureContext) -> Array:
        groups = get_attribute_groups(context.channels)
        set_flags = {group.flag_channel for group in groups if group.is_available(context.reference)}
        return np.array([channel in set_flags for channel in self.channels], np.float32)

    def compute_values(self, state: Array, sample: Sample) -> Array:
        return np.broadcast_to(state, (len(sample.point_indices), len(self.channels)))


class Color(AttributeGroup):
    """RGB in [0, 1]."""

    channels = ("red", "green", "blue")
    attribute_name = "colour"
    fill_values = (0.5, 0.5, 0.5)
    flag_channel = "has_colour"
    dropout_rate = 0.2
    jitter_stddev = 0.15

    def is_available(self, cloud: Cloud) -> bool:
        return cloud.rgb is not None

    def precompute_state(self, context: FeatureContext) -> Array | None:
        return context.source.rgb

    def encode_values(self, values: Array) -> Array:
        return values / 255


class Intensity(AttributeGroup):
    """Intensity with the file's 1st and 99th percentiles mapped to 0 and 1, since each scanner has its own scale."""

    channels = ("intensity",)
    attribute_name = "intensity"
    fill_values = (0.5,)
    flag_channel = "has_intensity"
    dropout_rate = 0.3
    jitter_stddev = 0.4

    def is_available(self, cloud: Cloud) -> bool:
        intensity = cloud.intensity
        # A tile merged from flights with and without intensity is mostly 0, which would be read as dark surfaces.
        if intensity is None or np.count_nonzero(intensity) <= len(intensity) / 4:
            return False
        return bool(np.fmin.reduce(intensity) < np.fmax.reduce(intensity))

    def precompute_state(self, context: FeatureContext) -> Array | None:
        intensity = context.source.intensity
        if intensity is None or not self.is_available(context.reference):
            return None
        low, high = _compute_percentiles(np.asarray(context.reference.intensity), (1, 99))
        normalized = np.empty(len(intensity), np.float32)

        def normalize_chunk(start: int, stop: int) -> None:
            values = np.clip((intensity[start:stop].astype(np.float32) - low) / (high - low or 1), 0, 1)
            normalized[start:stop] = values
            np.copyto(normalized[start:stop], self.fill_values[0], where=np.isnan(values))

        map_chunks(normalize_chunk, len(intensity), POINTS_PER_CHUNK)
        return normalized

    def encode_values(self, values: Array) -> Array:
        return values[:, None]


class Returns(AttributeGroup):
    """The return number divided by the pulse's number of returns, and whether the pulse has several."""

    channels = ("return_position", "is_multiple_return")
    attribute_name = "returns"
    fill_values = (1.0, 0.0)
    flag_channel = "has_returns"
    dropout_rate = 0.15

    def is_available(self, cloud: Cloud) -> bool:
        return cloud.returns is not None and bool(cloud.returns[:, 1].any())

    def precompute_state(self, context: FeatureContext) -> Array | None:
        return context.source.returns

    def encode_values(self, values: Array) -> Array:
        return_number, return_count = np.fmax(values, 1).T
        return np.column_stack([np.minimum(return_number / return_count, 1), return_count > 1])


class ReturnNumber(AttributeGroup):
    """The pulse's earlier returns, up to 3, scaled to [0, 1]. For files without a number of returns, such as US3D."""

    channels = ("earlier_returns",)
    attribute_name = "return numbers"
    fill_values = (0.0,)
    flag_channel = "has_returns"
    dropout_rate = 0.15

    def is_available(self, cloud: Cloud) -> bool:
        return cloud.returns is not None

    def precompute_state(self, context: FeatureContext) -> Array | None:
        return context.source.returns

    def encode_values(self, values: Array) -> Array:
        return np.asarray(np.minimum(np.fmax(values[:, :1], 1) - 1, 3) / 3)


# The order of the attribute groups is also the order of their channels in a new model and of their random draws.
FEATURE_GROUPS: tuple[FeatureGroup[Any], ...] = (
    BlockPosition(),
    RoomPosition(),
    LocalPosition(),
    LocalHeights(),
    Normals(),
    VoxelPosition(),
    ReliefHeights(),
    TerrainContext(),
    TerrainLevels(),
    RoomContext(),
    WallContext(),
    AttributeFlags(),
    Color(),
    Intensity(),
    Returns(),
    ReturnNumber(),
)
ATTRIBUTE_GROUPS = tuple(group for group in FEATURE_GROUPS if isinstance(group, AttributeGroup))
_GROUPS_BY_FIRST_CHANNEL = {group.channels[0]: group for group in FEATURE_GROUPS}

BASE_CHANNELS = BlockPosition.channels + Color.channels + RoomPosition.channels  # The original PointNet's nine.


def get_s3dis_channels(with_normals: bool) -> tuple[str, ...]:
    """Returns the original PointNet's channels, followed by the normal's if `with_normals`."""
    return BASE_CHANNELS + (Normals.channels if with_normals else ())


def resolve_feature_groups(channels: Sequence[str]) -> list[FeatureGroup[Any]]:
    """Returns the groups whose concatenation is `channels`. Raises ValueError if there is no such sequence."""
    groups = [_GROUPS_BY_FIRST_CHANNEL[name] for name in channels if name in _GROUPS_BY_FIRST_CHANNEL]
    if not groups or [name for group in groups for name in group.channels] != list(channels):
        raise ValueError(f"unknown channels {' '.join(channels)}")
    return groups


def get_attribute_groups(channels: Sequence[str]) -> list[AttributeGroup]:
    """Returns the attribute groups in `channels`, in the order of FEATURE_GROUPS."""
    return [group for group in ATTRIBUTE_GROUPS if group.channels[0] in channels]


def get_required_attributes(channels: Sequence[str]) -> list[str]:
    """Returns the names of the optional attributes that `channels` read."""
    return [group.attribute_name for group in get_attribute_groups(channels)]


def get_available_attributes(cloud: Cloud) -> list[str]:
    """Returns the names of the optional attributes that `cloud` has."""
    return [group.attribute_name for group in ATTRIBUTE_GROUPS if group.is_available(cloud)]


def _compute_percentiles(values: Array, percents: tuple[int, ...]) -> Sequence[Any]:
    """Returns `np.percentile` of the finite `values` as float32, or zeros if there are none."""
    if values.dtype != np.uint16:
        finite = values[np.isfinite(values)].astype(np.float32)
        return list(np.percentile(finite, percents)) if len(finite) else [0] * len(percents)

    def count_values(start: int, stop: int) -> Array:
        return np.bincount(values[start:stop], minlength=2**16)

    cumulative_counts = np.cumsum(sum(map_chunks(count_values, len(values), 8 * POINTS_PER_CHUNK)))
    percentiles = []
    for percent in percents:
        rank, fraction = divmod((len(values) - 1) * (percent / 100), 1)
        neighbors = np.searchsorted(cumulative_counts, [rank, min(rank + 1, len(values) - 1)], side="right")
        percentiles.append(np.quantile(neighbors.astype(np.float32), [fraction])[0])
    return percentiles


def _center_in_block(sample: Sample) -> Array:
    """Centres x and y. As in the original PointNet, the centre is half a block from the sample's own minimum."""
    xyz, half_size = sample.xyz, sample.block_size / 2
    return np.asarray(xyz - (xyz[:, 0].min() + half_size, xyz[:, 1].min() + half_size, 0))


def _rotate_xy(values: Array, rotation: Array) -> None:
    values[:, :2] = values[:, :2] @ rotation
