"""Building LAS headers and records from another format's columns, from laspy, or from an older point format."""

import copy
import io
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import laspy
import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.formats.las.copc import INDEX_KEYS
from pointseg.utils.formats.las.crs import store_crs_as_wkt
from pointseg.utils.formats.las.extra_bytes import convert_to_storable_type, make_unique_name, store_dimensions
from pointseg.utils.formats.las.header import FIRST_EXTENDED_FORMAT, LasHeader, Vlr, read_header
from pointseg.utils.formats.las.reader import LasMetadata
from pointseg.utils.formats.records import Columns
from pointseg.utils.formats.roles import AXES, COLORS, normalize_field_name

if TYPE_CHECKING:
    import pyproj

_EXTENDED_FORMAT_BY_LEGACY_FORMAT = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}
_SCAN_ANGLE_STEP_DEGREES = 0.006  # In the extended formats. The legacy formats store whole degrees.
_MAX_RETURN_NUMBER = 15
_MAX_LEGACY_POINT_COUNT = 2**32 - 1


def upgrade_metadata(metadata: LasMetadata, path: Path) -> LasMetadata:
    """Converts the header of a legacy point format to LAS 1.4 and the extended format that has the same fields."""
    header = metadata.header.copy()
    fields = header.fields
    format_id = _EXTENDED_FORMAT_BY_LEGACY_FORMAT[header.point_format_id]
    fields["minor_version"] = max(int(fields["minor_version"]), 4)
    fields["point_format"] = format_id
    fields["record_size"] = int(fields["record_size"]) + laspy.PointFormat(format_id).size - metadata.point_format.size
    # The specification requires the legacy counts of the extended formats to be zero.
    fields["legacy_point_count"] = 0
    fields["legacy_counts_by_return"] = 0
    store_dimensions(header, list(metadata.extra_dimensions.values()), path)
    store_crs_as_wkt(header, metadata.crs_and_units[0])
    upgraded = LasMetadata(header)
    upgraded.point_count = metadata.point_count
    return upgraded


def upgrade_records(records: Array, source: LasMetadata, target: LasMetadata) -> Array:
    """Converts `records` (N,) from the legacy point format of `source` to the extended one of `target`."""
    output = np.zeros(len(records), target.record_dtype)
    source_points = laspy.PackedPointRecord(records, source.point_format)
    target_points = laspy.PackedPointRecord(output, target.point_format)
    for name in set(source.point_format.dimension_names) & set(target.point_format.dimension_names):
        target_points[name] = np.asarray(source_points[name])
    output["scan_angle"] = np.rint(records["scan_angle_rank"] / _SCAN_ANGLE_STEP_DEGREES)
    for source_name, target_name in zip(source.extra_dimensions, target.extra_dimensions, strict=True):
        output[target_name] = records[source_name]
    return output


def count_points_by_return(records: Array, metadata: LasMetadata) -> Array:
    """Returns the (15,) numbers of `records` that have return number 1, 2, and so on."""
    return_numbers = np.asarray(laspy.PackedPointRecord(records, metadata.point_format)["return_number"])
    return np.bincount(return_numbers, minlength=_MAX_RETURN_NUMBER + 1)[1:].astype(np.uint64)


def convert_las_data(las: laspy.LasData, path: Path) -> tuple[LasMetadata, Array]:
    """Returns the metadata and (N,) records of `las`, which is not modified. `path` names it in error messages.

    The counts, bounds and ranges in the header are recomputed, because the caller may have edited the points.
    """
    header = _convert_laspy_header(las.header, path)
    header.fields["scales"] = las.points.scales
    header.fields["offsets"] = las.points.offsets
    metadata = LasMetadata(header)
    records = np.ascontiguousarray(las.points.array).view(metadata.record_dtype)

    fields = header.fields
    metadata.point_count = len(records)
    fields["point_count"] = len(records)
    fields["counts_by_return"] = count_points_by_return(records, metadata)
    if header.point_format_id < FIRST_EXTENDED_FORMAT and len(records) <= _MAX_LEGACY_POINT_COUNT:
        fields["legacy_point_count"] = len(records)
        fields["legacy_counts_by_return"] = fields["counts_by_return"][:5]
    fields["bounds"] = 0
    if len(records):
        extrema = np.array([(records[axis].max(), records[axis].min()) for axis in "XYZ"])
        fields["bounds"] = extrema * fields["scales"][:, None] + fields["offsets"][:, None]
    for name, dimension in metadata.extra_dimensions.items():
        metadata.extra_dimensions[name] = dimension.update_range(records[name])
    return metadata, records


def convert_columns(columns: Columns, crs: pyproj.CRS | None, path: Path) -> tuple[LasMetadata, Array, int]:
    """Builds LAS 1.4 records. A column goes into the standard field of its name if it fits, else an extra dimension.

    Args:
        columns: The result of `Scan.get_portable_columns`.
        crs: The CRS of the coordinates, if known.
        path: The output, for error messages.

    Returns:
        The metadata, the (N,) records, and the number of points that are withheld because they have no position.
    """
    coordinates = [columns[axis].astype(np.float64, copy=False) for axis in AXES]
    has_position = np.isfinite(coordinates[0] + coordinates[1] + coordinates[2])
    missing_count = int(np.count_nonzero(~has_position))
    header = laspy.LasHeader(version="1.4", point_format=7 if columns.keys() >= set(COLORS) else 6)
    header.generating_software = "pointseg"
    header.creation_date = None  # Equal inputs give equal files on any day.
    grids = [_select_grid(values[has_position] if missing_count else values) for values in coordinates]
    header.offsets, header.scales = np.array(grids).T
    attributes = {name: values for name, values in columns.items() if name not in AXES}
    standard_fields, extra_fields = _split_standard_fields(attributes, header.point_format)
    header.add_extra_dims([laspy.ExtraBytesParams(name, values.dtype) for name, values in extra_fields.items()])

    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(has_position), header=header))
    for axis, values, (offset, scale) in zip("XYZ", coordinates, grids, strict=True):
        las.points.array[axis] = np.rint(np.where(has_position, values - offset, 0) / scale)
    for name, values in standard_fields.items():
        las[name] = values
    for name, values in extra_fields.items():
        las.points.array[name] = values
    if missing_count:
        las.withheld = np.asarray(las.withheld) | ~has_position
    metadata, records = convert_las_data(las, path)
    store_crs_as_wkt(metadata.header, crs)
    return metadata, records, missing_count


def _convert_laspy_header(source: laspy.LasHeader, path: Path) -> LasHeader:
    """Serialises and parses `source`. A COPC index is dropped, because laspy does not keep the chunks it refers to."""

    def convert_records(records: Any) -> list[Vlr]:
        return [
            Vlr(_encode_text(vlr.user_id), vlr.record_id, vlr.record_data_bytes(), _encode_text(vlr.description))
            for vlr in records or ()
            if (_encode_text(vlr.user_id), vlr.record_id) not in INDEX_KEYS
        ]

    # `write_to` modifies the header, and the `vlrs` setter would regenerate the extra bytes descriptors.
    bare_header = copy.copy(source)
    bare_header._vlrs = laspy.vlrs.vlrlist.VLRList()
    bare_header._version = max(source.version, laspy.header.Version(1, 1))  # The same layout; laspy cannot write 1.0.
    bare_header.are_points_compressed = False
    bare_header.number_of_evlrs = bare_header.start_of_first_evlr = 0
    with io.BytesIO() as buffer:
        bare_header.write_to(buffer, encoding_errors="ignore")
        header = read_header(buffer, path)
    header.fields["minor_version"] = source.version.minor
    if source.creation_date is None:
        header.fields["creation_date"] = 0
    header.vlrs = convert_records(source.vlrs)
    header.evlrs = convert_records(source.evlrs) if source.version.minor >= 4 else []
    return header


def _encode_text(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode()


def _split_standard_fields(columns: Columns, point_format: laspy.PointFormat) -> tuple[Columns, Columns]:
    """Returns the columns for the standard fields of `point_format`, and those that become extra dimensions."""
    dimensions = {normalize_field_name(dimension.name): dimension for dimension in point_format.dimensions}
    standard_fields: dict[str, Array] = {}
    extra_fields: dict[str, Array] = {}
    for name, values in columns.items():
        dimension = dimensions.get(normalize_field_name(name))
        if name in COLORS and values.dtype == np.uint8:
            values = values.astype(np.uint16) * 257
        is_available = dimension and dimension.name not in ("X", "Y", "Z", *standard_fields)
        if dimension and is_available and _can_store(dimension, values):
            standard_fields[dimension.name] = values.astype(dimension.dtype or np.uint8)
            continue
        if name == "intensity":
            finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
            standard_fields[name] = np.rint((finite - finite.min()) * (65535 / (np.ptp(finite) or 1))).astype(np.uint16)
        used_names = {*point_format.dtype().names, *extra_fields}
        extra_name = make_unique_name(f"original_{name}" if dimension else name, used_names)
        extra_fields[extra_name] = convert_to_storable_type(values)
    return standard_fields, extra_fields


def _select_grid(values: Array) -> tuple[float, float]:
    """Returns an offset and the coarsest decimal scale that is exact for `values`, else the finest that fits int32."""
    if not len(values):
        return 0.0, 0.001
    offset = float(np.rint((values.min() + values.max()) / 2))
    max_decimals = min(math.floor(math.log10((2**31 - 2) / max(np.abs(values - offset).max(), 1e-3))), 9)
    for decimals in range(3, max_decimals):
        # A prefix rejects most scales without a pass over all values.
        if all(np.array_equal(part.round(decimals), part) for part in (values[:1000], values)):
            return offset, 10.0**-decimals
    return offset, 10.0**-max_decimals


def _can_store(dimension: laspy.DimensionInfo, values: Array) -> bool:
    if dimension.dtype is not None and dimension.dtype.kind == "f":
        return True
    return bool(((values >= dimension.min) & (values <= dimension.max) & (values == np.rint(values))).all())
