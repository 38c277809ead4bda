"""Georeferenced grids and rasters."""

import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.system.jit import compile_kernel

if TYPE_CHECKING:
    import pyproj

_EDGE_TOLERANCE = 1e-6  # Cells. A coordinate on a cell's edge belongs to one side despite rounding errors.


class Bounds(NamedTuple):
    min_x: float
    min_y: float
    max_x: float
    max_y: float


@dataclasses.dataclass(frozen=True)
class Grid:
    """A north-up window of the square cells whose edges are multiples of `cell_size`.

    Attributes:
        cell_size: The width of a cell, in the unit of the coordinates.
        first_column: The x of the western edge, in cells.
        first_row: The negated y of the northern edge, in cells.
        width: The number of columns.
        height: The number of rows.
    """

    cell_size: float
    first_column: int
    first_row: int
    width: int
    height: int

    @classmethod
    def from_bounds(cls, bounds: Bounds, cell_size: float) -> Grid:
        """Returns the smallest grid that covers `bounds`."""
        first_column = math.floor(bounds.min_x / cell_size + _EDGE_TOLERANCE)
        first_row = math.floor(-bounds.max_y / cell_size + _EDGE_TOLERANCE)
        width = math.ceil(bounds.max_x / cell_size - _EDGE_TOLERANCE) - first_column
        height = math.ceil(-bounds.min_y / cell_size - _EDGE_TOLERANCE) - first_row
        return cls(cell_size, first_column, first_row, max(width, 1), max(height, 1))

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def bounds(self) -> Bounds:
        edges = (self.first_column, -self.first_row - self.height, self.first_column + self.width, -self.first_row)
        return Bounds(*(edge * self.cell_size for edge in edges))

    @property
    def transform(self) -> tuple[float, float, float, float, float, float]:
        """The coefficients that map (column, row) to (x, y), in the order of `rasterio.Affine`."""
        return self.cell_size, 0.0, self.bounds.min_x, 0.0, -self.cell_size, self.bounds.max_y

    def expand(self, cell_count: int) -> Grid:
        """Returns this grid with `cell_count` more cells on each side."""
        first_column, first_row = self.first_column - cell_count, self.first_row - cell_count
        return Grid(self.cell_size, first_column, first_row, self.width + 2 * cell_count, self.height + 2 * cell_count)

    def get_block(self, row: int, column: int, size: int) -> Grid:
        """Returns the block at (`row`, `column`) of a division into blocks of `size` cells, clipped to this grid."""
        width, height = min(size, self.width - column * size), min(size, self.height - row * size)
        return Grid(self.cell_size, self.first_column + column * size, self.first_row + row * size, width, height)

    def get_slices(self, window: Grid) -> tuple[slice, slice]:
        """Returns the rows and columns of this grid that `window`, which has the same cell size, overlaps."""
        row, column = window.first_row - self.first_row, window.first_column - self.first_column
        return slice(max(row, 0), row + window.height), slice(max(column, 0), column + window.width)

    def compute_centers(self) -> tuple[Array, Array]:
        """Returns the (width,) x of the columns' centres and the (height,) y of the rows' centres."""
        x = (self.first_column + np.arange(self.width) + 0.5) * self.cell_size
        return x, -(self.first_row + np.arange(self.height) + 0.5) * self.cell_size

    def compute_positions(self, mask: Array) -> Array:
        """Returns the (M, 2) centres of the cells where `mask` (height, width) is true, in row-major order."""
        x, y = self.compute_centers()
        return np.column_stack([np.broadcast_to(x, self.shape)[mask], np.broadcast_to(y[:, None], self.shape)[mask]])

    def compute_cell_indices(self, x: Array, y: Array) -> Array:
        """Returns the (N,) row-major index of the cell of each position, or -1 for one outside the grid."""
        return _compute_cell_indices(x, y, self.cell_size, self.first_column, self.first_row, self.width, self.height)

    def resample_values(self, values: Array, target: Grid) -> Array:
        """Returns `values` (height, width) at the cell centres of `target`, which lies within this grid."""
        x, y = target.compute_centers()
        columns = np.floor(x / self.cell_size).astype(int) - self.first_column
        rows = np.floor(-y / self.cell_size).astype(int) - self.first_row
        return np.asarray(values.take(rows, axis=0).take(columns, axis=1))


@dataclasses.dataclass(frozen=True)
class Raster:
    """One georeferenced band.

    Attributes:
        values: (height, width) float32, with NaN where there is no data.
        grid: The position of the cells, in the units of `crs`.
        crs: The coordinate reference system, or None for local coordinates.
    """

    values: Array
    grid: Grid
    crs: pyproj.CRS | None = None


@compile_kernel
def _compute_cell_indices(
    x: Array, y: Array, cell_size: float, first_column: int, first_row: int, width: int, height: int
) -> Array:
    cell_indices = np.empty(len(x), np.int64)
    scale = 1 / cell_size
    for index in range(len(x)):
        column = math.floor(x[index] * scale + _EDGE_TOLERANCE) - first_column
        row = math.floor(_EDGE_TOLERANCE - y[index] * scale) - first_row
        cell_indices[index] = row * width + column if 0 <= column < width and 0 <= row < height else -1
    return cell_indices
