"""A cloud in local coordinates, from which the features of any sample are computed."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pointseg.data_prep.features.base import FeatureContext, NormalEstimator, Sample
from pointseg.data_prep.features.groups import resolve_feature_groups
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.geometry.cloud_statistics import compute_inlier_box
from pointseg.utils.geometry.normals import estimate_normals
from pointseg.utils.system.buffer_pool import allocate_array
from pointseg.utils.system.chunking import POINTS_PER_CHUNK, map_chunks
from pointseg.utils.system.jit import compile_kernel

_FEATURE_ROWS_PER_CHUNK = 2**13


@dataclasses.dataclass(frozen=True)
class GlobalSample:
    """A uniform `sample` of a cloud of `count` points. It gives all regions of the cloud the same statistics."""

    sample: Cloud
    count: int


@dataclasses.dataclass(frozen=True)
class PreparedCloud:
    """The points of a cloud that have finite coordinates, relative to a local origin.

    Attributes:
        point_indices: (N,) index of each point in the input cloud.
        xyz: (N, 3) float64 coordinates in metres, relative to `origin`.
        origin: (3,) position of the local origin in the input cloud's coordinates.
        extent: (3,) maximum of `xyz`, without outliers.
        source: The same N points with their input coordinates and attributes.
        outlier_mask: (N,) marks points that are too far from the others to be in a block with them.
        global_sample: A sample of the entire cloud, if these points are only one region of it.
        group_states: The result of each feature group's precomputation, by the group's channels.
    """

    point_indices: Array
    xyz: Array
    origin: Array
    extent: Array
    source: Cloud
    outlier_mask: Array
    global_sample: GlobalSample | None = None
    group_states: Mapping[tuple[str, ...], Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_cloud(cls, cloud: Cloud, keep_origin_within: float = 0.0) -> PreparedCloud:
        """Moves the origin to the minimum corner of `cloud`, as the original PointNet does, and marks no outliers.

        Args:
            cloud: Points in metres.
            keep_origin_within: The input's origin is kept if the minimum corner is between 0 and this many metres
                on each axis. The original cuts blocks from a room file's own origin, so equal blocks require that.
        """
        point_indices, source = _select_finite_points(cloud)
        low, high = _compute_bounds(source.xyz)
        outlier_mask = np.zeros(len(source), bool)
        if ((low >= 0) & (low <= keep_origin_within)).all():
            return cls(point_indices, source.xyz, np.zeros(3), high, source, outlier_mask)
        return cls(point_indices, source.xyz - low, low, high - low, source, outlier_mask)

    @classmethod
    def from_scan(cls, cloud: Cloud, global_sample: GlobalSample | None = None) -> PreparedCloud:
        """Moves the origin to the minimum corner of the inliers, so that neither offset nor outliers affect features.

        Args:
            cloud: Points in metres.
            global_sample: If `cloud` is one region, a sample of the entire cloud. All regions then get one origin.
        """
        point_indices, source = _select_finite_points(cloud)
        reference_xyz = _select_finite_points(global_sample.sample)[1].xyz if global_sample else source.xyz
        inlier_box = compute_inlier_box(reference_xyz)
        outlier_mask, (low, high) = _measure_inliers(source.xyz, inlier_box)
        if global_sample:
            _, (low, high) = _measure_inliers(reference_xyz, inlier_box)
        xyz = np.empty((len(source), 3))
        map_chunks(_translate_and_round, len(xyz), POINTS_PER_CHUNK, source.xyz, low, xyz)
        return cls(point_indices, xyz, low, (high - low).round(6), source, outlier_mask, global_sample)

    def precompute_features(
        self,
        channels: Sequence[str],
        block_size: float,
        normals_k: int | None,
        normal_estimator: NormalEstimator = estimate_normals,
    ) -> PreparedCloud:
        """Returns a copy that can compute `channels`. Its `outlier_mask` includes the outliers that they detect.

        Args:
            channels: The model's channel names.
            block_size: The model's scale in metres.
            normals_k: Neighbours per normal, including the point itself. Only normal channels require it.
            normal_estimator: The function that estimates normals.
        """
        feature_groups = resolve_feature_groups(channels)
        context = FeatureContext(
            xyz=self.xyz,
            origin=self.origin,
            extent=self.extent,
            source=self.source,
            reference=self.global_sample.sample if self.global_sample else self.source,
            outlier_mask=self.outlier_mask,
            channels=tuple(channels),
            block_size=block_size,
            normals_k=normals_k,
            normal_estimator=normal_estimator,
        )
        for group in feature_groups:
            if (outliers := group.find_outliers(context)) is not None:
                context = dataclasses.replace(context, outlier_mask=context.outlier_mask | outliers)
        group_states = {group.channels: group.precompute_state(context) for group in feature_groups}
        return dataclasses.replace(self, outlier_mask=context.outlier_mask, group_states=group_states)

    def compute_features(self, point_indices: Array, block_size: float, channels: Sequence[str]) -> Array:
        """Computes the features of one sample.

        Args:
            point_indices: (M,) indices into `xyz`.
            block_size: The value that was passed to `precompute_features`.
            channels: Channel names that were passed to `precompute_features`.

        Returns:
            (M, len(channels)) float32 features.
        """
        feature_groups = resolve_feature_groups(channels)
        for group in feature_groups:
            if group.channels not in self.group_states:
                raise ValueError(f"precompute_features was not called with channel {group.channels[0]!r}")
        features = allocate_array((len(point_indices), len(channels)), np.float32)

        def fill_rows(start: int, stop: int) -> None:
            chunk_indices, middle_xyz = point_indices[start:stop], self.xyz[point_indices[len(point_indices) // 2]]
            sample = Sample(chunk_indices, self.xyz.take(chunk_indices, axis=0), block_size, middle_xyz)
            columns = [group.compute_values(self.group_states[group.channels], sample) for group in feature_groups]
            np.concatenate(columns, axis=1, out=features[start:stop])

        is_pointwise = all(group.is_pointwise for group in feature_groups)
        map_chunks(fill_rows, len(features), _FEATURE_ROWS_PER_CHUNK if is_pointwise else len(features) + 1)
        return features


def _select_finite_points(cloud: Cloud) -> tuple[Array, Cloud]:
    """Returns the indices of the points with finite coordinates, and those points."""
    point_indices = np.empty(len(cloud), np.intp)

    def check_chunk(start: int, stop: int) -> bool:
        point_indices[start:stop] = np.arange(start, stop)
        return bool(np.isfinite(cloud.xyz[start:stop]).all())

    if all(map_chunks(check_chunk, len(cloud), POINTS_PER_CHUNK)):
        return point_indices, cloud
    x, y, z = cloud.xyz.T  # NumPy is many times slower when it reduces along the short axis.
    point_indices = np.flatnonzero(np.isfinite(x) & np.isfinite(y) & np.isfinite(z))
    return point_indices, cloud.select(point_indices)


def _measure_inliers(xyz: Array, inlier_box: Array) -> tuple[Array, Array]:
    """Returns the (N,) mask of `xyz` outside the (2, 3) `inlier_box`, and the `_compute_bounds` of the other points."""
    outlier_mask = np.empty(len(xyz), bool)
    bounds = np.array(map_chunks(_mark_outliers, len(xyz), POINTS_PER_CHUNK, xyz, inlier_box, outlier_mask))
    if outlier_mask.all():
        return outlier_mask, np.zeros((2, 3))
    return outlier_mask, np.array([bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)])


@compile_kernel
def _mark_outliers(start: int, stop: int, xyz: Array, box: Array, outlier_mask: Array) -> tuple[Any, Any]:
    """Writes `outlier_mask`, and returns the minimum and maximum corners of the inliers."""
    min_x = min_y = min_z = np.inf
    max_x = max_y = max_z = -np.inf
    for i in range(np.uint64(start), np.uint64(stop)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        is_inlier = box[0, 0] <= x <= box[1, 0] and box[0, 1] <= y <= box[1, 1] and box[0, 2] <= z <= box[1, 2]
        outlier_mask[i] = not is_inlier
        if is_inlier:
            min_x, min_y, min_z = min(min_x, x), min(min_y, y), min(min_z, z)
            max_x, max_y, max_z = max(max_x, x), max(max_y, y), max(max_z, z)
    return (min_x, min_y, min_z), (max_x, max_y, max_z)


@compile_kernel
def _translate_and_round(start: int, stop: int, xyz: Array, origin: Array, out: Array) -> None:
    """Micrometres remove the rounding error of a distant origin, which would move points across block borders."""
    for i in range(np.uint64(start), np.uint64(stop)):
        for axis in range(3):
            out[i, axis] = np.rint((xyz[i, axis] - origin[axis]) * 1e6) / 1e6


def _compute_bounds(xyz: Array) -> Array:
    """Returns the (2, 3) minimum and maximum corners of `xyz`, or zeros if it is empty."""
    return np.array([(axis.min(), axis.max()) for axis in xyz.T]).T if len(xyz) else np.zeros((2, 3))
