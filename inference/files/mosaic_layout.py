"""Finding the files that adjoin from their headers, and grouping them into jobs."""

import collections
import dataclasses
import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.inference.buffers import BufferWidths
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import is_las
from pointseg.utils.units import convert_to_metres

# Metres.
_MIN_PROJECTED_COORDINATE = 10_000  # A file without a CRS whose x and y are smaller is in local coordinates.
_MAX_GAP = 10  # Between the bounds of adjoining files.
_MAX_GROUP_OVERLAP = 1  # Files that overlap by more share points, so they are not labelled as one cloud.

_MAX_OVERLAP_FRACTION = 0.25  # Of the smaller file's area. Files that overlap by more are surveys of the same area.
_MAX_GROUP_POINTS = 1_500_000
_MAX_GROUP_SIZE = 256

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class MosaicFile:
    """A georeferenced file.

    Attributes:
        index: Its position among the inputs.
        path: The file.
        status: Its size and modification time when its header was read.
        point_count: The number of its points.
        bounds: (2, 2) the minimum and the maximum x and y, in the file's units.
        scale: (2,) metres per unit of x and y.
        overlap: The greatest depth, in metres, to which its bounds overlap those of an adjoining file.
    """

    index: int
    path: Path
    status: os.stat_result
    point_count: int
    bounds: Array
    scale: Array
    overlap: float = 0.0

    def expand_bounds(self, distance: float) -> Array:
        """Returns (2, 2) `bounds` grown by `distance` metres on each side; a negative one shrinks them."""
        bounds: Array = self.bounds + np.outer((-distance, distance), 1 / self.scale)
        return bounds


class FileGroup(NamedTuple):
    """Adjoining `members` that are labelled as one cloud, so that small files share a buffer, and their `neighbors`."""

    members: tuple[MosaicFile, ...]
    neighbors: tuple[MosaicFile, ...]


class MosaicLayout:
    """The spatial relations of the inputs.

    Attributes:
        groups: The files that have neighbours. Consecutive groups are near each other.
    """

    NO_NEIGHBORS = "none"  # The fingerprint of a file that is labelled alone.

    def __init__(self, paths: dict[int, Path], read_options: ReadOptions, widths: BufferWidths) -> None:
        """Reads the headers of `paths`, given by index. A file that is unreadable has no neighbours."""
        self.groups: list[FileGroup] = []
        self._neighbors: dict[int, list[MosaicFile]] = {}
        if widths.far and read_options.up_axis != "y":
            for files in _read_headers_by_crs(paths, read_options.units):
                self._add_files(files, widths.far)

    def compute_fingerprint(self, index: int) -> str:
        """Returns a digest of the neighbours of the input at `index`: their names, sizes and modification times."""
        if not self._neighbors.get(index):
            return self.NO_NEIGHBORS
        statuses = [(file.path.name, file.status) for file in self._neighbors[index]]
        identities = sorted((os.fsencode(name), status.st_size, status.st_mtime_ns) for name, status in statuses)
        return hashlib.sha256(b"".join(b"%b/%d/%d/" % identity for identity in identities)).hexdigest()[:16]

    def _add_files(self, files: list[MosaicFile], width: float) -> None:
        """Adds `files`, which share a CRS. The neighbours of a file are those of its mosaic within `width` metres."""
        links = _find_links(files, width)
        for component in _find_components([[link.other for link in row if link.gap <= _MAX_GAP] for row in links]):
            members = {}
            for position in sorted(component):
                gaps = (link.gap for link in links[position] if link.other in component)
                members[position] = dataclasses.replace(files[position], overlap=max(0.0, -min(gaps)))
            for position, file in members.items():
                others = (link.other for link in links[position] if link.gap <= width)
                self._neighbors[file.index] = [members[other] for other in others if other in members]
            for group in _split_into_groups(list(members.values())):
                neighbors = {neighbor for file in group for neighbor in self._neighbors[file.index]} - set(group)
                self.groups.append(FileGroup(_sort_by_index(group), _sort_by_index(list(neighbors))))


class _Link(NamedTuple):
    other: int  # A position in the list of files.
    gap: float  # Metres between the bounds; negative if they overlap.


def _read_headers_by_crs(paths: dict[int, Path], units: str | None) -> list[list[MosaicFile]]:
    """Returns the georeferenced LAS and LAZ files among `paths`, in one list for each CRS."""
    las_paths = {index: path for index, path in paths.items() if is_las(path)}
    if len(las_paths) < 2:
        return []
    from pointseg.utils.formats.las.stream import LasStream

    frames: list[object] = []  # Not a dictionary, since equal CRSs can have different hashes.
    files_by_frame = collections.defaultdict(list)
    for index, path in las_paths.items():
        try:
            metadata = LasStream(path, 1).metadata
            crs, file_units = metadata.crs_and_units
            bounds = np.array(metadata.header.fields["bounds"][:2, ::-1].T)
            if not (metadata.point_count and np.isfinite(bounds).all() and (bounds[1] > bounds[0]).all()):
                continue
            corners = Cloud(
                np.array([(*bounds[0], 0), (bounds[1, 0], bounds[0, 1], 0), (*bounds[1], 0)]), units=file_units
            )
            corners = convert_to_metres(corners, str(path), units)
        except InputError:
            continue  # The file's own job reports the error.
        is_georeferenced = crs is not None and (crs.is_projected or crs.is_geographic)
        if is_georeferenced or np.abs(corners.xyz).max(axis=1).min() >= _MIN_PROJECTED_COORDINATE:
            if (frame := (file_units, crs)) not in frames:
                frames.append(frame)
            scale = np.linalg.norm(np.diff(corners.xyz, axis=0), axis=1) / (bounds[1] - bounds[0])
            file = MosaicFile(index, path, path.stat(), metadata.point_count, bounds, scale)
            files_by_frame[frames.index(frame)].append(file)
    return list(files_by_frame.values())


def _find_links(files: Sequence[MosaicFile], width: float) -> list[list[_Link]]:
    """Returns, for each of `files`, the nearby ones that belong to the same survey as far as the bounds tell."""
    low, high = np.ascontiguousarray(np.array([file.bounds for file in files]).transpose(1, 2, 0))
    scales = np.array([file.scale for file in files]).T
    areas = (high - low).prod(axis=0)
    candidates: list[list[_Link]] = []
    duplicates: list[set[int]] = []  # For each file, those that cover the same area.
    for position, file in enumerate(files):
        overlaps = np.minimum(high, high[:, [position]]) - np.maximum(low, low[:, [position]])
        gaps = (-overlaps * np.minimum(scales, file.scale[:, None])).max(axis=0)
        is_duplicate = overlaps.clip(0).prod(axis=0) > _MAX_OVERLAP_FRACTION * np.minimum(areas, areas[position])
        others = np.flatnonzero((gaps <= max(width, _MAX_GAP)) & ~is_duplicate).tolist()
        candidates.append([_Link(other, float(gaps[other])) for other in others])
        duplicates.append(set(np.flatnonzero(is_duplicate).tolist()) - {position})

    def is_unambiguous(position: int, other: int) -> bool:
        """A duplicate of only one of two files competes with it, unless the directories tell the surveys apart."""
        rivals = duplicates[position] ^ duplicates[other]
        directory = files[position].path.parent
        if not rivals or files[other].path.parent != directory:
            return not rivals
        return all(files[rival].path.parent != directory for rival in rivals)

    links = [[link for link in row if is_unambiguous(position, link.other)] for position, row in enumerate(candidates)]
    for position, file in enumerate(files):
        if not links[position] and duplicates[position] and any(link.gap <= _MAX_GAP for link in candidates[position]):
            message = "%s: covers the same area as %s, so adjoining files are not used as its context"
            _logger.warning(message, file.path, files[min(duplicates[position])].path)
    return links


def _find_components(adjacency: list[list[int]]) -> Iterator[set[int]]:
    """Yields the connected components of a graph that have more than one vertex."""
    visited: set[int] = set()
    for start, adjacent in enumerate(adjacency):
        if adjacent and start not in visited:
            component, stack = {start}, [start]
            while stack:
                discovered = set(adjacency[stack.pop()]) - component
                component |= discovered
                stack += discovered
            visited |= component
            yield component


def _split_into_groups(files: list[MosaicFile]) -> Iterator[list[MosaicFile]]:
    """Bisects `files` at the grid line nearest to their middle, until each part is one file or small enough."""
    is_small = len(files) <= _MAX_GROUP_SIZE and sum(file.point_count for file in files) <= _MAX_GROUP_POINTS
    if len(files) == 1 or (is_small and all(file.overlap <= _MAX_GROUP_OVERLAP for file in files)):
        yield files
        return
    centers = np.array([file.bounds.mean(axis=0) for file in files]) * files[0].scale
    coordinates = centers[:, np.ptp(centers, axis=0).argmax()]
    order = np.argsort(coordinates, kind="stable")
    lower_counts = np.arange(1, len(files))
    lower_count = int((np.diff(coordinates[order]) * lower_counts * lower_counts[::-1]).argmax()) + 1
    for part in (order[:lower_count], order[lower_count:]):
        yield from _split_into_groups([files[position] for position in part])


def _sort_by_index(files: list[MosaicFile]) -> tuple[MosaicFile, ...]:
    return tuple(sorted(files, key=lambda file: file.index))
