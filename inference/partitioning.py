"""Partitioning a large cloud, in any point order, into buffered regions that each fit in memory."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pointseg.data_prep.features.prepared_cloud import GlobalSample
from pointseg.inference.buffers import Buffer, BufferWidths, conform_cloud, find_lowest_points
from pointseg.inference.spatial_split import SplitTree, build_split_tree
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.geometry.cloud_statistics import find_outliers
from pointseg.utils.system.spill_store import SpillStore

MAX_IN_MEMORY_POINTS = 12_000_000  # A cloud of at most this size is a single region.
CHUNK_POINTS = 1_000_000
REGION_POINTS = 4_000_000
MAX_BUFFER_FRACTION = 0.5  # Of REGION_POINTS. A larger buffer is subsampled.
_HASH_MULTIPLIER = np.uint32(2654435761)  # Knuth's multiplicative hash.


class SplitCloud(NamedTuple):
    """Consecutive points of an input: those that features read, and the withheld and noise points."""

    included: Cloud
    included_indices: Array
    excluded: Cloud
    excluded_indices: Array


@dataclasses.dataclass(frozen=True)
class BufferedCloud:
    """A region: the core points to label, followed by the buffer points that only give them context.

    Attributes:
        cloud: The core, the near buffer and the far buffer, in metres with z up and with the input's origin.
        core_count: The number of core points.
        point_indices: The index in the input of each core point, followed by that of each `excluded` point.
        global_sample: A sample of the input, for statistics that all regions share. None if `cloud` is all of it.
        far_count: The number of points in the far buffer. Features read them, but the network does not.
        excluded: The withheld and noise points that lie in the core. Only postprocessing reads them.
    """

    cloud: Cloud
    core_count: int
    point_indices: Array
    global_sample: GlobalSample | None = None
    far_count: int = 0
    excluded: Cloud | None = None

    def drop_far_buffer(self) -> BufferedCloud:
        """Returns a view of the other points."""
        point_count = len(self.cloud) - self.far_count
        arrays: dict[str, Any] = {name: values[:point_count] for name, values in self.cloud.get_arrays().items()}
        return dataclasses.replace(self, cloud=dataclasses.replace(self.cloud, **arrays), far_count=0)


class RegionPartition:
    """Regions on disk. They depend only on `global_sample`, so streamed and in-memory input give the same ones."""

    def __init__(self, global_sample: GlobalSample, widths: BufferWidths, store: SpillStore) -> None:
        """`store` must be empty."""
        sample = global_sample.sample
        xyz = sample.xyz[np.isfinite(sample.xyz).all(axis=1)]
        self.region_count = math.ceil(global_sample.count / REGION_POINTS) if len(xyz) else 1
        self._global_sample = global_sample
        self._store = store
        self._widths = widths
        self._tree = build_split_tree(xyz[~find_outliers(xyz), :2].T, range(self.region_count), _sort_by_max_variance)
        self._core_counts = np.zeros(self.region_count, int)
        self._far_counts = np.zeros(self.region_count, int)
        max_buffer_count = MAX_BUFFER_FRACTION * REGION_POINTS * len(sample) / global_sample.count  # In the sample.
        self._buffer_sampling_rates = {
            region_index: max_buffer_count / max(len(buffer_indices), max_buffer_count)
            for region_index, _, buffer_indices in self._assign_points(xyz, widths.near)
        }

    def add_points(self, chunks: Iterable[SplitCloud], buffer: Buffer | None, source_name: str) -> None:
        """Distributes a cloud to the regions.

        Args:
            chunks: All its points, in order. Their indices are relative to each chunk.
            buffer: The points of adjoining files, if any.
            source_name: The cloud's name in error messages.
        """
        start = included_start = 0
        for included, included_indices, excluded, excluded_indices in chunks:
            for region_index, core_indices, buffer_indices in self._assign_points(included.xyz, self._widths.near):
                hashes = (buffer_indices + included_start).astype(np.uint32) * _HASH_MULTIPLIER
                buffer_indices = buffer_indices[hashes < 2.0**32 * self._buffer_sampling_rates[region_index]]
                self._spill_points(
                    region_index, "core", included.select(core_indices), included_indices[core_indices] + start
                )
                self._spill_points(region_index, "near", included.select(buffer_indices))
                self._core_counts[region_index] += len(core_indices)
            for region_index, indices, _ in self._assign_points(excluded.xyz, 0) if len(excluded) else ():
                self._spill_points(
                    region_index, "excluded", excluded.select(indices), excluded_indices[indices] + start
                )
            if self._core_counts.max() > MAX_IN_MEMORY_POINTS:
                raise InputError(
                    f"{source_name}: over {MAX_IN_MEMORY_POINTS:,} of its points lie at one x and y, or have none"
                )
            start += len(included) + len(excluded)
            included_start += len(included)
        if buffer:
            for region_index, *index_arrays in self._assign_points(buffer.near.xyz, self._widths.near):
                self._spill_points(region_index, "near", buffer.near.select(np.concatenate(index_arrays)))
        if self._widths.far > self._widths.near:
            self._add_far_buffers(buffer)

    def load_region(self, region_index: int) -> BufferedCloud:
        """Reads a region from disk."""
        cloud, core_indices = self._load_points(region_index, "core", "near", "far")
        excluded, excluded_indices = self._load_points(region_index, "excluded")
        point_indices = np.concatenate([core_indices, excluded_indices])
        far_count = int(self._far_counts[region_index])
        return BufferedCloud(cloud, len(core_indices), point_indices, self._global_sample, far_count, excluded)

    def _add_far_buffers(self, buffer: Buffer | None) -> None:
        """Thins whole cores rather than chunks, whose points may be scattered over all cells."""
        for region_index in range(self.region_count):
            self._distribute_lowest_points(self._load_points(region_index, "core")[0])
        if buffer:
            self._distribute_lowest_points(buffer.near)
            for region_index, *index_arrays in self._assign_points(buffer.far.xyz, self._widths.far):
                self._spill_points(region_index, "far", buffer.far.select(np.concatenate(index_arrays)))

    def _distribute_lowest_points(self, cloud: Cloud) -> None:
        """Adds the lowest points of `cloud` to each far buffer, unless they are in that region's near buffer."""
        if not np.isfinite(cloud.xyz).all():
            cloud = cloud.select(np.flatnonzero(np.isfinite(cloud.xyz).all(axis=1)))
        cloud = cloud.select(find_lowest_points(cloud.xyz, self._widths.cell_size))
        for (region_index, _, far_indices), (_, _, near_indices) in zip(
            self._assign_points(cloud.xyz, self._widths.far),
            self._assign_points(cloud.xyz, self._widths.near),
            strict=True,
        ):
            self._spill_points(
                region_index, "far", cloud.select(np.setdiff1d(far_indices, near_indices, assume_unique=True))
            )

    def _spill_points(self, region_index: int, role: str, cloud: Cloud, point_indices: Array | None = None) -> None:
        columns = conform_cloud(cloud, self._global_sample.sample).get_arrays()
        if point_indices is not None:
            columns["point_indices"] = point_indices
        self._store.add((region_index, role), columns)
        if role == "far":
            self._far_counts[region_index] += len(cloud)

    def _load_points(self, region_index: int, *roles: str) -> tuple[Cloud, Array]:
        """Returns the points with `roles`, and the input indices of those among them that are not in a buffer."""
        columns: dict[str, Any] = self._store.read_columns(*((region_index, role) for role in roles))
        point_indices = columns.pop("point_indices")
        return Cloud(**columns), point_indices

    def _assign_points(self, xyz: Array, buffer_width: float) -> Iterator[tuple[int, Array, Array]]:
        """Yields each region's index, and the indices into `xyz` of its core and its buffer. NaN sorts last."""
        xy = np.ascontiguousarray(xyz[:, :2].T)

        def visit_node(node: SplitTree, indices: Array, is_core: Array) -> Iterator[tuple[int, Array, Array]]:
            if isinstance(node, int):
                yield node, indices[is_core], indices[~is_core]
                return
            offsets = xy[node.axis].take(indices) - node.threshold
            for child, is_near, is_inside in (
                (node.lower, offsets < buffer_width, offsets < 0),
                (node.upper, ~(offsets < -buffer_width), ~(offsets < 0)),
            ):
                yield from visit_node(child, indices[is_near], (is_core & is_inside)[is_near])

        return visit_node(self._tree, np.arange(len(xyz)), np.ones(len(xyz), bool))


def _sort_by_max_variance(points: Array, _lower_count: int) -> tuple[int, Array]:
    axis = int(points.std(axis=1).argmax())
    return axis, np.argsort(points[axis], kind="stable")
