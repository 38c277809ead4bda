"""The CRS and units of LAS files, and their conversion to WKT when the point format is upgraded."""

import struct

import numpy as np
import pyproj
import pytest
from las_support import WKT_KEY, Record, build_las, parse_las, read_wkt_with_pdal, save_bytes, write_labelled

from pointseg import InputError, read
from pointseg.utils.units import convert_to_metres

FOOT, US_FOOT = 0.3048, 1200 / 3937
FEET_WKT = pyproj.CRS("EPSG:2263").to_wkt("WKT1_GDAL")
METRE_HEIGHT_WKT = pyproj.CRS("EPSG:5703").to_wkt("WKT1_GDAL")
FOOT_HEIGHT_WKT = pyproj.CRS("EPSG:6360").to_wkt("WKT1_GDAL")
UTM_WKT = pyproj.CRS("EPSG:26918").to_wkt("WKT1_GDAL")
NAVD88 = "North American Vertical Datum 1988"
USER_DEFINED = {1024: 1, 2048: 4269, 3072: 32767, 3074: 32767, 3076: 9003}


def save_with_crs(directory, keys=None, wkt=None):
    """Writes LAS 1.2 with GeoTIFF `keys`, whose floats go into the doubles record, and with `wkt`."""
    vlrs = [] if wkt is None else [Record(*WKT_KEY, wkt.encode() + b"\0")]
    if keys:
        doubles = [value for value in keys.values() if isinstance(value, float)]
        entries = [
            (key, 34736, 1, doubles.index(value)) if isinstance(value, float) else (key, 0, 1, value)
            for key, value in sorted(keys.items())
        ]
        vlrs.append(Record(b"LASF_Projection", 34735, np.array([(1, 1, 0, len(keys)), *entries], "<u2").tobytes()))
        if doubles:
            vlrs.append(Record(b"LASF_Projection", 34736, struct.pack(f"<{len(doubles)}d", *doubles)))
    return save_bytes(directory / "in.las", build_las(np.ones((2, 20), np.uint8), 0, 2, vlrs))


@pytest.mark.parametrize(
    ("keys", "wkt", "expected_units"),
    [
        pytest.param(None, None, None, id="no_crs"),
        pytest.param({1024: 1}, "''", None, id="placeholders"),
        pytest.param(None, FEET_WKT, (US_FOOT, US_FOOT), id="wkt1"),
        pytest.param(None, pyproj.CRS("EPSG:26918+6360").to_wkt(), (1, US_FOOT), id="wkt2_compound"),
        pytest.param({1024: 2, 2048: 4326}, None, (None, 1), id="degrees"),
        pytest.param({3072: 2263, 4099: 9001}, None, (US_FOOT, 1), id="vertical_unit_key"),
        pytest.param({3072: 26918, 4096: 6360}, None, (1, US_FOOT), id="vertical_crs_key"),
        pytest.param({3072: 26918, 4096: 5703, 4099: 9002}, None, (1, FOOT), id="vertical_unit_overrides_code"),
        pytest.param({3072: 26918, 3076: 9003}, None, (US_FOOT, US_FOOT), id="linear_unit_overrides_code"),
        pytest.param({1024: 1, 2048: 4269, 3072: 32767, 3076: 9002}, None, (FOOT, FOOT), id="only_unit_key"),
        pytest.param({1024: 1, 3076: 32767, 3077: 0.5}, None, (0.5, 0.5), id="custom_unit"),
        pytest.param({3072: 26918, 4099: 9001}, FEET_WKT, (US_FOOT, 1), id="wkt_with_vertical_key"),
        pytest.param({3072: 2263}, "PROJCS[garbage", (US_FOOT, US_FOOT), id="unparsable_wkt_with_keys"),
        pytest.param(None, f'COMPD_CS["a",{FEET_WKT}],{METRE_HEIGHT_WKT}]', (US_FOOT, 1), id="early_bracket"),
        pytest.param(None, f'COMPD_CS["a",{UTM_WKT},{FOOT_HEIGHT_WKT[:-30]}', (1, US_FOOT), id="truncated_vertical"),
        pytest.param(None, f"{UTM_WKT},{FOOT_HEIGHT_WKT}", (1, US_FOOT), id="no_compound_node"),
        pytest.param(None, FEET_WKT[:-40], (US_FOOT, US_FOOT), id="truncated_after_unit"),
        pytest.param(None, FEET_WKT.replace("SPHEROID", "SPHERE"), (US_FOOT, US_FOOT), id="invalid_node"),
        pytest.param(None, f'{FEET_WKT[:-1]},VERTCS["a",UNIT["foot",1.0]]]', (US_FOOT, US_FOOT), id="liblas_unit"),
    ],
)
def test_units_are_read_from_any_record(tmp_path, keys, wkt, expected_units):
    units = read(save_with_crs(tmp_path, keys, wkt)).units
    assert (units and (units.horizontal, units.vertical)) == (expected_units and pytest.approx(expected_units))


@pytest.mark.parametrize(
    ("keys", "wkt"),
    [(None, "State Plane, feet"), (None, FEET_WKT[: FEET_WKT.index("PARAMETER")]), ({1024: 1, 3072: 1234}, None)],
    ids=["prose", "truncated_before_unit", "unknown_code"],
)
def test_unreadable_crs_requires_units(tmp_path, keys, wkt):
    cloud = read(save_with_crs(tmp_path, keys, wkt)).cloud()
    with pytest.raises(InputError, match=r"^in.las: .*--units"):
        convert_to_metres(cloud, "in.las")
    np.testing.assert_allclose(convert_to_metres(cloud, "in.las", "ft").xyz, cloud.xyz * FOOT)


@pytest.mark.parametrize(
    ("keys", "wkt", "expected_code", "expected_datum", "expected_units"),
    [
        ({1024: 1, 3072: 26918, 4096: 6360}, None, 26918, NAVD88, [1, 1, US_FOOT]),
        ({1024: 1, 3072: 2263, 4096: 5703, 4099: 9003}, None, 2263, NAVD88, [US_FOOT] * 3),
        ({1024: 1, 3072: 2263, 4096: 5103, 4099: 9001}, None, 2263, NAVD88, [US_FOOT, US_FOOT, 1]),
        ({1024: 1, 3072: 2263, 4099: 9001}, None, 2263, "unknown", [US_FOOT, US_FOOT, 1]),
        ({1024: 1, 3072: 2263, 4096: 5703}, FEET_WKT, 2263, NAVD88, [US_FOOT, US_FOOT, 1]),
        ({1024: 1, 3072: 2263, 4096: 5703}, "PROJCS[garbage", 2263, NAVD88, [US_FOOT, US_FOOT, 1]),
        (None, pyproj.CRS("EPSG:2263+5703").to_wkt(), 2263, NAVD88, [US_FOOT, US_FOOT, 1]),
    ],
    ids=["codes", "unit_override", "datum_code", "only_unit", "partial_wkt", "unparsable_wkt", "wkt2"],
)
def test_upgrade_writes_compound_crs_as_wkt1(tmp_path, keys, wkt, expected_code, expected_datum, expected_units):
    output = parse_las(write_labelled(save_with_crs(tmp_path, keys, wkt), code=65))
    (payload,) = output.get_payloads(WKT_KEY)
    assert output.header[6] & 0x10
    assert payload.startswith(b"COMPD_CS[")
    crs = pyproj.CRS(payload.rstrip(b"\0").decode())
    horizontal_crs, vertical_crs = crs.sub_crs_list
    assert (horizontal_crs.to_epsg(), vertical_crs.datum.name) == (expected_code, expected_datum)
    assert [axis.unit_conversion_factor for axis in crs.axis_info] == pytest.approx(expected_units)


@pytest.mark.parametrize(
    "keys",
    [
        {1024: 1, 3072: 26918, 3076: 9003, 4096: 6360},
        USER_DEFINED | {3074: 16018},
        USER_DEFINED | {3075: 1, 3080: -74.5, 3081: 38.8, 3082: 492125.0, 3083: 10.0, 3092: 0.9999},
        USER_DEFINED | {3075: 3, 3088: -133.6, 3089: 57.0, 3094: 323.1, 3096: 323.1, 3093: 0.9999, 3082: 5e4},
        USER_DEFINED | {3075: 7, 3080: -74.0, 3078: 41.0},
        USER_DEFINED | {3075: 8, 3078: 43.0, 3079: 45.5, 3084: -120.5, 3085: 41.75, 3086: 1312335.9, 3087: 5.0},
        USER_DEFINED | {3075: 11, 3078: 29.5, 3079: 45.5, 3080: -96.0, 3081: 23.0, 2048: 32767, 2050: 6269},
        USER_DEFINED | {3075: 16, 3080: 5.4, 3081: 52.2, 3092: 0.9999, 2048: 32767, 2057: 6377397.155, 2059: 299.15},
    ],
    ids=["unit_override", "projection_code", "tmerc", "omerc", "merc", "lcc", "aea", "sterea"],
)
def test_upgraded_crs_equals_pdal_reading_of_keys(tmp_path, keys):
    input_path = save_with_crs(tmp_path, keys)
    output_path = write_labelled(input_path, code=65)
    assert parse_las(output_path).get_payloads(WKT_KEY)
    expected, actual = (pyproj.Proj(read_wkt_with_pdal(path)) for path in (input_path, output_path))
    assert actual(9e5, 3e5, inverse=True) == pytest.approx(expected(9e5, 3e5, inverse=True), abs=1e-8)


def test_upgrade_leaves_unconvertible_keys_in_effect(tmp_path):
    output_path = write_labelled(save_with_crs(tmp_path, USER_DEFINED | {3075: 23}), code=65)
    assert not parse_las(output_path).header[6] & 0x10
    assert read(output_path).units.horizontal == pytest.approx(US_FOOT)
