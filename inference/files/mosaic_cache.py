"""A cache on disk of each file's decoded records and border points, so that a mosaic's files are decoded once.

Threads, processes and Dask workers share it: the first job that needs a file fills its entry, under a file lock.
"""

import contextlib
import dataclasses
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock
import numpy as np

from pointseg.inference import partitioning
from pointseg.inference.buffers import Buffer, BufferWidths, find_lowest_points
from pointseg.inference.files.mosaic_layout import MosaicFile
from pointseg.inference.files.streaming import summarize_chunks
from pointseg.inference.options import ClassPolicy
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.formats.las.scan import LasScan
from pointseg.utils.formats.las.stream import LasStream

# The files of an entry. Without _COMPLETE_NAME, the others are what a killed worker left.
_RECORDS_NAME = "records"
_NEAR_NAME = "near"
_FAR_NAME = "far"
_COMPLETE_NAME = "complete"

_NEAR_DTYPE = np.dtype(
    [("xyz", "f8", 3), ("intensity", "u2"), ("labels", "i2"), ("returns", "u1", 2), ("rgb", "u1", 3)]
)
_FAR_DTYPE = np.dtype([("xyz", "f8", 3)])
_NEUTRAL_COLOR = 128
_LOCK_POLL_SECONDS = 0.005


class DecodedStream(LasStream):
    """A LAS or LAZ file whose points are read from `records_path`, where they are stored uncompressed."""

    def __init__(self, path: Path, records_path: Path) -> None:
        super().__init__(path, partitioning.CHUNK_POINTS)
        self._records_path = records_path

    def __iter__(self) -> Iterator[LasScan]:
        with self._records_path.open("rb") as file:
            for _ in range(0, max(self.count, 1), self.chunk_point_count):
                yield LasScan(
                    self.path, self.metadata, np.fromfile(file, self.metadata.record_dtype, self.chunk_point_count)
                )

    def read_scan(self) -> LasScan:
        return LasScan(self.path, self.metadata, np.fromfile(self._records_path, self.metadata.record_dtype))


@dataclasses.dataclass(frozen=True)
class MosaicCache:
    """The entries of one run, in `directory`. They hold the points within `widths` that `policy` does not exclude."""

    directory: Path
    widths: BufferWidths
    policy: ClassPolicy

    def add_files(self, files: Sequence[MosaicFile]) -> dict[MosaicFile, InputError]:
        """Ensures that each of `files` has an entry. Returns the error of each one that is unreadable."""
        errors = {}
        # The first pass skips the entries that another job is filling, and the second waits for them.
        for is_blocking in (False, True):
            for file in files:
                entry = self._get_entry(file)
                if file in errors or (entry / _COMPLETE_NAME).exists():
                    continue
                entry.mkdir(parents=True, exist_ok=True)
                lock = filelock.FileLock(entry / "lock", blocking=is_blocking, poll_interval=_LOCK_POLL_SECONDS)
                try:
                    with contextlib.suppress(filelock.Timeout), lock:
                        if not (entry / _COMPLETE_NAME).exists():
                            self._fill_entry(file, entry)
                except InputError as error:
                    errors[file] = error
                except OSError as error:
                    raise InputError(f"{self.directory.parent}: could not be written: {error.strerror}") from error
        return errors

    def remove_file(self, file: MosaicFile) -> None:
        shutil.rmtree(self._get_entry(file), ignore_errors=True)

    def open_stream(self, file: MosaicFile) -> DecodedStream:
        return DecodedStream(file.path, self._get_entry(file) / _RECORDS_NAME)

    def load_buffer(self, members: Sequence[MosaicFile], files: Sequence[MosaicFile], template: Cloud) -> Buffer:
        """Returns the points of the other `files` around `members`, in the units of the cloud `template`."""
        neighbors = [file for file in files if file not in members]
        near_box, far_box = (
            _merge_boxes([file.expand_bounds(width) for file in members])
            for width in (self.widths.near, self.widths.far)
        )
        all_bounds = np.array([file.bounds for file in (*members, *neighbors)])
        near_parts, far_parts = [np.empty(0, _NEAR_DTYPE)], [np.empty(0, _FAR_DTYPE)]
        for position, file in enumerate(neighbors, len(members)):
            # Tiles that were delivered with a buffer repeat the points in their overlap.
            earlier_bounds = all_bounds[:position]
            covered_boxes = earlier_bounds[_has_intersection(earlier_bounds, file.bounds)]
            if _has_intersection(file.bounds, near_box):
                near_parts += self._select_points(file, _NEAR_NAME, _NEAR_DTYPE, near_box, covered_boxes)
            for points in self._select_points(file, _FAR_NAME, _FAR_DTYPE, far_box, covered_boxes):
                is_near = _is_inside(near_box, points["xyz"]) & self._is_in_border(
                    file, points["xyz"], self.widths.near
                )
                far_parts.append(points.compress(~is_near))
        max_count = partitioning.MAX_BUFFER_FRACTION * partitioning.REGION_POINTS
        step = max(math.ceil(sum(map(len, near_parts)) / max_count), 1)
        near, far = (
            {name: np.concatenate([part[name][::part_step] for part in parts]) for name in parts[0].dtype.names or ()}
            for parts, part_step in ((near_parts, step), (far_parts, 1))
        )
        return Buffer(Cloud(**near, units=template.units), Cloud(far["xyz"], units=template.units))

    def _get_entry(self, file: MosaicFile) -> Path:
        return self.directory / str(file.index)

    def _fill_entry(self, file: MosaicFile, entry: Path) -> None:
        def decode_chunks() -> Iterator[LasScan]:
            with (entry / _RECORDS_NAME).open("wb") as records_file:
                for chunk in LasStream(file.path, partitioning.CHUNK_POINTS).read_chunks():
                    records_file.write(chunk.records.view(np.uint8).data)
                    yield chunk

        color_range = summarize_chunks(decode_chunks(), self.policy).color_range
        far_xyz = np.empty((0, 3))
        with (entry / _NEAR_NAME).open("wb") as near_file:
            for chunk in self.open_stream(file):
                classes = self.policy.read_classes(chunk)
                cloud, is_included = classes.attach_to(chunk.cloud(color_range)), ~classes.excluded_mask
                near_indices = np.flatnonzero(is_included & self._is_in_border(file, cloud.xyz, self.widths.near))
                near_file.write(_pack_points(cloud, near_indices).view(np.uint8).data)
                if self.widths.far > self.widths.near:
                    is_far = is_included & self._is_in_border(file, cloud.xyz, self.widths.far)
                    far_xyz = np.concatenate([far_xyz, cloud.xyz.compress(is_far, axis=0)])
                    far_xyz = far_xyz.take(find_lowest_points(far_xyz, self.widths.cell_size / file.scale), axis=0)
        (entry / _FAR_NAME).write_bytes(far_xyz.data.cast("B") if len(far_xyz) else b"")
        (entry / _COMPLETE_NAME).touch()

    def _is_in_border(self, file: MosaicFile, xyz: Array, width: float) -> Array:
        """Returns the (N,) mask of the points `xyz` of `file` that may be within `width` metres of a neighbour."""
        return ~_is_inside(file.expand_bounds(-width - file.overlap), xyz)

    def _select_points(
        self, file: MosaicFile, name: str, dtype: np.dtype[np.void], box: Array, covered_boxes: Array
    ) -> Iterator[Array]:
        """Yields the records of the entry's file `name` that are in `box` but in none of `covered_boxes`."""
        with (self._get_entry(file) / name).open("rb") as points_file:
            while len(points := np.fromfile(points_file, dtype, partitioning.CHUNK_POINTS)):
                points = points.compress(_is_inside(box, points["xyz"]))
                for covered_box in covered_boxes:
                    points = points.compress(~_is_inside(covered_box, points["xyz"]))
                yield points


def _pack_points(cloud: Cloud, point_indices: Array) -> Array:
    points = np.zeros(len(point_indices), _NEAR_DTYPE)
    if cloud.rgb is None:
        points["rgb"] = _NEUTRAL_COLOR
    for name in _NEAR_DTYPE.names or ():
        if (values := getattr(cloud, name)) is not None:
            points[name] = values.take(point_indices, axis=0)
    return points


def _is_inside(box: Array, xyz: Array) -> Array:
    """Returns the (N,) mask of the points `xyz` that are strictly inside the (2, 2) `box`."""
    x, y = xyz[:, 0], xyz[:, 1]
    mask: Array = (x > box[0, 0]) & (x < box[1, 0]) & (y > box[0, 1]) & (y < box[1, 1])
    return mask


def _has_intersection(boxes: Array, box: Array) -> Array:
    """Returns whether each of `boxes` (..., 2, 2) shares a positive area with `box`."""
    mask: Array = ((boxes[..., 0, :] < box[1]) & (boxes[..., 1, :] > box[0])).all(axis=-1)
    return mask


def _merge_boxes(boxes: Sequence[Array]) -> Array:
    return np.array([np.min(boxes, axis=0)[0], np.max(boxes, axis=0)[1]])
