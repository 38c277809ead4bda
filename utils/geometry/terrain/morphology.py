"""Filters on float32 rasters of elevations. A cell without points holds `EMPTY`."""

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.system.jit import compile_kernel

EMPTY = np.float32(np.finfo(np.float32).max)
PIT_RADIUS = 3  # Cells.
PIT_CELL_COUNT = 3  # A pit has at most this many cells within PIT_RADIUS.


def erode_raster(raster: Array, radius: int) -> Array:
    """Returns the minimum over a square window of `2 * radius + 1` cells."""
    return _erode_columns(_erode_columns(raster, radius).T.copy(), radius).T.copy()


def open_raster(raster: Array, radius: int) -> Array:
    """Returns the morphological opening, which removes objects narrower than the window and preserves slopes."""
    return -erode_raster(np.where(raster < EMPTY, -erode_raster(raster, radius), EMPTY), radius)


def compute_window_mean(raster: Array, radius: int) -> Array:
    """Returns the mean over a square window of `2 * radius + 1` cells. Cells outside `raster` count as 0."""
    return np.asarray(_sum_columns(_sum_columns(raster, radius).T.copy(), radius).T / (2 * radius + 1) ** 2)


def compute_window_median(raster: Array) -> Array:
    """Returns the separable approximation of the median over 5 x 5 cells. `raster` has no empty cell."""
    return _compute_column_median(_compute_column_median(raster).T.copy()).T.copy()


def raise_pits(raster: Array, tolerance: np.float32) -> Array:
    """Raises each cell to within `tolerance` of the value of rank PIT_CELL_COUNT within PIT_RADIUS."""
    raised = raster.copy()
    _raise_padded_pits(np.pad(raster, PIT_RADIUS, constant_values=EMPTY), tolerance, raised)
    return raised


def fill_empty_cells(raster: Array) -> Array:
    """Gives each empty cell the value of the nearest other cell, by city-block distance."""
    filled = raster.copy()
    distances = np.where(raster < EMPTY, 0, sum(raster.shape))
    for step in (1, -1):
        _propagate_nearest_values(filled, distances, step)
    return filled


# The kernels use plain loops, because Numba takes seconds to compile slice assignments and array expressions.


@compile_kernel
def _raise_padded_pits(padded: Array, tolerance: np.float32, raised: Array) -> None:
    row_count, column_count = raised.shape
    lowest = np.empty((PIT_CELL_COUNT + 1, column_count), np.float32)
    values = np.empty(column_count, np.float32)
    for row in range(row_count):
        lowest.fill(EMPTY)
        for row_offset in range(2 * PIT_RADIUS + 1):
            for column_offset in range(2 * PIT_RADIUS + 1):
                shifted = padded[row + row_offset, column_offset:]
                for i in range(column_count):
                    values[i] = shifted[i]
                for ranked in lowest:
                    for i in range(column_count):
                        ranked[i], values[i] = min(ranked[i], values[i]), max(ranked[i], values[i])
        for i in range(column_count):
            if lowest[-1, i] < EMPTY:
                raised[row, i] = max(raised[row, i], lowest[-1, i] - tolerance)


@compile_kernel
def _propagate_nearest_values(filled: Array, distances: Array, step: int) -> None:
    """One pass of a distance transform, in place: in raster order if `step` is 1, and in reverse if it is -1."""
    row_count, column_count = filled.shape
    for row in range(0 if step > 0 else row_count - 1, row_count if step > 0 else -1, step):
        for column in range(0 if step > 0 else column_count - 1, column_count if step > 0 else -1, step):
            if not distances[row, column]:
                continue
            for i, j in ((row - step, column), (row, column - step)):
                if 0 <= i < row_count and 0 <= j < column_count and distances[i, j] + 1 < distances[row, column]:
                    distances[row, column] = distances[i, j] + 1
                    filled[row, column] = filled[i, j]


@compile_kernel
def _erode_columns(raster: Array, radius: int) -> Array:
    eroded = raster.copy()
    for row in range(len(raster)):
        for other_row in range(max(row - radius, 0), min(row + radius + 1, len(raster))):
            for column in range(raster.shape[1]):
                eroded[row, column] = min(eroded[row, column], raster[other_row, column])
    return eroded


@compile_kernel
def _sum_columns(raster: Array, radius: int) -> Array:
    sums = np.zeros_like(raster)
    for row in range(len(raster)):
        for other_row in range(max(row - radius, 0), min(row + radius + 1, len(raster))):
            for column in range(raster.shape[1]):
                sums[row, column] += raster[other_row, column]
    return sums


@compile_kernel
def _compute_column_median(raster: Array) -> Array:
    medians = np.empty_like(raster)
    last_row = len(raster) - 1
    for row in range(len(raster)):
        a, b = raster[max(row - 2, 0)], raster[max(row - 1, 0)]
        c, d = raster[min(row + 1, last_row)], raster[min(row + 2, last_row)]
        for i in range(raster.shape[1]):
            # The two middle values of a, b, c and d bound the median of the five.
            first, second = max(min(a[i], b[i]), min(c[i], d[i])), min(max(a[i], b[i]), max(c[i], d[i]))
            medians[row, i] = min(max(raster[row, i], min(first, second)), max(first, second))
    return medians
