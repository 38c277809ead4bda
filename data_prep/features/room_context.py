"""The feature group that gives an indoor model each point's height relative to the floor and the ceiling."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pointseg.data_prep.features.base import FeatureContext
from pointseg.data_prep.features.level_heights import LevelHeights
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.terrain.cell_table import CellTable, build_cell_table
from pointseg.utils.geometry.terrain.morphology import EMPTY

_WINDOW_RADIUS = 4  # A window has 9 x 9 cells, which are a stride apart.
# By stride, the quantiles of the cells' minima that estimate the floor. Furniture hides much of it, and stray points
# lie below it, so neither the median nor the minimum would do. The same quantiles from the top estimate the ceiling.
_QUANTILES = {1: (0.1, 0.5), 2: (0.15,), 4: (0.15,)}
_LEVELS_PER_SIDE = 1 + sum(map(len, _QUANTILES.values()))
_HALO = _WINDOW_RADIUS * max(_QUANTILES)
_MAX_SPARSE_RASTER_CELLS = 256 * 256
_CELLS_PER_CHUNK = 2**12


def compute_window_quantiles(raster: Array, stride: int, quantiles: tuple[float, ...]) -> list[Array]:
    """Returns a raster for each of `quantiles` of the occupied cells in the window around each occupied cell."""
    radius = stride * _WINDOW_RADIUS
    windows = sliding_window_view(np.pad(raster, radius, constant_values=EMPTY), (2 * radius + 1,) * 2)
    results = [raster.copy() for _ in quantiles]
    cells = np.argwhere(raster < EMPTY)
    for start in range(0, len(cells), _CELLS_PER_CHUNK):
        rows, columns = cells[start : start + _CELLS_PER_CHUNK].T
        values = np.sort(windows[rows, columns, ::stride, ::stride].reshape(len(rows), -1))
        counts = np.count_nonzero(values < EMPTY, axis=1)
        for result, quantile in zip(results, quantiles, strict=True):
            result[rows, columns] = values[np.arange(len(rows)), (quantile * counts).astype(int)]
    return results


def _compute_rasters(flat_indices: Array, z: Array, shape: tuple[int, int]) -> tuple[list[Array], Array]:
    levels = []
    for sign in (1, -1):  # The maxima are negated minima.
        raster = np.full(shape, EMPTY, np.float32)
        np.minimum.at(raster.ravel(), flat_indices, sign * z)
        levels.append(sign * raster)
        for stride, quantiles in _QUANTILES.items():
            levels += [sign * level for level in compute_window_quantiles(raster, stride, quantiles)]
    return levels, raster < EMPTY


class RoomContext(LevelHeights):
    """Height in voxels above five estimates of the floor, then above five of the ceiling or the top of the scan."""

    channels = tuple(f"{side}_level_{index}" for side in ("floor", "ceiling") for index in range(_LEVELS_PER_SIDE))
    _CELL_SIZE = 1 / 5  # In units of the block size: four voxels.

    def precompute_state(self, context: FeatureContext) -> CellTable:
        if not len(context.xyz):
            return CellTable(np.zeros((0, len(self.channels)), np.float32), np.zeros(0, np.int32))
        cell_size = self._CELL_SIZE * context.block_size
        return build_cell_table(context.xyz, cell_size, _compute_rasters, _HALO, _MAX_SPARSE_RASTER_CELLS)
