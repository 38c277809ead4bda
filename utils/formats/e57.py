"""Reading E57 with pye57. All scans of a file become one cloud in the file's coordinate frame."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from pointseg.utils.cloud import Array, Cloud, Units
from pointseg.utils.errors import InputError
from pointseg.utils.formats.roles import AXES, COLORS, MAX_FIELD_COUNT
from pointseg.utils.formats.scan import Scan, make_truncation_error, require_point_count_within_limit
from pointseg.utils.system.files import translate_read_errors

_CARTESIAN_FIELDS = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL_FIELDS = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_COLOR_FIELDS = ("colorRed", "colorGreen", "colorBlue")
_COLUMN_NAMES = dict(zip(_COLOR_FIELDS, COLORS, strict=True)) | {
    "returnIndex": "return_number",
    "returnCount": "number_of_returns",
    "las:pointSourceId": "point_source_id",
}
_FIELDS_BY_INVALID_FLAG = {
    "isColorInvalid": _COLOR_FIELDS,
    "isIntensityInvalid": ("intensity",),
    "isTimeStampInvalid": ("timeStamp",),
}
# A constant field takes no space, so only this ratio bounds what a small file can make a reader allocate.
_MAX_VALUES_PER_BYTE = 64

type _Limits = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class _Station:
    """One scan of the file: its (N,) `columns`, and the `limits` of its colour and intensity columns."""

    columns: dict[str, Array]
    limits: dict[str, _Limits]

    def __len__(self) -> int:
        return len(self.columns["x"])


class E57Scan(Scan):
    """An E57 file. Values that it marks invalid, and colour or intensity that a scan lacks, are NaN."""

    _has_images = False

    @classmethod
    def read(cls, path: Path, column_names: Sequence[str] = ()) -> Self:
        with path.open("rb") as raw_file:
            if raw_file.read(8) != b"ASTM-E57":
                raise InputError(f"{path}: not an E57 file")
        try:
            import pye57
        except ImportError as error:
            raise InputError(
                f"{path}: reading E57 needs pye57; run `pip install pye57` "
                "(on Linux arm64, install a C++ compiler and libxerces-c-dev first)"
            ) from error
        failures = (pye57.libe57.E57Exception, RuntimeError)
        with translate_read_errors(path, "E57 file", *failures), pye57.E57(str(path)) as file:
            headers = [file.get_header(index) for index in range(file.scan_count)]
            _validate_sizes(headers, path)
            stations = [_read_station(file, header, path) for header in headers]
            has_images = file.root.isDefined("images2D") and len(file.root["images2D"]) > 0
            crs_text = file.root["coordinateMetadata"].value() if file.root.isDefined("coordinateMetadata") else ""
        scan = cls(path, _merge_stations(stations), Units(1.0, 1.0))  # The standard allows only metres.
        scan._has_images = has_images
        if crs_text.strip():
            import pyproj

            with contextlib.suppress(pyproj.exceptions.CRSError):  # In practice the field is free text.
                scan.crs = pyproj.CRS(crs_text)
        return scan

    def cloud(self, color_range: tuple[int, int] | None = None) -> Cloud:
        """Points without a colour get the median colour, since a cloud cannot mark them and black is a real colour."""
        cloud = super().cloud(color_range)
        if cloud.rgb is not None and self["red"].dtype.kind == "f":
            has_color = ~np.isnan(self["red"])
            cloud.rgb[~has_color] = np.median(cloud.rgb[has_color], axis=0)
        return cloud

    def list_unportable_content(self) -> list[str]:
        return ["its images"] if self._has_images else []


def _validate_sizes(headers: Sequence[Any], path: Path) -> None:
    """Refuses point and field counts that the file cannot hold, before any memory is allocated."""
    file_size = path.stat().st_size
    point_count = sum(header.point_count for header in headers)
    field_count = len({name for header in headers for name in header.point_fields})
    if field_count > MAX_FIELD_COUNT:
        raise InputError(f"{path}: has {field_count:,} fields per point; at most {MAX_FIELD_COUNT:,} are read")
    if point_count > 8 * file_size or point_count * field_count > _MAX_VALUES_PER_BYTE * file_size:
        raise make_truncation_error(path, point_count, f"{file_size:,} bytes", f"points of {field_count:,} fields")
    require_point_count_within_limit(path, point_count)


def _read_station(file: Any, header: Any, path: Path) -> _Station:
    from pye57 import libe57

    prototype = libe57.StructureNode(header.points.prototype())
    fields = _read_fields(file, header, prototype, path)
    xyz = _apply_pose(_extract_coordinates(fields), header.node)
    for flag, names in _FIELDS_BY_INVALID_FLAG.items():
        if flag in fields and fields[flag].any():
            for name in fields.keys() & set(names):
                fields[name] = np.where(fields[flag], np.float32("nan"), fields[name])
    if "returnIndex" in fields:
        fields["returnIndex"] += 1  # E57 counts from 0.
    limits = {
        _COLUMN_NAMES.get(name, name): _find_limits(header.node, prototype[name], name, fields[name])
        for name in (*_COLOR_FIELDS, "intensity")
        if name in fields
    }
    columns = dict(zip(AXES, xyz, strict=True))
    return _Station(columns | {_COLUMN_NAMES.get(name, name): values for name, values in fields.items()}, limits)


def _read_fields(file: Any, header: Any, prototype: Any, path: Path) -> dict[str, Array]:
    """Returns every numeric field of a scan. pye57's own reader knows only some, and truncates colour to 8 bits."""
    from pye57 import libe57

    fields = {}
    for name in header.point_fields:
        node = prototype[name]
        if isinstance(node, libe57.IntegerNode) and node.minimum() >= 0 and node.maximum() < 2**16:
            max_value = node.maximum() + (name == "returnIndex")  # It is incremented later.
            fields[name] = np.empty(header.point_count, np.uint8 if max_value <= 255 else np.uint16)
        elif isinstance(node, libe57.IntegerNode | libe57.ScaledIntegerNode | libe57.FloatNode):
            is_single = name == "intensity" and isinstance(node, libe57.FloatNode)
            fields[name] = np.empty(header.point_count, np.float32 if is_single else np.float64)
    if header.point_count:
        buffers = libe57.VectorSourceDestBuffer()
        for name, values in fields.items():
            buffers.append(libe57.SourceDestBuffer(file.image_file, name, values, len(values), True, True))
        reader = header.points.reader(buffers)
        read_count = reader.read()
        reader.close()
        if read_count != header.point_count:
            raise make_truncation_error(path, header.point_count, read_count)
    return fields


def _extract_coordinates(fields: dict[str, Array]) -> list[Array]:
    """Removes the position from `fields` and returns it as (N,) x, y and z, which are NaN where it is invalid."""
    from pye57.utils import convert_spherical_to_cartesian

    cartesian_state = fields.pop("cartesianInvalidState", None)
    spherical_state = fields.pop("sphericalInvalidState", None)
    if fields.keys() >= set(_CARTESIAN_FIELDS):
        xyz = [fields.pop(name) for name in _CARTESIAN_FIELDS]
        state = spherical_state if cartesian_state is None else cartesian_state
    else:
        spherical = np.column_stack([fields.pop(name) for name in _SPHERICAL_FIELDS])
        xyz = list(convert_spherical_to_cartesian(spherical.astype(np.float64, copy=False)).T)
        state = cartesian_state if spherical_state is None else spherical_state
    return xyz if state is None or not state.any() else [np.where(state, np.nan, axis) for axis in xyz]


def _apply_pose(xyz: list[Array], scan_node: Any) -> list[Array]:
    """Returns the (N,) `xyz` in the file's frame. The components of a pose may be stored in any order."""
    quaternion = np.array([_read_number(scan_node, "pose", "rotation", name) or 0.0 for name in "wxyz"])
    translation = np.array([_read_number(scan_node, "pose", "translation", name) or 0.0 for name in "xyz"])
    if quaternion[1:].any():
        w, x, y, z = quaternion / np.linalg.norm(quaternion)
        cross_product = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        xyz = list((np.eye(3) + 2 * w * cross_product + 2 * cross_product @ cross_product) @ xyz)
    return [axis + offset for axis, offset in zip(xyz, translation, strict=True)] if translation.any() else xyz


def _read_number(node: Any, *names: str) -> float | None:
    """Returns the value at the path `names` below `node`, or None if it is not defined."""
    for name in names:
        if not node.isDefined(name):
            return None
        node = node[name]
    return float(node.scaledValue() if hasattr(node, "scaledValue") else node.value())


def _find_limits(scan_node: Any, field_node: Any, name: str, values: Array) -> _Limits:
    """Returns the range of the sensor that recorded the colour or intensity field `name`.

    It is the first of these that contains `values`: the scan's stated limits, the bounds of an integer field, the
    usual ranges, and the range of `values`.
    """
    from pye57 import libe57

    is_color = name in _COLOR_FIELDS
    group = "colorLimits" if is_color else "intensityLimits"
    candidates = [
        (
            _read_number(scan_node, group, f"{name}Minimum") or 0.0,
            _read_number(scan_node, group, f"{name}Maximum") or 0.0,
        )
    ]
    if isinstance(field_node, libe57.IntegerNode) and field_node.maximum() < 2**16:
        if not is_color or field_node.maximum() >= 255:  # Some programs give the bounds of the data.
            candidates.append((0 if is_color else field_node.minimum(), field_node.maximum()))
    else:
        candidates.append((0, 1))
    if is_color:
        candidates += [(0, 255), (0, 65535)]
    lowest, highest = (float(np.fmin.reduce(values)), float(np.fmax.reduce(values))) if len(values) else (0.0, 0.0)
    for low, high in candidates:
        tolerance = 1e-6 * (high - low)  # Limits are often rounded to single precision.
        if low < high and not (lowest < low - tolerance or highest > high + tolerance):
            return low, high
    return lowest, highest


def _merge_stations(stations: list[_Station]) -> dict[str, Array]:
    """Concatenates the columns of `stations`, with colour and intensity each on a common scale."""
    stations_with_points = [station for station in stations if len(station)] or stations
    if not stations:
        return dict.fromkeys(AXES, np.empty(0))
    _scale_colors(stations_with_points)
    _scale_intensities(stations_with_points)
    columns = {}
    for name in dict.fromkeys(name for station in stations_with_points for name in station.columns):
        fill_value = np.float32("nan") if name in (*COLORS, "intensity", "raw_intensity") else np.uint8(0)
        parts = [
            station.columns[name] if name in station.columns else np.full(len(station), fill_value)
            for station in stations_with_points
        ]
        columns[name] = parts[0] if len(parts) == 1 else np.concatenate(parts)
    scan_indices = np.arange(len(stations), dtype=np.promote_types(np.uint16, np.min_scalar_type(len(stations))))
    return columns | {"scan_index": np.repeat(scan_indices, list(map(len, stations)))}


def _scale_colors(stations: list[_Station]) -> None:
    """Converts colours to 16 bits in place, unless all scans have 8 bits or all have 16."""
    channels = [(station, name) for station in stations for name in COLORS if name in station.columns]
    if {station.limits[name] for station, name in channels} in ({(0, 255)}, {(0, 65535)}):
        return
    for station, name in channels:
        values = np.rint(_normalize_values(station.columns[name], station.limits[name]) * 65535)
        station.columns[name] = values if np.isnan(values).any() else values.astype(np.uint16)


def _scale_intensities(stations: list[_Station]) -> None:
    """Converts intensities to [0, 1] in place if the scans' limits differ, and keeps the stored values."""
    stations = [station for station in stations if "intensity" in station.columns]
    if len({station.limits["intensity"] for station in stations}) > 1:
        for station in stations:
            station.columns["raw_intensity"] = station.columns["intensity"]
            station.columns["intensity"] = _normalize_values(station.columns["intensity"], station.limits["intensity"])


def _normalize_values(values: Array, limits: _Limits) -> Array:
    """Maps `limits` to [0, 1] in float32."""
    low, high = limits
    normalized: Array = np.clip((values - np.float64(low)) / (high - low or 1), 0, 1).astype(np.float32)
    return normalized
