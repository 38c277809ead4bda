"""Conversion of GeoTIFF keys, the CRS encoding of LAS point formats 0 to 5, to pyproj objects."""

import contextlib
import enum
import functools
import struct
from typing import Any

import numpy as np
import pyproj
from pyproj.crs import CoordinateOperation, Datum, Ellipsoid  # type: ignore[attr-defined]

from pointseg.utils.formats.las.header import LasHeader

DIRECTORY_KEY = (b"LASF_Projection", 34735)
_DOUBLES_KEY = (b"LASF_Projection", 34736)
_USER_DEFINED = 32767
_METRE = 9001
_GEOGRAPHIC_MODEL, _PROJECTED_MODEL = 2, 1


class _Key(enum.IntEnum):
    MODEL_TYPE = 1024
    GEODETIC_CRS = 2048
    GEODETIC_DATUM = 2050
    ELLIPSOID = 2056
    SEMI_MAJOR_AXIS = 2057
    SEMI_MINOR_AXIS = 2058
    INVERSE_FLATTENING = 2059
    PROJECTED_CRS = 3072
    PROJECTION = 3074
    PROJECTION_METHOD = 3075
    LINEAR_UNIT = 3076
    LINEAR_UNIT_SIZE = 3077
    VERTICAL_CRS = 4096
    VERTICAL_DATUM = 4098
    VERTICAL_UNIT = 4099


# The WKT1 parameters of a projection, and the keys that may hold each. Writers use the keys for the natural origin,
# the false origin and the projection centre interchangeably.
_LATITUDE_KEYS, _LONGITUDE_KEYS = (3081, 3085, 3089), (3080, 3084, 3088, 3095)
_ORIGIN = {"latitude_of_origin": _LATITUDE_KEYS, "central_meridian": _LONGITUDE_KEYS}
_CENTER = {"latitude_of_center": _LATITUDE_KEYS, "longitude_of_center": _LONGITUDE_KEYS}
_PARALLELS = {"standard_parallel_1": (3078,), "standard_parallel_2": (3079,)}
_SCALE = {"scale_factor": (3092, 3093)}
_AZIMUTH = {"azimuth": (3094,), "rectified_grid_angle": (3096, 3094)}
_FALSE_ORIGIN = {"false_easting": (3082, 3086, 3090), "false_northing": (3083, 3087, 3091)}
# The WKT1 name and parameters of each value of PROJECTION_METHOD.
_METHODS: dict[int, tuple[str, dict[str, tuple[int, ...]]]] = {
    1: ("Transverse_Mercator", {**_ORIGIN, **_SCALE}),
    3: ("Hotine_Oblique_Mercator", {**_CENTER, **_AZIMUTH, **_SCALE}),
    7: ("Mercator_1SP", {**_ORIGIN, **_SCALE}),
    8: ("Lambert_Conformal_Conic_2SP", {**_ORIGIN, **_PARALLELS}),
    9: ("Lambert_Conformal_Conic_1SP", {**_ORIGIN, **_SCALE}),
    10: ("Lambert_Azimuthal_Equal_Area", {**_CENTER}),
    11: ("Albers_Conic_Equal_Area", {**_CENTER, **_PARALLELS}),
    15: ("Polar_Stereographic", {**_ORIGIN, **_SCALE}),
    16: ("Oblique_Stereographic", {**_ORIGIN, **_SCALE}),
    18: ("Cassini_Soldner", {**_ORIGIN}),
    22: ("Polyconic", {**_ORIGIN}),
}
_MERCATOR, _MERCATOR_2SP = 7, ("Mercator_2SP", {"central_meridian": _LONGITUDE_KEYS, "standard_parallel_1": (3078,)})


class GeoKeys:
    """The numeric GeoTIFF keys of a LAS file. All are absent if it has no key directory."""

    def __init__(self, header: LasHeader) -> None:
        directory = b"".join(record.payload for record in header.find_records(DIRECTORY_KEY)[:1])
        double_bytes = b"".join(record.payload for record in header.find_records(_DOUBLES_KEY)[:1])
        doubles = np.frombuffer(double_bytes, "<f8", len(double_bytes) // 8)
        self._codes: dict[int, int] = {}
        self._doubles: dict[int, float] = {}
        for key, location, _, value in struct.iter_unpack("<4H", directory[8 : len(directory) // 8 * 8]):
            if location == 0 and value:
                self._codes[key] = value
            elif location == _DOUBLES_KEY[1] and value < len(doubles):
                self._doubles[key] = float(doubles[value])

    @property
    def is_geographic(self) -> bool:
        return self._codes.get(_Key.MODEL_TYPE) == _GEOGRAPHIC_MODEL

    @property
    def declares_crs(self) -> bool:
        """Whether the keys identify a horizontal CRS, even one that cannot be built."""
        return _Key.PROJECTION_METHOD in self._codes or any(
            self._get_epsg_code(key) for key in (_Key.PROJECTED_CRS, _Key.PROJECTION, _Key.GEODETIC_CRS)
        )

    def get_horizontal_unit(self) -> dict[str, Any] | None:
        """Returns the unit of projected coordinates as PROJJSON, or None if no key gives it."""
        code = self._codes.get(_Key.LINEAR_UNIT)
        if code == _USER_DEFINED and self._doubles.get(_Key.LINEAR_UNIT_SIZE, 0) > 0:
            return {"type": "LinearUnit", "name": "custom", "conversion_factor": self._doubles[_Key.LINEAR_UNIT_SIZE]}
        return _get_linear_unit(code)

    def build_horizontal_crs(self) -> pyproj.CRS | None:
        """Returns the projected or geodetic CRS, or None if the keys do not define one completely."""
        with contextlib.suppress(pyproj.exceptions.CRSError):
            if code := self._get_epsg_code(_Key.PROJECTED_CRS):
                crs = pyproj.CRS.from_epsg(code)
                # US surveys often pair the code of a CRS in metres with a unit key for feet.
                return _replace_unit(crs, self.get_horizontal_unit()) if crs.is_projected else crs
            geodetic_crs = self._build_geodetic_crs()
            model_type = self._codes.get(_Key.MODEL_TYPE)
            has_projection = not self._codes.keys().isdisjoint((_Key.PROJECTION, _Key.PROJECTION_METHOD))
            is_projected = model_type == _PROJECTED_MODEL or (model_type is None and has_projection)
            if geodetic_crs and geodetic_crs.is_geographic and is_projected:
                return self._build_projected_crs(geodetic_crs)
            return geodetic_crs
        return None

    def build_vertical_crs(self) -> pyproj.CRS | None:
        """Returns the vertical CRS. Its datum is "unknown" if the keys give only a unit."""
        unit = _get_linear_unit(self._codes.get(_Key.VERTICAL_UNIT))
        code = self._get_epsg_code(_Key.VERTICAL_CRS)
        with contextlib.suppress(pyproj.exceptions.CRSError):
            if code and (crs := pyproj.CRS.from_epsg(code)).is_vertical:
                return _replace_unit(crs, unit)
        if unit is None:
            return None
        datum = {"type": "VerticalReferenceFrame", "name": "unknown"}
        # GeoTIFF 1.0 listed datum codes, such as 5103 for NAVD88, as values of the CRS key.
        if datum_code := self._get_epsg_code(_Key.VERTICAL_DATUM) or code:
            with contextlib.suppress(pyproj.exceptions.CRSError):
                candidate = Datum.from_epsg(datum_code).to_json_dict()
                datum = candidate if candidate["type"] == datum["type"] else datum
        axis = {"name": "Gravity-related height", "abbreviation": "H", "direction": "up", "unit": unit}
        axes = {"subtype": "vertical", "axis": [axis]}
        return pyproj.CRS({"type": "VerticalCRS", "name": datum["name"], "datum": datum, "coordinate_system": axes})

    def _get_epsg_code(self, key: _Key) -> int | None:
        code = self._codes.get(key)
        return code if code != _USER_DEFINED else None

    def _build_geodetic_crs(self) -> pyproj.CRS | None:
        if code := self._get_epsg_code(_Key.GEODETIC_CRS):
            return pyproj.CRS.from_epsg(code)
        if code := self._get_epsg_code(_Key.GEODETIC_DATUM):
            datum = Datum.from_epsg(code)
            return pyproj.CRS(pyproj.crs.GeographicCRS(datum.name, datum))
        if code := self._get_epsg_code(_Key.ELLIPSOID):
            ellipsoid = Ellipsoid.from_epsg(code)
            return pyproj.CRS(proj="longlat", a=ellipsoid.semi_major_metre, b=ellipsoid.semi_minor_metre)
        if semi_major_axis := self._doubles.get(_Key.SEMI_MAJOR_AXIS):
            if inverse_flattening := self._doubles.get(_Key.INVERSE_FLATTENING):
                return pyproj.CRS(proj="longlat", a=semi_major_axis, rf=inverse_flattening)
            semi_minor_axis = self._doubles.get(_Key.SEMI_MINOR_AXIS, semi_major_axis)
            return pyproj.CRS(proj="longlat", a=semi_major_axis, b=semi_minor_axis)
        return None

    def _build_projected_crs(self, geodetic_crs: pyproj.CRS) -> pyproj.CRS | None:
        """Builds a user-defined CRS from the EPSG code of a projection, or from a method and its parameters."""
        unit = self.get_horizontal_unit()
        if unit is None:
            return None
        if code := self._get_epsg_code(_Key.PROJECTION):
            conversion = CoordinateOperation.from_epsg(code)
            crs = pyproj.crs.ProjectedCRS(conversion, conversion.name, geodetic_crs=geodetic_crs)
            return _replace_unit(pyproj.CRS(crs), unit)
        method_code = self._codes.get(_Key.PROJECTION_METHOD, 0)
        if method_code not in _METHODS:
            return None
        method, parameters = _METHODS[method_code]
        if method_code == _MERCATOR and _PARALLELS["standard_parallel_1"][0] in self._doubles:
            method, parameters = _MERCATOR_2SP
        nodes = [geodetic_crs.to_wkt("WKT1_GDAL"), f'PROJECTION["{method}"]']
        for name, keys in {**parameters, **_FALSE_ORIGIN}.items():
            value = next((self._doubles[key] for key in keys if key in self._doubles), float(name in _SCALE))
            nodes.append(f'PARAMETER["{name}",{value!r}]')
        nodes.append(f'UNIT["{unit["name"]}",{unit["conversion_factor"]!r}]')
        return pyproj.CRS.from_wkt(f'PROJCS["{geodetic_crs.name} / {method}",{",".join(nodes)}]')


@functools.cache
def _get_linear_unit(code: int | None) -> dict[str, Any] | None:
    """Returns the PROJJSON of the EPSG linear unit `code`, or None if there is no such unit."""
    name, size = "metre", 1.0
    if code != _METRE:
        units = pyproj.database.get_units_map("EPSG", "linear").values() if code else ()
        unit = next((unit for unit in units if unit.code == str(code)), None)
        if unit is None:
            return None
        name, size = unit.name, unit.conv_factor
    return {"type": "LinearUnit", "name": name, "conversion_factor": size, "id": {"authority": "EPSG", "code": code}}


def _replace_unit(crs: pyproj.CRS, unit: dict[str, Any] | None) -> pyproj.CRS:
    """Returns `crs` with its axes in `unit`. A modified CRS no longer has its EPSG code."""
    if unit is None or abs(crs.axis_info[0].unit_conversion_factor / unit["conversion_factor"] - 1) < 1e-9:
        return crs
    if crs.is_compound:
        horizontal_crs, *other_components = crs.sub_crs_list
        return pyproj.CRS(pyproj.crs.CompoundCRS(crs.name, [_replace_unit(horizontal_crs, unit), *other_components]))
    definition = crs.to_json_dict()
    definition.pop("id", None)
    definition["name"] += f" ({unit['name']})"
    definition["coordinate_system"].pop("id", None)
    for axis in definition["coordinate_system"]["axis"]:
        axis["unit"] = unit
    return pyproj.CRS(definition)
