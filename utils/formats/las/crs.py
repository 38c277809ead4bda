"""The coordinate reference system (CRS) of a LAS file, and the units that follow from it."""

import contextlib
import re

import pyproj

from pointseg.utils.cloud import UNREADABLE_UNITS, Units
from pointseg.utils.formats.las.geotiff import DIRECTORY_KEY, GeoKeys
from pointseg.utils.formats.las.header import WKT_BIT, LasHeader

_WKT_KEY = (b"LASF_Projection", 2112)
# PDAL's record for WKT2 and libLAS's copy of the WKT. They are used if the standard records give no CRS.
_NONSTANDARD_WKT_KEYS = ((b"LASF_Projection", 4224), (b"liblas", 2112))

_PROJECTED_NODE = re.compile(r"\b(PROJCS|PROJCRS)\s*\[", re.IGNORECASE)
_GEOGRAPHIC_NODE = re.compile(r"\b(GEOGCS|GEOGCRS|GEOCCS|GEODCRS)\s*\[", re.IGNORECASE)
_VERTICAL_NODE = re.compile(r"\b(VERT_CS|VERTCS|VERTCRS)\s*\[", re.IGNORECASE)
_PROJECTION_NODE = re.compile(r"\b(PROJECTION\s*\[|CS\s*\[\s*Cartesian)", re.IGNORECASE)
_UNIT_NODE = re.compile(r'\b(?:LENGTH)?UNIT\s*\[\s*"([^"]*)"\s*,\s*(\d*\.?\d+(?:e-?\d+)?)\s*[],]', re.IGNORECASE)
_WKT1_ROOT = re.compile(r"\s*(COMPD_CS|PROJCS|GEOGCS|LOCAL_CS)\s*\[")


def read_crs(header: LasHeader) -> tuple[pyproj.CRS | None, Units | None]:
    """Returns the CRS and the units that `header` declares.

    The horizontal and the vertical part are each taken from the first source that has them: the WKT record, the
    GeoTIFF keys, and then any other WKT record. Without a vertical unit, z has the linear unit of x and y, or metres.

    Returns:
        The CRS, or None if it is absent or cannot be built; and the units, which are None if the file declares no
        CRS and `UNREADABLE_UNITS` if it declares one that gives no unit.
    """
    keys = GeoKeys(header)
    texts = _get_wkt_texts(header, _WKT_KEY)
    crs = _parse_first(texts) or keys.build_horizontal_crs()
    if crs is None:
        texts += _get_wkt_texts(header, *_NONSTANDARD_WKT_KEYS)
        crs = _parse_first(texts)

    vertical_size = _get_vertical_unit_size(crs)
    if vertical_size is None:
        vertical_crs = next(filter(None, map(_parse_vertical_node, texts)), None) or keys.build_vertical_crs()
        vertical_size = _get_vertical_unit_size(vertical_crs) or next(
            filter(None, map(_find_vertical_unit, texts)), None
        )
        if crs and vertical_crs:
            with contextlib.suppress(pyproj.exceptions.CRSError):  # Not every pair forms a valid compound CRS.
                crs = pyproj.CRS(pyproj.crs.CompoundCRS(f"{crs.name} + {vertical_crs.name}", [crs, vertical_crs]))

    if crs.is_geographic if crs else keys.is_geographic:
        return crs, Units(None, vertical_size or 1.0)
    if crs:
        horizontal_size = crs.axis_info[0].unit_conversion_factor
    elif unit := keys.get_horizontal_unit():
        horizontal_size = unit["conversion_factor"]
    elif not (horizontal_size := next(filter(None, map(_find_horizontal_unit, texts)), 0.0)):
        return None, UNREADABLE_UNITS if texts or keys.declares_crs else None
    projection = _get_horizontal_component(crs) if crs and crs.is_projected else None
    return crs, Units(horizontal_size, vertical_size or horizontal_size, projection)


def store_crs_as_wkt(header: LasHeader, crs: pyproj.CRS | None) -> None:
    """Declares `crs` in `header` as point formats 6 to 10 require: in WKT1, with the WKT bit set.

    A WKT1 record that already holds the whole CRS is kept, and so are GeoTIFF keys. If `crs` is None because the keys
    could not be converted, the bit is left as it is, so that readers still use the keys.
    """
    texts = _get_wkt_texts(header, _WKT_KEY)
    if crs and not (texts and _WKT1_ROOT.match(texts[0]) and _parse_wkt(texts[0]) == crs):
        try:
            text = crs.to_wkt("WKT1_GDAL", output_axis_rule=True)
        except pyproj.exceptions.CRSError:  # WKT1 cannot express this CRS. PDAL and laspy also read WKT2.
            text = crs.to_wkt()
        header.set_vlr(_WKT_KEY, text.encode() + b"\0", b"OGC coordinate system WKT")
    if crs or not header.find_records(DIRECTORY_KEY):
        header.fields["global_encoding"] |= WKT_BIT


def _get_wkt_texts(header: LasHeader, *keys: tuple[bytes, int]) -> list[str]:
    """Returns the text of the records with `keys`, without placeholders that declare nothing."""
    texts = [record.payload.partition(b"\0")[0].decode(errors="replace") for record in header.find_records(*keys)]
    is_placeholder = re.compile(r'\W*(unknown|none|null)?\W*|LOCAL_CS\[.*UNIT\["unknown",.*', re.IGNORECASE).fullmatch
    return [text for text in texts if not is_placeholder(text)]


def _parse_wkt(text: str) -> pyproj.CRS | None:
    try:
        return pyproj.CRS.from_wkt(text)
    except pyproj.exceptions.CRSError:
        return None


def _parse_first(texts: list[str]) -> pyproj.CRS | None:
    """Returns the first CRS with horizontal axes. From malformed WKT, only the horizontal node is parsed."""
    for text in texts:
        # The geographic node of a projected CRS is only its datum, and says nothing about the coordinates.
        is_projected = _PROJECTED_NODE.search(text) or _PROJECTION_NODE.search(text)
        crs = _parse_wkt(text) or _parse_node(text, _PROJECTED_NODE if is_projected else _GEOGRAPHIC_NODE)
        if crs and len(crs.axis_info) > 1:
            return crs
    return None


def _parse_node(text: str, start_pattern: re.Pattern[str]) -> pyproj.CRS | None:
    """Parses the first node of `text` that begins with `start_pattern`, up to its closing bracket."""
    if start := start_pattern.search(text):
        depth = 0
        for token in re.compile(r'"[^"]*"|[][]').finditer(text, start.start()):
            depth += {"[": 1, "]": -1}.get(token[0], 0)
            if depth == 0:
                return _parse_wkt(text[start.start() : token.end()])
    return None


def _parse_vertical_node(text: str) -> pyproj.CRS | None:
    """Parses a vertical CRS that is not attached to the horizontal one correctly."""
    return _parse_node(text, _VERTICAL_NODE) if _find_vertical_unit(text) else None


def _find_horizontal_unit(text: str) -> float | None:
    """Returns the metres per unit that follow the projection in unparsable WKT."""
    return _find_unit_after(_VERTICAL_NODE.split(text)[0], _PROJECTION_NODE)


def _find_vertical_unit(text: str) -> float | None:
    return _find_unit_after(text, _VERTICAL_NODE)


def _find_unit_after(text: str, start_pattern: re.Pattern[str]) -> float | None:
    start = start_pattern.search(text)
    unit = start and _UNIT_NODE.search(text, start.end())
    if not unit:
        return None
    name, size = unit[1].lower(), float(unit[2])
    # libLAS writes UNIT["US survey foot",1.0], whose name and size contradict each other.
    return None if size == 1 and ("foot" in name or "feet" in name) else size


def _get_vertical_unit_size(crs: pyproj.CRS | None) -> float | None:
    axes = crs.axis_info if crs else []
    return next((axis.unit_conversion_factor for axis in axes if axis.direction in ("up", "down")), None)


def _get_horizontal_component(crs: pyproj.CRS) -> pyproj.CRS:
    """Strips the vertical CRS and any datum transformation, which the scale factor does not depend on."""
    if crs.is_bound and crs.source_crs:
        return _get_horizontal_component(crs.source_crs)
    return _get_horizontal_component(crs.sub_crs_list[0]) if crs.is_compound else crs
