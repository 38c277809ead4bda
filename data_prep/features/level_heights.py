"""The base class of feature groups that are heights above the levels of a raster."""

import numpy as np

from pointseg.data_prep.features.base import FeatureGroup, Sample
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.terrain.cell_table import CellTable


class LevelHeights(FeatureGroup[CellTable]):
    """Height in voxels above each elevation that the precomputed table has for the point's cell."""

    is_pointwise = True
    _MAX_HEIGHT = 1e3  # Only noise is farther away.

    def compute_values(self, state: CellTable, sample: Sample) -> Array:
        levels = state.values.take(state.point_cells.take(sample.point_indices), axis=0)
        heights = (sample.xyz[:, 2:].astype(np.float32) - levels) * np.float32(sample.voxels_per_meter)
        return np.asarray(heights.clip(-self._MAX_HEIGHT, self._MAX_HEIGHT))

    def scale_height(self, values: Array, z_scale: float) -> None:
        values *= z_scale
