"""The points of a survey in a temporary file, indexed by position, so that any window can be read in bounded memory.

Points are grouped in square buckets. The index holds, for each bucket, a 64-bit occupancy mask of its 8 x 8 cells.
"""

import enum
import functools
import math
import threading
from collections.abc import Iterator
from typing import IO

import numpy as np

from pointseg.products.raster import Bounds, Grid
from pointseg.utils.cloud import Array
from pointseg.utils.system.jit import compile_kernel

OCCUPANCY_CELL_SIZE = 4.0  # Metres.
BUCKET_SIZE = 8 * OCCUPANCY_CELL_SIZE
MAX_COORDINATE = 1e10  # Metres. It keeps bucket keys within int64.
_KEY_ROW_FACTOR = 2**32
_BATCH_POINT_COUNT = 500_000
# Coordinates are rounded to this precision, so that the offsets of a LAS file do not affect the result.
_STEPS_PER_METRE = 10_000.0


class Category(enum.IntEnum):
    """What the products use a point for. `EXCLUDED` points are discarded."""

    TERRAIN = 0
    BUILDING = 1
    VEGETATION = 2
    UNCLASSIFIED = 3
    STRUCTURE = 4
    EXCLUDED = 5


_CATEGORY_COUNT = len(Category) - 1
_EXCLUDED = int(Category.EXCLUDED)
_POINT_DTYPE = np.dtype([("x", "f8"), ("y", "f8"), ("z", "f4")])
# The points of one bucket from one call of `add_points`. They are stored in the order of their categories.
_SEGMENT_DTYPE = np.dtype(
    [("key", "i8"), ("start", "i8"), ("counts", "i4", _CATEGORY_COUNT), ("masks", "<i8", _CATEGORY_COUNT)]
)
ALL_CATEGORIES: list[Category] = [category for category in Category if category != Category.EXCLUDED]


class PointStore:
    """Points in metres. All methods are thread-safe, and all points must be added before the first query.

    Attributes:
        bounds: The extent of the points.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.bounds = Bounds(math.inf, math.inf, -math.inf, -math.inf)
        self._file = file
        self._lock = threading.Lock()
        self._stored_count = 0
        self._added_segments = [np.zeros(0, _SEGMENT_DTYPE)]

    def add_points(self, x: Array, y: Array, z: Array, categories: Array) -> None:
        """Adds N points: (N,) float64 coordinates below `MAX_COORDINATE` in magnitude, and (N,) uint8 categories."""
        if not len(x):
            return
        run_keys, run_ends, bounds = _find_bucket_runs(x, y, categories)
        keys, run_segments = np.unique(run_keys, return_inverse=True)
        segments = np.zeros(len(keys), _SEGMENT_DTYPE)
        segments["key"] = keys
        counts, segments["masks"] = _count_points(x, y, categories, run_ends, run_segments, len(keys))
        segments["counts"] = counts
        starts = counts.cumsum().reshape(counts.shape) - counts
        segments["start"] = starts[:, 0]
        points = np.empty(counts.sum(), _POINT_DTYPE)
        _scatter_points(x, y, z, categories, run_ends, run_segments, starts, points)
        with self._lock:
            segments["start"] += self._stored_count
            self._file.write(points.data)
            self._stored_count += len(points)
            self._added_segments.append(segments)
            self.bounds = Bounds(*np.minimum(self.bounds, bounds)[:2], *np.maximum(self.bounds, bounds)[2:])

    def count_points(self, categories: list[Category]) -> int:
        return int(self._segments["counts"].sum(axis=0)[categories].sum())

    def compute_density(self, categories: list[Category]) -> float:
        """Returns the points of `categories`, which must have some, per square metre of the cells that they occupy."""
        masks = np.bitwise_or.reduce(self._segments["masks"][:, categories], axis=1)
        bucket_masks = np.bitwise_or.reduceat(masks, np.unique(self._keys, return_index=True)[1])
        cell_count = int(np.bitwise_count(bucket_masks.view(np.uint64)).sum())
        return self.count_points(categories) / (cell_count * OCCUPANCY_CELL_SIZE**2)

    def find_blocks(self, grid: Grid, size: int, categories: list[Category], buffer: float) -> list[tuple[int, int]]:
        """Returns the (row, column) of the blocks of `grid` that may lie within `buffer` metres of `categories`.

        The blocks are those of `Grid.get_block` with `size`, in Morton order.
        """
        bucket_positions = _decode_keys(np.unique(self._keys[self._segments["masks"][:, categories].any(axis=1)]))
        offsets = bucket_positions * BUCKET_SIZE - np.array([grid.first_row, grid.first_column]) * grid.cell_size
        limits = (np.array(grid.shape) - 1) // size
        first = np.clip((offsets - buffer) // (size * grid.cell_size), 0, limits)
        last = np.clip((offsets + BUCKET_SIZE + buffer) // (size * grid.cell_size), 0, limits)
        blocks = {
            (row, column)
            for first_row, first_column, last_row, last_column in set(
                map(tuple, np.c_[first, last].astype(int).tolist())
            )
            for row in range(first_row, last_row + 1)
            for column in range(first_column, last_column + 1)
        }
        return sorted(blocks, key=lambda block: 2 * int(f"{block[0]:b}", 4) + int(f"{block[1]:b}", 4))

    def get_occupancy(self, bounds: Bounds, categories: list[Category]) -> tuple[Grid, Array]:
        """Returns a grid of whole buckets that covers `bounds`, and the mask of its cells that hold `categories`."""
        buckets = Grid.from_bounds(bounds, BUCKET_SIZE)
        segments, rows, columns = self._find_segments(buckets)
        masks = np.zeros(buckets.shape, "<i8")
        np.bitwise_or.at(masks, (rows, columns), np.bitwise_or.reduce(segments["masks"][:, categories], axis=1))
        bits = np.unpackbits(masks.view(np.uint8), bitorder="little").reshape(*buckets.shape, 8, 8)
        grid = Grid.from_bounds(buckets.bounds, OCCUPANCY_CELL_SIZE)
        return grid, bits.transpose(0, 2, 1, 3).reshape(grid.shape).astype(bool)

    def read_points(self, bounds: Bounds, category: Category, cell_mask: Array | None = None) -> Iterator[Array]:
        """Yields the points of `category` in the buckets that cover `bounds`, in batches with the fields x, y and z.

        Args:
            bounds: The window, in metres.
            category: The points to read.
            cell_mask: A mask on the grid of `get_occupancy`. Buckets without a true cell are skipped.
        """
        buckets = Grid.from_bounds(bounds, BUCKET_SIZE)
        segments, rows, columns = self._find_segments(buckets)
        if cell_mask is not None:
            segments = segments[cell_mask.reshape(buckets.height, 8, buckets.width, 8).any(axis=(1, 3))[rows, columns]]
        segments = segments[segments["counts"][:, category] > 0]
        starts = segments["start"] + segments["counts"][:, :category].sum(axis=1)
        counts = segments["counts"][:, category]
        batch_indices = counts.cumsum() // _BATCH_POINT_COUNT
        for batch_index in np.unique(batch_indices):
            in_batch = batch_indices == batch_index
            points = np.empty(counts[in_batch].sum(), _POINT_DTYPE)
            end = 0
            with self._lock:
                for start, count in zip(starts[in_batch].tolist(), counts[in_batch].tolist(), strict=True):
                    self._file.seek(start * _POINT_DTYPE.itemsize)
                    self._file.readinto(points[end : end + count].view(np.uint8))  # type: ignore[attr-defined]
                    end += count
            yield points

    def rasterize_top(self, grid: Grid, category: Category) -> Array:
        """Returns the (height, width) float32 highest z of `category` in each cell of `grid`, or minus infinity."""
        top = np.full(grid.height * grid.width + 1, -np.inf, np.float32)  # The last element takes outside points.
        for points in self.read_points(grid.bounds, category):
            np.maximum.at(top, grid.compute_cell_indices(points["x"], points["y"]), points["z"])
        return top[:-1].reshape(grid.shape)

    @functools.cached_property
    def _segments(self) -> Array:
        segments = np.concatenate(self._added_segments)
        return segments[np.argsort(segments["key"], kind="stable")]

    @functools.cached_property
    def _keys(self) -> Array:
        return self._segments["key"].copy()

    def _find_segments(self, buckets: Grid) -> tuple[Array, Array, Array]:
        """Returns the segments within `buckets`, with their rows and columns in it."""
        first_keys = (buckets.first_row + np.arange(buckets.height)) * _KEY_ROW_FACTOR + buckets.first_column
        starts, ends = np.searchsorted(self._keys, [first_keys, first_keys + buckets.width])
        segments = self._segments[np.concatenate(list(map(np.arange, starts, ends, strict=True)))]
        rows, columns = (_decode_keys(segments["key"]) - (buckets.first_row, buckets.first_column)).T
        return segments, rows, columns


def _decode_keys(keys: Array) -> Array:
    """Returns the (N, 2) row and column of the buckets with `keys`."""
    rows = (keys + _KEY_ROW_FACTOR // 2) // _KEY_ROW_FACTOR
    return np.column_stack([rows, keys - rows * _KEY_ROW_FACTOR])


@compile_kernel
def _round_coordinate(value: float) -> float:
    return math.floor(value * _STEPS_PER_METRE + 0.5) / _STEPS_PER_METRE


@compile_kernel
def _locate_cell(x: float, y: float) -> tuple[int, int]:
    """Returns the row and column of an occupancy cell, as they would be after `_round_coordinate`."""
    half_step = 0.5 / _STEPS_PER_METRE
    return math.floor((half_step - y) / OCCUPANCY_CELL_SIZE), math.floor((half_step + x) / OCCUPANCY_CELL_SIZE)


@compile_kernel
def _find_bucket_runs(x: Array, y: Array, categories: Array) -> tuple[Array, Array, tuple[float, ...]]:
    """Returns the key and end of each run of consecutive points in one bucket, and the bounds of the points."""
    keys = np.empty(len(x), np.int64)
    ends = np.empty(len(x), np.int64)
    min_x = min_y = MAX_COORDINATE
    max_x = max_y = -MAX_COORDINATE
    run_count = 0
    for index in range(len(x)):
        if categories[index] == _EXCLUDED:
            continue
        min_x, max_x = min(min_x, x[index]), max(max_x, x[index])
        min_y, max_y = min(min_y, y[index]), max(max_y, y[index])
        row, column = _locate_cell(x[index], y[index])
        key = (row >> 3) * _KEY_ROW_FACTOR + (column >> 3)
        if not run_count or key != keys[run_count - 1]:
            keys[run_count] = key
            run_count += 1
        ends[run_count - 1] = index + 1
    bounds = _round_coordinate(min_x), _round_coordinate(min_y), _round_coordinate(max_x), _round_coordinate(max_y)
    return keys[:run_count], ends[:run_count], bounds


@compile_kernel
def _count_points(
    x: Array, y: Array, categories: Array, run_ends: Array, run_segments: Array, segment_count: int
) -> tuple[Array, Array]:
    """Returns the point counts and the occupancy masks, by segment and category."""
    counts = np.zeros((segment_count, _CATEGORY_COUNT), np.int64)
    masks = np.zeros((segment_count, _CATEGORY_COUNT), np.int64)
    for run in range(len(run_ends)):
        for index in range(run_ends[run - 1] if run else 0, run_ends[run]):
            if categories[index] != _EXCLUDED:
                row, column = _locate_cell(x[index], y[index])
                counts[run_segments[run], categories[index]] += 1
                masks[run_segments[run], categories[index]] |= 1 << (8 * (row & 7) + (column & 7))
    return counts, masks


@compile_kernel
def _scatter_points(
    x: Array, y: Array, z: Array, categories: Array, run_ends: Array, run_segments: Array, cursors: Array, points: Array
) -> None:
    """Copies each point to `points`, at the cursor of its segment and category, and advances that cursor."""
    for run in range(len(run_ends)):
        for index in range(run_ends[run - 1] if run else 0, run_ends[run]):
            if categories[index] != _EXCLUDED:
                point = points[cursors[run_segments[run], categories[index]]]
                point["x"], point["y"], point["z"] = _round_coordinate(x[index]), _round_coordinate(y[index]), z[index]
                cursors[run_segments[run], categories[index]] += 1
