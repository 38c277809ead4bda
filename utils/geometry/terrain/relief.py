"""Rasterises a cloud and applies morphological filters, to give reference heights below and above each point.

Upper surfaces are stored negated, so that the same minimum filters serve both surfaces.
"""

import functools
import math

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry.terrain.cell_table import CellTable, build_cell_table
from pointseg.utils.geometry.terrain.morphology import EMPTY, PIT_CELL_COUNT, PIT_RADIUS, erode_raster, raise_pits
from pointseg.utils.system.jit import compile_kernel

# Window radii in cells. An opening removes objects that are narrower than its window, and preserves slopes.
_OPENING_RADII = (1, 3, 9, 20)
_MINIMUM_RADII = (3, 20)
_MAXIMUM_RADII = (3, 9)
NUM_LEVELS = 2 + len(_OPENING_RADII) + len(_MINIMUM_RADII) + len(_MAXIMUM_RADII)

_NOISE_PASSES = 3  # Each pass skips one more low outlier in a cell.
_BUFFER_CELLS = 2 * max(_OPENING_RADII) + (1 + _NOISE_PASSES) * PIT_RADIUS  # The filters' total radius.
_MAX_SPARSE_RASTER_CELLS = 256 * 256  # A larger raster is split if it has more cells than points.


def measure_relief(xyz: Array, cell_size: float) -> CellTable:
    """Returns NUM_LEVELS reference heights for each occupied cell of the finite points `xyz` (N, 3).

    They are the cell's own minimum and maximum, then the openings, the minimum filters and the maximum filters, each
    by ascending radius. Heights within half of `cell_size` of each other count as level.
    """
    if not len(xyz):
        return CellTable(np.zeros((0, NUM_LEVELS), np.float32), np.zeros(0, np.int32))
    compute_rasters = functools.partial(_compute_rasters, tolerance=np.float32(cell_size / 2))
    return build_cell_table(xyz, cell_size, compute_rasters, _BUFFER_CELLS, _MAX_SPARSE_RASTER_CELLS)


def _skip_low_noise(min_z: Array, flat_indices: Array, z: Array, tolerance: np.float32) -> None:
    """Raises each isolated pit of the raster `min_z` in place to its cell's next point, if it has one."""
    for _ in range(_NOISE_PASSES):
        pit_mask = _find_isolated_pits(min_z, tolerance)
        if not pit_mask.any():
            break
        point_indices = np.flatnonzero(pit_mask.ravel().take(flat_indices))
        point_indices = point_indices[z[point_indices] > min_z.take(flat_indices[point_indices]) + tolerance]
        min_z.put(flat_indices[point_indices], EMPTY)
        np.minimum.at(min_z.ravel(), flat_indices[point_indices], z[point_indices])


def _compute_rasters(
    flat_indices: Array, z: Array, shape: tuple[int, int], tolerance: np.float32
) -> tuple[list[Array], Array]:
    min_z, negated_max_z = (raster.reshape(shape) for raster in _rasterize_extremes(flat_indices, z, math.prod(shape)))
    _skip_low_noise(min_z, flat_indices, z, tolerance)
    is_occupied = min_z < EMPTY
    lower_surface = raise_pits(min_z, tolerance)
    negated_upper_surface = raise_pits(negated_max_z, tolerance)
    eroded = {radius: erode_raster(lower_surface, radius) for radius in {*_OPENING_RADII, *_MINIMUM_RADII}}
    levels = [min_z, -negated_max_z]
    levels += [-erode_raster(np.where(is_occupied, -eroded[radius], EMPTY), radius) for radius in _OPENING_RADII]
    levels += [eroded[radius] for radius in _MINIMUM_RADII]
    levels += [-erode_raster(negated_upper_surface, radius) for radius in _MAXIMUM_RADII]
    return levels, is_occupied


@compile_kernel
def _rasterize_extremes(flat_indices: Array, z: Array, cell_count: int) -> tuple[Array, Array]:
    """Returns each cell's minimum z and minimum -z."""
    min_z = np.full(cell_count, EMPTY)
    negated_max_z = np.full(cell_count, EMPTY)
    for i, index in enumerate(flat_indices):
        min_z[index], negated_max_z[index] = min(min_z[index], z[i]), min(negated_max_z[index], -z[i])
    return min_z, negated_max_z


@compile_kernel
def _find_isolated_pits(min_z: Array, tolerance: np.float32) -> Array:
    """Marks cells with few level neighbours and mostly higher ones. A cell on a slope has as many lower ones."""
    pit_mask = np.zeros(min_z.shape, np.bool_)
    for row, column in np.ndindex(min_z.shape):
        z = min_z[row, column]
        lower_count, level_count, higher_count = 0, 0, 0
        for other_row in range(max(row - PIT_RADIUS, 0), min(row + PIT_RADIUS + 1, len(min_z))):
            for neighbor_z in min_z[other_row, max(column - PIT_RADIUS, 0) : column + PIT_RADIUS + 1]:
                lower_count += neighbor_z < z - tolerance
                level_count += abs(neighbor_z - z) <= tolerance
                higher_count += (neighbor_z > z + tolerance) & (neighbor_z < EMPTY)
        pit_mask[row, column] = (
            z < EMPTY and level_count <= PIT_CELL_COUNT and higher_count > 2 * (lower_count + level_count)
        )
    return pit_mask
