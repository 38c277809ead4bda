"""Reading the classified files of one survey into a `PointStore`."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pointseg.products.point_store import MAX_COORDINATE, Category, PointStore
from pointseg.utils.asprs import NOISE_CODES, VEGETATION_CODES, AsprsClass
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.las.stream import LasStream
from pointseg.utils.formats.registry import is_las, read
from pointseg.utils.formats.scan import Scan
from pointseg.utils.system.parallel import create_progress_bar, get_cpu_count, map_with_prefetch
from pointseg.utils.units import METRES_PER_UNIT, UP_AXES

if TYPE_CHECKING:
    import pyproj

_CHUNK_POINT_COUNT = 1_000_000
_MAX_READER_COUNT = 4  # Each holds a chunk, and the LAZ decoder is parallel itself.
# A smaller file may be the margin of a classified survey that happens to hold only unclassified points.
_MIN_UNCLASSIFIED_FILE_POINTS = 10_000
_POWER_LINE_CODES = (AsprsClass.WIRE_GUARD, AsprsClass.WIRE_CONDUCTOR, AsprsClass.TOWER, AsprsClass.INSULATOR)
_CODES_BY_CATEGORY = {
    Category.TERRAIN: (AsprsClass.GROUND, AsprsClass.MODEL_KEY_POINT, AsprsClass.WATER, AsprsClass.ROAD),
    Category.BUILDING: (AsprsClass.BUILDING,),
    Category.VEGETATION: VEGETATION_CODES,
    Category.UNCLASSIFIED: (AsprsClass.NEVER_CLASSIFIED, AsprsClass.OTHER, AsprsClass.OVERLAP),
    Category.EXCLUDED: (*NOISE_CODES, *_POWER_LINE_CODES),
}
_CATEGORY_BY_CODE = np.full(256, Category.STRUCTURE, np.uint8)
for _category, _codes in _CODES_BY_CATEGORY.items():
    _CATEGORY_BY_CODE[list(_codes)] = _category


@dataclasses.dataclass(frozen=True)
class SurveyOptions:
    """The values of the flags with the same names."""

    units: str | None = None
    up_axis: str | None = None
    columns: Sequence[str] = ()
    label_field: str | None = None

    def __post_init__(self) -> None:
        for name, value, choices in (("units", self.units, METRES_PER_UNIT), ("up_axis", self.up_axis, UP_AXES)):
            if value not in (None, *choices):
                raise InputError(f"{name} must be one of {', '.join(choices)}; received {value!r}")


@dataclasses.dataclass(frozen=True)
class SpatialReference:
    """The CRS of a file, with the metres per unit of x and y (`horizontal_scale`) and of z (`vertical_scale`)."""

    crs: pyproj.CRS | None
    horizontal_scale: float
    vertical_scale: float


def read_survey(paths: list[Path], options: SurveyOptions, store: PointStore) -> SpatialReference:
    """Adds the points of the files at `paths` to `store`, and returns the spatial reference that they share.

    Raises:
        InputError: A file is unreadable, unclassified or in degrees, or two files have different CRSs or units.
    """

    def read_file(path: Path) -> SpatialReference:
        point_count = 0
        is_classified = False
        for scan in _read_chunks(path, options):
            reference = _get_spatial_reference(scan, options)
            categories = _categorize_points(scan, options)
            _add_scan(scan, categories, reference, options, store)
            point_count += len(scan)
            is_classified = is_classified or not np.isin(categories, (Category.UNCLASSIFIED, Category.EXCLUDED)).all()
        if not is_classified and point_count >= _MIN_UNCLASSIFIED_FILE_POINTS:
            raise make_no_ground_error(path)
        return reference

    reader_count = min(get_cpu_count(), _MAX_READER_COUNT) if all(map(is_las, paths)) else 1
    references = map_with_prefetch(read_file, paths, reader_count, reader_count)
    with create_progress_bar("Reading", len(paths), "file") as progress_bar:
        shared_path, shared_reference = paths[0], next(references)
        progress_bar.update()
        for path, reference in zip(paths[1:], references, strict=True):
            if not _is_compatible(reference, shared_reference):
                raise InputError(
                    f"{path}: has {_format_reference(reference)}, but {shared_path} has "
                    f"{_format_reference(shared_reference)}; reproject one, or derive them separately"
                )
            if reference.crs and reference.crs.is_compound:
                shared_path, shared_reference = path, reference
            progress_bar.update()
    return shared_reference


def make_no_ground_error(path: Path) -> InputError:
    return InputError(f"{path}: has no ground points (class 2); classify it with `pointseg predict` first")


def _read_chunks(path: Path, options: SurveyOptions) -> Iterable[Scan]:
    return LasStream(path, _CHUNK_POINT_COUNT).read_chunks() if is_las(path) else [read(path, options.columns)]


def _get_spatial_reference(scan: Scan, options: SurveyOptions) -> SpatialReference:
    if scan.units and scan.units.horizontal is None and not options.units:
        raise InputError(f"{scan.path}: its coordinates are in degrees; reproject it to a projected CRS first")
    if options.units or not scan.units:
        scale = METRES_PER_UNIT[options.units or "m"]
        # A CRS in another unit is one that `--units` corrects, and would misplace the products.
        keeps_crs = scan.units is None or math.isclose(scan.units.horizontal or 0, scale, rel_tol=1e-5)
        return SpatialReference(scan.crs if keeps_crs else None, scale, scale)
    if not scan.units.horizontal or math.isnan(scan.units.horizontal):
        raise InputError(f"{scan.path}: its CRS record cannot be parsed, so its units are unknown; specify --units")
    return SpatialReference(scan.crs, scan.units.horizontal, scan.units.vertical)


def _is_compatible(first: SpatialReference, second: SpatialReference) -> bool:
    """Returns whether units and CRSs agree. One CRS may lack the vertical component of the other."""
    scales = [(reference.horizontal_scale, reference.vertical_scale) for reference in (first, second)]
    if not np.allclose(scales[0], scales[1], rtol=1e-7):
        return False
    if first.crs is None or second.crs is None:
        return first.crs is second.crs
    first_crs, second_crs = first.crs, second.crs
    if first_crs.is_compound != second_crs.is_compound:
        first_crs, second_crs = first_crs.to_2d(), second_crs.to_2d()
    if first_crs.equals(second_crs, ignore_axis_order=True):
        return True
    # WKT1 and GeoTIFF keys describe one registered CRS with different axis orders and datum details.
    first_codes, second_codes = ([part.to_epsg() for part in _split_crs(crs)] for crs in (first_crs, second_crs))
    return all(first_codes) and first_codes == second_codes


def _split_crs(crs: pyproj.CRS) -> Iterator[pyproj.CRS]:
    """Yields the horizontal and any vertical component of `crs`, without datum transformations."""
    for part in crs.sub_crs_list or [crs]:
        yield part.source_crs if part.is_bound and part.source_crs else part


def _format_reference(reference: SpatialReference) -> str:
    crs = f"the CRS {reference.crs.name!r}" if reference.crs else "no CRS"
    return f"{crs} (units of {reference.horizontal_scale:.7g} m, z in {reference.vertical_scale:.7g} m)"


def _categorize_points(scan: Scan, options: SurveyOptions) -> Array:
    """Returns the (N,) uint8 `Category` of each point."""
    codes, is_withheld = scan.get_classes_and_withheld() or (None, None)
    if codes is None or options.label_field:
        codes = scan.labels(options.label_field)
    categories: Array = _CATEGORY_BY_CODE.take(codes, mode="clip")
    if is_withheld is not None:
        categories[is_withheld] = Category.EXCLUDED
    return categories


def _add_scan(
    scan: Scan, categories: Array, reference: SpatialReference, options: SurveyOptions, store: PointStore
) -> None:
    x, y, z = (scan[scan.roles[axis]] for axis in ("xzy" if options.up_axis == "y" else "xyz"))
    y_scale = -reference.horizontal_scale if options.up_axis == "y" else reference.horizontal_scale
    scales = (reference.horizontal_scale, y_scale, reference.vertical_scale)
    for start in range(0, len(scan), _CHUNK_POINT_COUNT):
        rows = slice(start, start + _CHUNK_POINT_COUNT)
        axes = [np.multiply(axis[rows], scale, dtype=np.float64) for axis, scale in zip((x, y, z), scales, strict=True)]
        chunk_categories = categories[rows]
        for axis in axes:
            if not -MAX_COORDINATE < axis.min() <= axis.max() < MAX_COORDINATE:  # Also true for NaN.
                chunk_categories[~(np.abs(axis) < MAX_COORDINATE)] = Category.EXCLUDED
        store.add_points(axes[0], axes[1], axes[2], chunk_categories)
