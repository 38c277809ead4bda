"""`derive`: from classified files to elevation models and building footprints."""

import contextlib
import dataclasses
import importlib.util
import logging
import math
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pointseg.products.elevation import ElevationModeler
from pointseg.products.point_store import ALL_CATEGORIES, Category, PointStore
from pointseg.products.raster import Grid, Raster
from pointseg.products.survey import SpatialReference, SurveyOptions, make_no_ground_error, read_survey
from pointseg.products.terrain import MAX_VOID_WIDTH
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import find_clouds, require_unused_path
from pointseg.utils.system.files import lock_directory, open_atomic_path
from pointseg.utils.system.parallel import create_progress_bar, get_cpu_count, map_with_prefetch
from pointseg.utils.units import METRES_PER_UNIT

FILE_NAMES = {"dtm": "dtm.tif", "dsm": "dsm.tif", "chm": "chm.tif", "footprints": "footprints.gpkg"}
_GEO_MODULES = ("rasterio", "shapely", "pyogrio")
_MAX_THREAD_COUNT = 8  # Each holds one block, of up to 200 MB.
_POINTS_PER_CELL = 2.0  # The minimum mean at the default resolution.
_METRIC_RESOLUTIONS = (0.1, 0.25, 0.5, 1.0, 2.0, 5.0)
_FOOT_RESOLUTIONS = (0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 15.0)
_MIN_CELL_SIZE, _MAX_CELL_SIZE = 0.01, 50.0  # Metres.
_TILE_SIZES = (512, 256, 128, 64, 32, 16)  # Cells.
_MAX_TILE_WIDTH = 1024.0  # Metres.
_MAX_TILE_COUNT = 2**22  # With or without data. A GeoTIFF has an index entry for each.
_STEPS_PER_UNIT = 1024  # Values are rounded to this precision, which shrinks the files.

_logger = logging.getLogger(__name__)


def derive_products(
    input_path: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    products: Sequence[str] = tuple(FILE_NAMES),
    resolution: float | None = None,
    *,
    overwrite: bool = False,
    units: str | None = None,
    up_axis: str | None = None,
    columns: Sequence[str] = (),
    label_field: str | None = None,
) -> dict[str, Path]:
    """Writes elevation models and building footprints, in the CRS and units of the input.

    Args:
        input_path: A point cloud with ASPRS classes, or a directory of them that is treated as one survey.
        output_dir: The directory for `dtm.tif`, `dsm.tif`, `chm.tif` and `footprints.gpkg`.
        products: Any of "dtm", "dsm", "chm" and "footprints".
        resolution: The rasters' cell size, in the input's horizontal unit. Default: chosen from the point density.
        overwrite: Whether to replace existing products.
        units: "m", "cm", "mm", "ft" or "us_ft". Default: the CRS's, or metres.
        up_axis: "z" (the default) or "y".
        columns: The column names of a text or .npy table.
        label_field: The field that holds the classes. Default: detected by its name.

    Returns:
        The file of each product, by name.

    Raises:
        InputError: An argument or a file is invalid, a product exists, or the `geo` extra is not installed.
    """
    input_path, output_dir = Path(input_path), Path(output_dir)
    names = products.split(",") if isinstance(products, str) else list(products)
    if not names or not FILE_NAMES.keys() >= set(names):
        raise InputError(f"products must be among {', '.join(FILE_NAMES)}; received {','.join(names)!r}")
    if resolution is not None and not 0 < resolution < math.inf:
        raise InputError(f"resolution must be above 0; received {resolution}")
    if missing_modules := [name for name in _GEO_MODULES if not importlib.util.find_spec(name)]:
        raise InputError(
            f"derive needs {', '.join(missing_modules)}; install the geo extra: pip install '.[geo]' in a clone"
        )
    options = SurveyOptions(units, up_axis, columns, label_field)
    if not input_path.exists():
        raise InputError(f"{input_path}: no such file or directory")
    input_paths = find_clouds(input_path) if input_path.is_dir() else [input_path]
    output_paths = {name: output_dir / file_name for name, file_name in FILE_NAMES.items() if name in names}
    thread_count = min(get_cpu_count(), _MAX_THREAD_COUNT)

    with lock_directory(output_dir), contextlib.ExitStack() as stack:
        for path in output_paths.values():
            require_unused_path(path, input_paths, overwrite)
        store = PointStore(stack.enter_context(tempfile.TemporaryFile(dir=output_dir)))
        reference = read_survey(input_paths, options, store)
        if not store.count_points([Category.TERRAIN]):
            raise make_no_ground_error(input_path)
        # No product appears before all are complete.
        partial_paths = {name: stack.enter_context(open_atomic_path(path)) for name, path in output_paths.items()}
        if raster_paths := {name: path for name, path in partial_paths.items() if name != "footprints"}:
            resolution = resolution or _choose_resolution(store, reference)
            _write_rasters(input_path, store, reference, resolution, raster_paths, thread_count)
        if "footprints" in partial_paths:
            from pointseg.products.footprints import extract_footprints, write_footprints

            if not store.count_points([Category.BUILDING]):
                _logger.warning("%s: has no building points (class 6), so there are no footprints", input_path)
            write_footprints(partial_paths["footprints"], extract_footprints(store, thread_count), reference)
    for path in output_paths.values():
        for suffix in (".aux.xml", ".ovr"):  # GDAL would apply the statistics and overviews of a replaced raster.
            path.with_name(path.name + suffix).unlink(missing_ok=True)
    return output_paths


def _choose_resolution(store: PointStore, reference: SpatialReference) -> float:
    """Returns the smallest customary cell size, in the input's unit, whose cells hold `_POINTS_PER_CELL` on average."""
    scale = reference.horizontal_scale
    is_foot = math.isclose(scale, METRES_PER_UNIT["ft"], rel_tol=1e-3)
    choices = _FOOT_RESOLUTIONS if is_foot else [size / scale for size in _METRIC_RESOLUTIONS]
    min_resolution = math.sqrt(_POINTS_PER_CELL / store.compute_density(ALL_CATEGORIES)) / scale
    return next((choice for choice in choices if choice >= min_resolution), choices[-1])


def _write_rasters(
    input_path: Path,
    store: PointStore,
    reference: SpatialReference,
    resolution: float,
    paths: dict[str, Path],
    thread_count: int,
) -> None:
    """Writes each raster to its entry of `paths`, with cells of `resolution` in the input's unit."""
    from pointseg.products.cog import CogWriter

    scale = reference.horizontal_scale
    if not _MIN_CELL_SIZE <= resolution * scale <= _MAX_CELL_SIZE:
        raise InputError(
            f"resolution must be in [{_MIN_CELL_SIZE / scale:.3g}, {_MAX_CELL_SIZE / scale:.3g}], "
            f"in the unit of {input_path}; received {resolution:g}"
        )
    grid = Grid.from_bounds(store.bounds, resolution * scale)
    tile_size = next(size for size in _TILE_SIZES if size * grid.cell_size <= _MAX_TILE_WIDTH)
    if math.ceil(grid.width / tile_size) * math.ceil(grid.height / tile_size) > _MAX_TILE_COUNT:
        raise InputError(
            f"{input_path}: its points span {grid.width:,} by {grid.height:,} cells of {resolution:g}, which is too "
            "many for one raster; derive distant tiles separately, or increase --resolution"
        )
    modeler = ElevationModeler(store, paths.keys())
    if "chm" in paths and modeler.canopy_category != Category.VEGETATION:
        _logger.warning("%s: has no vegetation (classes 3 to 5), so the CHM shows its unclassified points", input_path)

    def compute_tiles(position: tuple[int, int]) -> dict[str, Raster]:
        block = grid.get_block(*position, tile_size)
        output_block = dataclasses.replace(block, cell_size=resolution)
        tiles = {}
        for name, metres in modeler.compute_block(block).items():
            values = np.rint(metres * (_STEPS_PER_UNIT / reference.vertical_scale)) / _STEPS_PER_UNIT
            tiles[name] = Raster(values.astype(np.float32), output_block, reference.crs)
        return tiles

    blocks = store.find_blocks(grid, tile_size, ALL_CATEGORIES, MAX_VOID_WIDTH / 2)
    output_grid = dataclasses.replace(grid, cell_size=resolution)
    with contextlib.ExitStack() as stack:
        writers = {
            name: CogWriter(stack.enter_context(tempfile.TemporaryFile(dir=path.parent)), output_grid, tile_size)
            for name, path in paths.items()
        }
        progress_bar = stack.enter_context(create_progress_bar("Rasters", len(blocks), "block"))
        for tiles in map_with_prefetch(compute_tiles, blocks, thread_count, 2 * thread_count):
            for name, tile in tiles.items():
                writers[name].add_tile(tile)
            progress_bar.update()
        for name, writer in writers.items():
            writer.write_file(paths[name], reference.crs, _get_unit_name(reference.vertical_scale))


def _get_unit_name(metres_per_unit: float) -> str:
    """Returns GDAL's name of a vertical unit."""
    names = {"m": "metre", "cm": "centimetre", "mm": "millimetre", "ft": "foot", "us_ft": "US survey foot"}
    matches = (names[key] for key, size in METRES_PER_UNIT.items() if math.isclose(size, metres_per_unit, rel_tol=1e-7))
    return next(matches, f"{metres_per_unit:g} m")
