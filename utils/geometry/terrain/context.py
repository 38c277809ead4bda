"""Terrain context for airborne scans: candidate ground levels over several hundred metres, and sampling statistics.

Every value derives from the lowest points of each cell, so returns from birds and clouds change none of the levels.
"""

import functools
import math

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry.terrain.cell_table import CellTable, build_cell_table
from pointseg.utils.geometry.terrain.morphology import (
    EMPTY,
    compute_window_mean,
    compute_window_median,
    erode_raster,
    fill_empty_cells,
    open_raster,
    raise_pits,
)
from pointseg.utils.system.chunking import call_in_parallel, map_chunks
from pointseg.utils.system.jit import compile_kernel

LEVEL_COUNT = 10
STATISTIC_COUNT = 5

# Radii are in cells.
_OPENING_RADII = (2, 6, 16)
_BLOCK_CELLS = 8  # The side of a cell of the coarse raster.
_COARSE_OPENING_RADIUS = 10  # In coarse cells: the opening removes a roof of up to 160 fine cells.
_HALO = 170
_MIN_CELL_COUNT = 1024**2
# A cell's robust minimum skips one more of its lowest points at each of these point counts.
_RANK_THRESHOLDS = (4, 24, 100)
_MAX_FREE_SLOPE = 0.4
_PATH_COST = 0.002  # Climb charged per unit of path length, which bounds the influence of a distant seed.
_SWEEP_COUNT = 3
_BAND_COUNT = 4  # Bands of cells whose minima are computed in parallel. Each scans all points.


def compute_terrain_context(xyz: Array, cell_size: float) -> CellTable:
    """Returns LEVEL_COUNT elevations, then STATISTIC_COUNT values in about [0, 1], for each occupied cell.

    Args:
        xyz: (N, 3) finite positions.
        cell_size: The side of a cell, in the unit of `xyz`.
    """
    if not len(xyz):
        return CellTable(np.zeros((0, LEVEL_COUNT + STATISTIC_COUNT), np.float32), np.zeros(0, np.int32))
    compute_rasters = functools.partial(_compute_rasters, cell_size=cell_size)
    return build_cell_table(xyz, cell_size, compute_rasters, _HALO, _MIN_CELL_COUNT)


def compute_climb(surface: Array, seed_costs: Array, free_rise: float, path_cost: float) -> Array:
    """Returns, for each cell, the least total step height on any path to it from a seed.

    Descending is free, so the climb is near 0 on a terrace or a quarry bench, and the wall's height on a roof.

    Args:
        surface: float32 (rows, columns) elevations, with no empty cell.
        seed_costs: float32 (rows, columns) the cost of starting at each cell.
        free_rise: The rise between adjacent cells that counts as a slope rather than a step.
        path_cost: The cost of each move.
    """
    climb, transposed = seed_costs.copy(), surface.T.copy()
    for _ in range(_SWEEP_COUNT):
        for elevations in (surface, transposed):
            climb = _sweep_rows(climb, elevations, np.float32(free_rise), np.float32(path_cost)).T.copy()
    return climb


def _compute_rasters(
    flat_indices: Array, z: Array, shape: tuple[int, int], cell_size: float
) -> tuple[list[Array], Array]:
    cell_count = math.prod(shape)
    minima = np.empty((3, cell_count), np.float32)
    map_chunks(_compute_cell_minima, cell_count, -(-cell_count // _BAND_COUNT), flat_indices, z, minima)
    minimum, robust_minimum, counts = minima.reshape(3, *shape)
    occupied, tolerance = counts > 0, np.float32(cell_size / 4)
    without_pits, median, *plain_levels = call_in_parallel(
        lambda: raise_pits(robust_minimum, tolerance),
        lambda: compute_window_median(fill_empty_cells(robust_minimum)),
        lambda: erode_raster(minimum, 2),
        lambda: open_raster(minimum, 6),
    )
    statistics, coarse_opening, *openings = call_in_parallel(
        lambda: _compute_statistics(counts, median, cell_size),
        lambda: _compute_coarse_opening(without_pits),
        *(functools.partial(open_raster, without_pits, radius) for radius in _OPENING_RADII),
    )

    # The plain minimum follows the ground under a canopy; the narrowest opening keeps low noise out of it.
    surface = fill_empty_cells(np.where(occupied, np.maximum(minimum, openings[0] - tolerance), EMPTY))
    seed_costs = np.where(occupied, np.maximum(surface - coarse_opening, 0), np.float32(1e6))
    border_seed_costs = np.pad(seed_costs[1:-1, 1:-1], 1)[: shape[0], : shape[1]]  # Terrain may go on beyond the edge.
    reachable_levels = call_in_parallel(
        lambda: surface - compute_climb(surface, seed_costs, _MAX_FREE_SLOPE * cell_size, _PATH_COST * cell_size),
        lambda: (
            surface - compute_climb(surface, border_seed_costs, _MAX_FREE_SLOPE * cell_size, _PATH_COST * cell_size)
        ),
    )
    return [minimum, *plain_levels, median, *openings, coarse_opening, *reachable_levels, *statistics], occupied


def _compute_coarse_opening(raster: Array) -> Array:
    """Returns a wide opening of `raster`, computed on the lower decile of each block to skip clustered noise."""
    padded = np.pad(raster, [(0, -size % _BLOCK_CELLS) for size in raster.shape], constant_values=EMPTY)
    row_count, column_count = (size // _BLOCK_CELLS for size in padded.shape)
    blocks = padded.reshape(row_count, _BLOCK_CELLS, column_count, _BLOCK_CELLS).swapaxes(1, 2)
    blocks = np.sort(blocks.reshape(row_count, column_count, -1))
    ranks = np.count_nonzero(blocks < EMPTY, axis=2, keepdims=True) // 10
    opening = open_raster(np.take_along_axis(blocks, ranks, axis=2)[..., 0].copy(), _COARSE_OPENING_RADIUS)
    return opening.repeat(_BLOCK_CELLS, axis=0).repeat(_BLOCK_CELLS, axis=1)[: raster.shape[0], : raster.shape[1]]


def _compute_statistics(counts: Array, median: Array, cell_size: float) -> list[Array]:
    """Returns the cues for water: missing returns and one exact level."""
    occupancy = np.minimum(counts, 1)
    density = compute_window_mean(counts, 1) + 0.01
    wide_density = compute_window_mean(counts, 16) / (compute_window_mean(occupancy, 16) + 1e-6) + 0.01
    level_range = -erode_raster(-median, 3) - erode_raster(median, 3)
    return [
        np.log(density) / 8 + 0.25,
        np.log(density / wide_density) / 6 + 0.5,
        compute_window_mean(occupancy, 2),
        compute_window_mean(occupancy, 8),
        np.minimum(np.log1p(level_range * np.float32(200 / cell_size)) / 7, 1.5),
    ]


@compile_kernel
def _compute_cell_minima(start: int, stop: int, flat_indices: Array, z: Array, out: Array) -> None:
    """Writes the minimum, robust minimum and point count of the cells from `start` to `stop` to `out` (3, cells)."""
    lowest = np.full((stop - start, len(_RANK_THRESHOLDS) + 1), EMPTY)
    counts = np.zeros(stop - start, np.float32)
    for i in range(len(z)):
        cell = np.uint64(flat_indices[i] - start)  # Cells before `start` wrap around to large values.
        if cell < np.uint64(len(counts)):
            counts[cell] += 1
            value = z[i]
            for rank in range(len(_RANK_THRESHOLDS) + 1):
                lowest[cell, rank], value = min(lowest[cell, rank], value), max(lowest[cell, rank], value)
    for index in range(len(counts)):
        rank = 0
        for threshold in _RANK_THRESHOLDS:
            rank += counts[index] >= threshold
        out[0, start + index], out[1, start + index] = lowest[index, 0], lowest[index, rank]
        out[2, start + index] = counts[index]


@compile_kernel
def _sweep_rows(climb: Array, surface: Array, free_rise: np.float32, path_cost: np.float32) -> Array:
    """Relaxes `climb` in place from each row to the next, downwards and then upwards."""
    row_count, column_count = surface.shape
    for step in (1, -1):
        for row in np.arange(row_count)[::step][1:]:
            for shift in (-1, 0, 1):
                distance = np.float32(math.sqrt(1 + shift * shift))
                start, stop = max(shift, 0), column_count + min(shift, 0)
                costs, elevations = climb[row, start:stop], surface[row, start:stop]
                source_costs = climb[row - step, start - shift : stop - shift]
                source_elevations = surface[row - step, start - shift : stop - shift]
                for i in range(len(costs)):
                    step_height = max(elevations[i] - source_elevations[i] - free_rise * distance, np.float32(0))
                    costs[i] = min(costs[i], source_costs[i] + step_height + path_cost * distance)
    return climb
