"""The area that a survey covers, and its ground surface, for one block at a time."""

import math

import numpy as np

from pointseg.products.morphology import close_mask, dilate_mask, erode_mask, flood_fill
from pointseg.products.point_store import ALL_CATEGORIES, OCCUPANCY_CELL_SIZE, Category, PointStore
from pointseg.products.raster import Grid
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.terrain.ground_surface import GroundSurface, thin_ground_points

MAX_VOID_WIDTH = 100.0  # Metres. An area without any return is outside the survey if it is wider than this.
_CONTEXT_DISTANCE = 400.0  # Metres. The ground around a gap is read up to this far from a block.
# In occupancy cells. A Delaunay triangle's circumcircle either has a diameter below this or contains an empty cell.
_BUFFER_CELLS = 3
_RIM_CELLS = 2
_MAX_UNTHINNED_POINTS = 1_000_000


class BlockTerrain:
    """The surroundings of the cells of `grid`, in metres.

    A block reads the ground within a small buffer, and the rim of every gap in the ground that reaches into it. Those
    are the vertices of all triangles that overlap it, so its surface is that of the whole survey, without seams.
    """

    def __init__(self, store: PointStore, grid: Grid) -> None:
        self._store = store
        self._grid = grid
        self._window = Grid.from_bounds(grid.bounds, OCCUPANCY_CELL_SIZE)
        context = self._window.expand(math.ceil(_CONTEXT_DISTANCE / OCCUPANCY_CELL_SIZE))
        self._context, is_occupied = store.get_occupancy(context.bounds, ALL_CATEGORIES)
        self._is_surveyed = close_mask(is_occupied, int(MAX_VOID_WIDTH / OCCUPANCY_CELL_SIZE / 2))

    def compute_coverage(self) -> Array:
        """Returns the (height, width) mask of the cells within the survey."""
        is_interior = erode_mask(self._is_surveyed, 1)
        window_slices = self._context.get_slices(self._window)
        if is_interior[window_slices].all() or not self._is_surveyed[window_slices].any():
            return self._context.resample_values(is_interior, self._grid)
        # The survey's edge lies within an occupancy cell of the interior, and the points there decide where.
        radius = math.ceil(OCCUPANCY_CELL_SIZE / self._grid.cell_size)
        padded = self._grid.expand(2 * radius)
        is_covered = np.append(self._context.resample_values(is_interior, padded), False)
        is_edge = self._make_window_mask(Grid.from_bounds(padded.bounds, OCCUPANCY_CELL_SIZE)) & ~is_interior
        for category in ALL_CATEGORIES:
            for points in self._store.read_points(self._context.bounds, category, is_edge):
                is_covered[padded.compute_cell_indices(points["x"], points["y"])] = True
        return close_mask(is_covered[:-1].reshape(padded.shape), radius)[padded.get_slices(self._grid)]

    def build_surface(self, vertex_spacing: float) -> GroundSurface | None:
        """Returns the ground surface with `vertex_spacing` metres, or None if there is no ground within reach."""
        _, has_ground = self._store.get_occupancy(self._context.bounds, [Category.TERRAIN])
        is_near = self._make_window_mask(self._window.expand(_BUFFER_CELLS))
        is_needed = is_near | dilate_mask(flood_fill(self._is_surveyed & ~has_ground, is_near), _RIM_CELLS)
        is_needed_cell = np.append(is_needed, False)
        parts: list[Array] = []
        unthinned_count = 0
        for points in self._store.read_points(self._context.bounds, Category.TERRAIN, is_needed & has_ground):
            points = points.compress(is_needed_cell[self._context.compute_cell_indices(points["x"], points["y"])])
            parts.append(np.column_stack([points["x"], points["y"], points["z"]]))
            unthinned_count += len(points)
            if unthinned_count > _MAX_UNTHINNED_POINTS:
                parts = [thin_ground_points(np.concatenate(parts), vertex_spacing)]
                unthinned_count = 0
        return GroundSurface(np.concatenate(parts), vertex_spacing) if parts else None

    def _make_window_mask(self, window: Grid) -> Array:
        mask = np.zeros(self._context.shape, bool)
        mask[self._context.get_slices(window)] = True
        return mask
