"""Per-cell values of a cloud's raster, computed in memory proportional to the point count rather than the extent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.system.chunking import POINTS_PER_CHUNK, map_chunks
from pointseg.utils.system.jit import compile_kernel

_MAX_COORDINATE = 1e9  # Keeps a cell index within int32.
_ROWS_PER_CHUNK = 2**14


class CellTable(NamedTuple):
    values: Array  # float32 (occupied cells, C)
    point_cells: Array  # int32 (N,) each point's row of `values`.


# Takes each point's flat cell index (N,), its float32 z (N,) and the raster's shape. Returns a raster for each column
# of the table, and the mask of the occupied cells.
RasterFunction = Callable[[Array, Array, tuple[int, int]], tuple[list[Array], Array]]


def build_cell_table(
    xyz: Array, cell_size: float, compute_rasters: RasterFunction, halo: int, min_cell_count: int
) -> CellTable:
    """Rasterises a cloud, bisecting it while its raster has more cells than both `min_cell_count` and its points.

    Args:
        xyz: (N, 3) finite positions, N > 0.
        cell_size: The side of a cell, in the unit of `xyz`.
        compute_rasters: Computes the table's columns on one raster.
        halo: The number of cells that each half reads beyond the cut.
        min_cell_count: A raster of this many cells is never bisected. Its root must exceed `2 * halo`.
    """

    def build_partial_table(cells: Array, z: Array) -> CellTable:
        low, size = _measure_cell_range(cells)
        shape = int(size[0]), int(size[1])
        if shape[0] * shape[1] <= max(min_cell_count, len(z)):
            return _tabulate_raster(cells, z, low, shape, compute_rasters)
        axis = size.argmax()
        offsets = cells[axis] - (low[axis] + size[axis] // 2)
        tables, point_cells = list[Array](), np.empty(len(z), np.int32)
        for core_mask, mask in ((offsets < 0, offsets < halo), (offsets >= 0, offsets >= -halo)):
            half = build_partial_table(cells.compress(mask, axis=1), z[mask])
            point_cells[core_mask] = half.point_cells[core_mask[mask]] + sum(map(len, tables))
            tables.append(half.values)
        return CellTable(np.concatenate(tables), point_cells)

    cells, z = np.empty((2, len(xyz)), np.int32), np.empty(len(xyz), np.float32)
    map_chunks(_compute_cells, len(xyz), POINTS_PER_CHUNK, xyz, cell_size, cells, z)
    return build_partial_table(cells, z)


def _measure_cell_range(cells: Array) -> tuple[Array, Array]:
    """Returns the (2,) minimum of `cells` (2, N), and the (2,) size of their bounding box."""

    def measure_chunk(start: int, stop: int) -> tuple[Array, Array]:
        return cells[:, start:stop].min(axis=1), cells[:, start:stop].max(axis=1)

    bounds = np.array(map_chunks(measure_chunk, cells.shape[1], 4 * POINTS_PER_CHUNK))
    low = bounds[:, 0].min(axis=0)
    return low, bounds[:, 1].max(axis=0) - low + 1


def _tabulate_raster(
    cells: Array, z: Array, low: Array, shape: tuple[int, int], compute_rasters: RasterFunction
) -> CellTable:
    """Returns the table of one raster of `shape`, whose first cell is `low`."""
    indices = np.empty(len(z), np.int32)  # Into the raster at first, and then into the table.

    def flatten_cells(start: int, stop: int) -> None:
        indices[start:stop] = (cells[0, start:stop] - low[0]) * shape[1] + (cells[1, start:stop] - low[1])

    map_chunks(flatten_cells, len(z), POINTS_PER_CHUNK)
    rasters, occupied = compute_rasters(indices, z, shape)
    table_rows = np.cumsum(occupied, dtype=np.int32) - 1
    occupied_cells, flat_rasters = np.flatnonzero(occupied), [raster.ravel() for raster in rasters]
    values = np.empty((len(occupied_cells), len(rasters)), np.result_type(*rasters))

    def fill_rows(start: int, stop: int) -> None:
        values[start:stop] = np.array([raster.take(occupied_cells[start:stop]) for raster in flat_rasters]).T

    def find_table_rows(start: int, stop: int) -> None:
        indices[start:stop] = table_rows.take(indices[start:stop])

    map_chunks(fill_rows, len(values), _ROWS_PER_CHUNK)
    map_chunks(find_table_rows, len(z), POINTS_PER_CHUNK)
    return CellTable(values, indices)


@compile_kernel
def _compute_cells(start: int, stop: int, xyz: Array, cell_size: float, cells: Array, z: Array) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        for axis in range(2):
            cells[axis, i] = min(max(np.floor(xyz[i, axis] / cell_size), -_MAX_COORDINATE), _MAX_COORDINATE)
        z[i] = min(max(xyz[i, 2], -_MAX_COORDINATE), _MAX_COORDINATE)
