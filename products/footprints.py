"""Building footprints with heights, traced block by block and joined across the blocks' borders."""

import math
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio.errors
import pyogrio.raw
import rasterio.features
import shapely

from pointseg.products.morphology import close_mask, dilate_mask, erode_mask
from pointseg.products.point_store import Category, PointStore
from pointseg.products.raster import Bounds, Grid
from pointseg.products.regularization import get_largest_polygon, regularize_outline
from pointseg.products.survey import SpatialReference
from pointseg.products.terrain import BlockTerrain
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.terrain.ground_surface import DEFAULT_VERTEX_SPACING
from pointseg.utils.system.parallel import create_progress_bar, map_with_prefetch

_BLOCK_SIZE = 1024  # Cells.
_CELLS_PER_SPACING = 3
_MIN_POINT_SPACING = 0.4  # Metres. Denser points do not make an outline more detailed.
_CLOSING_CELLS = 5
_OPENING_CELLS = 1
_MIN_WIDTH = 1.5  # Metres.
_MIN_AREA = 5.0  # Square metres, for buildings and for courtyards.
_MIN_POINT_COUNT = 8
_WALL_OFFSET = 0.25  # Point spacings, by which the outermost points of a roof lie inside its edge on average.
_HEIGHT_CELL_SIZE = 1.0  # Metres.
_POLYGONIZE_LOCK = threading.Lock()  # rasterio changes the process's warning filters while it traces shapes.


class Footprint(NamedTuple):
    """A building, in metres.

    Attributes:
        polygon: Its outline.
        ground_elevation: The mean of the ground surface under its roof.
        height: The median of its roof above `ground_elevation`.
        max_height: The 99th percentile of its roof above `ground_elevation`.
    """

    polygon: shapely.Polygon
    ground_elevation: float
    height: float
    max_height: float


class _Outline(NamedTuple):
    polygon: shapely.Polygon  # In cells, so that the parts from two blocks share their border exactly.
    elevations: Array  # (K, 2) of the ground and of the roof, at each height cell in the polygon.


def extract_footprints(store: PointStore, thread_count: int) -> list[Footprint]:
    """Returns the buildings of `store`, from north to south. Their polygons are valid and do not overlap."""
    if not store.count_points([Category.BUILDING]):
        return []
    tracer = _FootprintTracer(store)
    blocks = store.find_blocks(tracer.grid, _BLOCK_SIZE, [Category.BUILDING], _CLOSING_CELLS * tracer.grid.cell_size)
    footprints: list[Footprint] = []
    border_outlines: list[_Outline] = []
    with create_progress_bar("Footprints", len(blocks), "block") as progress_bar:
        for complete, partial in map_with_prefetch(tracer.trace_block, blocks, thread_count, thread_count):
            footprints += complete
            border_outlines += partial
            progress_bar.update()
    footprints += tracer.build_footprints(_join_outlines(border_outlines))
    return sorted(_remove_overlaps(footprints), key=lambda item: (-item.polygon.bounds[3], item.polygon.bounds[0]))


def write_footprints(path: Path, footprints: list[Footprint], reference: SpatialReference) -> None:
    """Writes `footprints` to a GeoPackage at `path`, in the CRS and units of `reference`."""
    polygons = np.array([footprint.polygon for footprint in footprints], object)
    polygons = shapely.orient_polygons(shapely.transform(polygons, lambda xy: xy / reference.horizontal_scale))
    elevations = np.reshape([footprint[1:] for footprint in footprints], (-1, 3)) / reference.vertical_scale
    try:
        pyogrio.raw.write(
            path,
            shapely.to_wkb(polygons),
            [values.round(2) for values in (shapely.area(polygons), *elevations.T)],
            ["area", "ground_elevation", "height", "max_height"],
            layer="footprints",
            driver="GPKG",
            geometry_type="Polygon",
            crs=reference.crs.to_wkt() if reference.crs else 'LOCAL_CS["Undefined Cartesian SRS"]',
            dataset_options={"VERSION": "1.2"},  # GDAL before 3.7 warns about later versions.
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(str(error)) from error


class _FootprintTracer:
    """Converts the building points of `store` to footprints, on a `grid` whose cell size follows their density."""

    def __init__(self, store: PointStore) -> None:
        self._store = store
        point_spacing = store.compute_density([Category.BUILDING]) ** -0.5
        self._wall_offset = _WALL_OFFSET * point_spacing
        self._point_spacing = max(point_spacing, _MIN_POINT_SPACING)
        self.grid = Grid.from_bounds(store.bounds, self._point_spacing / _CELLS_PER_SPACING)

    def trace_block(self, position: tuple[int, int]) -> tuple[list[Footprint], list[_Outline]]:
        """Returns the buildings inside the block at `position` (row, column), and the outlines on its border."""
        block = self.grid.get_block(*position, _BLOCK_SIZE)
        padded = block.expand(2 * (_CLOSING_CELLS + _OPENING_CELLS))
        mask = close_mask(np.isfinite(self._store.rasterize_top(padded, Category.BUILDING)), _CLOSING_CELLS, True)
        mask = dilate_mask(erode_mask(mask, _OPENING_CELLS), _OPENING_CELLS)[padded.get_slices(block)]
        if not mask.any():
            return [], []
        height_grid = Grid.from_bounds(block.bounds, _HEIGHT_CELL_SIZE)
        roof = self._store.rasterize_top(height_grid, Category.BUILDING)
        positions = height_grid.compute_positions(np.isfinite(roof))
        surface = BlockTerrain(self._store, height_grid).build_surface(DEFAULT_VERTEX_SPACING)
        ground = surface.compute_elevation(positions) if surface else np.full(len(positions), np.nan)
        elevations = np.column_stack([ground, roof[np.isfinite(roof)]]).astype(np.float32)
        x, y = positions.T / block.cell_size

        cell_grid = Grid(1.0, block.first_column, block.first_row, block.width, block.height)
        border = shapely.box(*cell_grid.bounds).exterior
        complete: list[_Outline] = []
        partial: list[_Outline] = []
        transform = rasterio.Affine(*cell_grid.transform)
        with _POLYGONIZE_LOCK:
            shapes = list(rasterio.features.shapes(mask.view(np.uint8), mask, 4, transform))
        for geometry, _ in shapes:
            shell, *holes = map(np.array, geometry["coordinates"])
            polygon = shapely.Polygon(shell, holes)
            min_x, min_y, max_x, max_y = polygon.bounds
            candidates = np.flatnonzero((x > min_x) & (x < max_x) & (y > min_y) & (y < max_y))
            inside = candidates[shapely.contains_xy(polygon, x[candidates], y[candidates])]
            (partial if polygon.intersects(border) else complete).append(_Outline(polygon, elevations[inside]))
        return list(self.build_footprints(complete)), partial

    def build_footprints(self, outlines: Iterable[_Outline]) -> Iterator[Footprint]:
        """Regularises and measures whole `outlines`, and drops those that are too small or narrow for a building."""
        min_area = max(_MIN_AREA, _MIN_POINT_COUNT * self._point_spacing**2)
        for outline, elevations in outlines:
            outline = shapely.transform(outline, lambda xy: xy * self.grid.cell_size)
            if outline.area < min_area / 2 or not len(elevations):
                continue
            courtyards = [ring for ring in outline.interiors if self._is_courtyard(shapely.Polygon(ring), min_area)]
            outline = shapely.Polygon(outline.exterior, courtyards)
            polygon = regularize_outline(outline, self._point_spacing, self._wall_offset)
            if polygon.area < min_area or polygon.buffer(-_MIN_WIDTH / 2).is_empty:
                continue
            ground = elevations[np.isfinite(elevations[:, 0]), 0]
            ground_elevation = float(ground.mean(dtype=np.float64)) if len(ground) else math.nan
            height, max_height = np.percentile(elevations[:, 1], [50, 99]) - ground_elevation
            yield Footprint(polygon, ground_elevation, height, max_height)

    def _is_courtyard(self, hole: shapely.Polygon, min_area: float) -> bool:
        """Returns whether terrain is visible in `hole`, unlike in a roof without returns or one under a tree."""
        return hole.area >= min_area and any(
            shapely.contains_xy(hole, points["x"], points["y"]).any()
            for points in self._store.read_points(Bounds(*hole.bounds), Category.TERRAIN)
        )


def _join_outlines(parts: list[_Outline]) -> Iterator[_Outline]:
    """Yields the union of each group of `parts` that share edges."""
    polygons = np.array([part.polygon for part in parts], object)
    adjacent: list[list[int]] = [[] for _ in parts]
    for first, second in shapely.STRtree(polygons).query(polygons, "intersects").T:
        if first < second and polygons[first].intersection(polygons[second]).length:
            adjacent[first].append(second)
            adjacent[second].append(first)
    is_grouped = np.zeros(len(parts), bool)
    for index in range(len(parts)):
        if is_grouped[index]:
            continue
        group = [index]
        is_grouped[index] = True
        for member in group:
            group += [other for other in adjacent[member] if not is_grouped[other]]
            is_grouped[adjacent[member]] = True
        elevations = np.concatenate([parts[member].elevations for member in group])
        yield _Outline(get_largest_polygon(shapely.union_all(polygons[group])), elevations)


def _remove_overlaps(footprints: list[Footprint]) -> list[Footprint]:
    """Gives any area that two of `footprints` share to the larger one."""
    footprints = sorted(footprints, key=lambda footprint: -footprint.polygon.area)
    polygons = np.array([footprint.polygon for footprint in footprints], object)
    for smaller, larger in shapely.STRtree(polygons).query(polygons, "intersects").T:
        if smaller > larger:
            remainder = get_largest_polygon(footprints[smaller].polygon.difference(polygons[larger]))
            footprints[smaller] = footprints[smaller]._replace(polygon=remainder)
    return [footprint for footprint in footprints if footprint.polygon.area >= _MIN_AREA]
