"""The terrain model (DTM), surface model (DSM) and canopy height model (CHM) of one block."""

import math
from collections.abc import Collection

import numpy as np

from pointseg.products.morphology import fill_with_median, open_image
from pointseg.products.point_store import ALL_CATEGORIES, Category, PointStore
from pointseg.products.raster import Grid
from pointseg.products.terrain import BlockTerrain
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.terrain.ground_surface import DEFAULT_VERTEX_SPACING

_EMPTY = np.float32(-1)  # In images of heights above the ground, which are otherwise not negative.
_MIN_PIT_DEPTH = 2.0  # Metres.
_MIN_SPIKE_HEIGHT = 3.0  # Metres.
_FILL_SPACINGS = 2.0  # Empty cells are filled up to this many point spacings from a point; further ones are ground.
_MAX_FILL_PASSES = 32


class ElevationModeler:
    """Computes the rasters in `names`, a subset of "dtm", "dsm" and "chm", from the points in `store`.

    Attributes:
        canopy_category: The points of the CHM: vegetation, or the unclassified points of a survey that has none.
    """

    def __init__(self, store: PointStore, names: Collection[str]) -> None:
        self._store = store
        self._names = names
        self._point_spacing = store.compute_density(ALL_CATEGORIES) ** -0.5
        has_vegetation = store.count_points([Category.VEGETATION]) > 0
        self.canopy_category = Category.VEGETATION if has_vegetation else Category.UNCLASSIFIED

    def compute_block(self, block: Grid) -> dict[str, Array]:
        """Returns the (height, width) rasters of `block` in metres, with NaN outside the survey; none if all is."""
        needs_objects = set(self._names) != {"dtm"}
        pass_count = min(math.ceil(_FILL_SPACINGS * self._point_spacing / block.cell_size), _MAX_FILL_PASSES)
        grid = block.expand(pass_count + 2)
        terrain = BlockTerrain(self._store, grid)
        is_covered = terrain.compute_coverage()
        core = grid.get_slices(block)
        if not is_covered[core].any():
            return {}
        vertex_spacing = 2.0 ** math.ceil(math.log2(block.cell_size / 2))  # Up to four vertices per cell.
        surface = terrain.build_surface(min(vertex_spacing, DEFAULT_VERTEX_SPACING))
        if surface is None:
            return {}
        dtm = np.full(grid.shape, np.nan)
        dtm[is_covered] = surface.compute_elevation(grid.compute_positions(is_covered))
        rasters = {"dtm": dtm}
        if needs_objects:
            heights = {category: self._rasterize_heights(grid, category, dtm) for category in ALL_CATEGORIES}
            if "dsm" in self._names:
                rasters["dsm"] = dtm + _merge_heights(heights, ALL_CATEGORIES, pass_count)
            if "chm" in self._names:
                canopy = heights[self.canopy_category]
                canopy[canopy < heights[Category.BUILDING]] = 0  # Below a roof, these are usually points of a wall.
                rasters["chm"] = np.where(
                    is_covered, _merge_heights(heights, [self.canopy_category], pass_count), np.nan
                )
        return {name: rasters[name][core] for name in self._names}

    def _rasterize_heights(self, grid: Grid, category: Category, dtm: Array) -> Array:
        """Returns the float32 height of each cell's highest point of `category` above `dtm`, or `_EMPTY`."""
        top = self._store.rasterize_top(grid, category)
        # On a slope, the highest terrain point of a cell is above the terrain at its centre.
        heights = np.float32(0) if category == Category.TERRAIN else np.maximum(top - dtm, 0).astype(np.float32)
        return np.where(np.isfinite(top + dtm), heights, _EMPTY)


def _merge_heights(heights: dict[Category, Array], categories: list[Category], pass_count: int) -> Array:
    """Returns the greatest of the `heights` of `categories`, without pits, empty cells or unclassified spikes.

    A cell that holds only other categories has height 0. Each of `pass_count` passes fills a ring of empty cells.
    """
    merged = np.maximum.reduce(
        [image if category in categories else np.minimum(image, 0) for category, image in heights.items()]
    )
    is_classified = np.logical_or.reduce(
        [(heights[category] == merged) & (merged >= 0) for category in heights if category != Category.UNCLASSIFIED]
    )
    for index in range(pass_count):
        merged = fill_with_median(merged, np.inf if index else _MIN_PIT_DEPTH)
    merged = np.maximum(merged, 0)
    # Many surveys leave wires unclassified.
    opened = open_image(merged)
    return np.where(~is_classified & (merged > opened + _MIN_SPIKE_HEIGHT), opened, merged)
