"""The feature groups that give an airborne model several hundred metres of context."""

import numpy as np

from pointseg.data_prep.features.base import FeatureContext, FeatureGroup, Sample
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.terrain.cell_table import CellTable
from pointseg.utils.geometry.terrain.context import LEVEL_COUNT, STATISTIC_COUNT, compute_terrain_context
from pointseg.utils.system.jit import compile_kernel

_MAX_HEIGHT = np.float32(1e3)  # Only noise is farther away.


class TerrainContext(FeatureGroup[CellTable]):
    """Height in voxels above each candidate ground level, then the sampling statistics of the point's cell."""

    channels = (
        *(f"terrain_level_{index}" for index in range(LEVEL_COUNT)),
        *(f"terrain_statistic_{index}" for index in range(STATISTIC_COUNT)),
    )
    is_pointwise = True
    _CELL_SIZE = 1 / 10  # In units of the block size: two voxels.

    def precompute_state(self, context: FeatureContext) -> CellTable:
        return compute_terrain_context(context.xyz, self._CELL_SIZE * context.block_size)

    def compute_values(self, state: CellTable, sample: Sample) -> Array:
        values = state.values.take(state.point_cells.take(sample.point_indices), axis=0)
        _convert_to_heights(values, sample.xyz, np.float32(sample.voxels_per_meter))
        return values

    def scale_height(self, values: Array, z_scale: float) -> None:
        values[:, :LEVEL_COUNT] *= z_scale


class TerrainLevels(TerrainContext):
    """`TerrainContext` without the statistics, for photogrammetry, whose density is a setting of the software."""

    channels = tuple(f"surface_level_{index}" for index in range(LEVEL_COUNT))

    def compute_values(self, state: CellTable, sample: Sample) -> Array:
        return super().compute_values(state, sample)[:, :LEVEL_COUNT]


@compile_kernel
def _convert_to_heights(values: Array, xyz: Array, voxels_per_meter: np.float32) -> None:
    """Replaces the elevations in `values` with the height of each of `xyz` (M, 3) above them, in voxels."""
    for i in range(len(values)):
        z = np.float32(xyz[i, 2])
        for level in range(LEVEL_COUNT):
            values[i, level] = min(max((z - values[i, level]) * voxels_per_meter, -_MAX_HEIGHT), _MAX_HEIGHT)
