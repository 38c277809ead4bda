"""Statistics over a horizontal grid that guide the report's viewer: the least confident cells, and a room's ceiling."""

from typing import NamedTuple

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry.cloud_statistics import compute_cloud_statistics, sample_point_indices

_CELL_SIZES = np.outer(10.0 ** np.arange(-2, 7), (1, 2, 5)).ravel()  # Metres.
_OUTDOOR_CELL_SIZE = 10.0
_MIN_CELLS_PER_SIDE = 8  # Makes the cells of a room smaller than _OUTDOOR_CELL_SIZE.
_MIN_MEAN_POINTS_PER_CELL = 60
_MIN_POINTS_PER_CELL = 10

_CEILING_GRID_SIDE = 12
_MIN_ROOM_HEIGHT = 1.8
_CEILING_THICKNESS = 0.3
_MIN_CEILING_FRACTION = 0.6


class UncertainCell(NamedTuple):
    """A square of the grid, with all the points above it."""

    center: Array  # (3,) in metres. z is that of the median point, weighted by 1 - confidence.
    size: float  # Metres.
    mean_confidence: float
    class_index: int  # The predicted class with the largest sum of 1 - confidence.


def find_uncertain_cells(xyz: Array, predicted: Array, confidence: Array, max_count: int) -> list[UncertainCell]:
    """Finds the grid cells with the lowest mean confidence.

    Cells with few points, whose mean is noisy, and neighbours of a less confident result are skipped.

    Args:
        xyz: (N, 3) finite coordinates in metres, with z up.
        predicted: (N,) non-negative class indices.
        confidence: (N,) probabilities.
        max_count: The maximum number of results.

    Returns:
        Cells in ascending order of mean confidence.
    """
    if len(xyz) < _MIN_POINTS_PER_CELL:
        return []
    cell_size = _choose_cell_size(xyz)
    columns, rows = (np.floor(xyz[:, axis] / cell_size).astype(np.int64) for axis in range(2))
    keys = (columns - columns.min()) * (np.ptp(rows) + 1) + rows - rows.min()
    cell_indices = np.unique(keys, return_inverse=True)[1]
    point_counts = np.bincount(cell_indices)
    means = np.bincount(cell_indices, confidence) / point_counts
    first_points = np.empty(len(means), np.int64)
    first_points[cell_indices] = np.arange(len(xyz))
    grid_xy = np.column_stack([columns[first_points], rows[first_points]])
    candidate_mask = (point_counts >= max(_MIN_POINTS_PER_CELL, np.median(point_counts) / 4)) & (means < 1)

    cells: list[UncertainCell] = []
    while candidate_mask.any() and len(cells) < max_count:
        cell_index = np.where(candidate_mask, means, np.inf).argmin()
        candidate_mask &= np.abs(grid_xy - grid_xy[cell_index]).max(axis=1) > 1
        point_indices = np.flatnonzero(cell_indices == cell_index)
        weights = np.maximum(1.0 - confidence[point_indices], 0)
        z = np.quantile(xyz[point_indices, 2], 0.5, weights=weights, method="inverted_cdf")
        center = np.append((grid_xy[cell_index] + 0.5) * cell_size, z)
        class_index = int(np.bincount(predicted[point_indices], weights).argmax())
        cells.append(UncertainCell(center, cell_size, float(means[cell_index]), class_index))
    return cells


def find_ceiling_height(xyz: Array) -> float | None:
    """Returns a z just below the ceiling of the finite points `xyz` (N, 3) in metres, or None if they have none.

    A ceiling is a level surface that is the top of most grid cells, and has a level floor below it.
    """
    if not len(xyz):
        return None
    xyz = xyz[sample_point_indices(len(xyz))]
    offsets = xyz[:, :2] - xyz[:, :2].min(axis=0)
    grid_xy = (offsets * (_CEILING_GRID_SIDE / (1.001 * offsets.max() or 1))).astype(np.int64)
    cell_indices = np.unique(grid_xy @ (_CEILING_GRID_SIDE, 1), return_inverse=True)[1]
    tops = np.full(cell_indices.max() + 1, -np.inf)
    bottoms = -tops
    np.maximum.at(tops, cell_indices, xyz[:, 2])
    np.minimum.at(bottoms, cell_indices, xyz[:, 2])
    ceiling_z, floor_z = np.median(tops), np.median(bottoms)
    level_mask = (np.abs(tops - ceiling_z) < _CEILING_THICKNESS) & (np.abs(bottoms - floor_z) < _CEILING_THICKNESS)
    is_room = ceiling_z - floor_z > _MIN_ROOM_HEIGHT and level_mask.mean() > _MIN_CEILING_FRACTION
    return float(ceiling_z - _CEILING_THICKNESS) if is_room else None


def _choose_cell_size(xyz: Array) -> float:
    """Returns a round size in metres that suits the extent of `xyz` (N, 3), or a larger one if it is sparse."""
    area = compute_cloud_statistics(xyz).area
    size_for_extent = min(_OUTDOOR_CELL_SIZE, np.sqrt(area) / _MIN_CELLS_PER_SIDE)
    size_for_density = np.sqrt(area * _MIN_MEAN_POINTS_PER_CELL / len(xyz))
    return float(_CELL_SIZES[np.searchsorted(_CELL_SIZES[:-1], max(size_for_extent, size_for_density))])
