"""Conversion of coordinates to metres on the ground."""

import laspy
import numpy as np
import pyproj
import pytest

from pointseg import Cloud, InputError
from pointseg.utils.formats.las.scan import LasScan
from pointseg.utils.units import convert_to_metres

GROUND_XYZ = np.random.default_rng(0).uniform(-200, 200, (60, 3))


def project_tile(crs, longitude, latitude):
    """Returns the cloud of a LAS file in `crs` that holds GROUND_XYZ, centred on the given position."""
    local_crs = pyproj.CRS(proj="sterea", ellps="WGS84", lon_0=longitude, lat_0=latitude)
    x, y = pyproj.Transformer.from_crs(local_crs, pyproj.CRS(crs).to_2d(), always_xy=True).transform(*GROUND_XYZ.T[:2])
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(pyproj.CRS(crs).to_wkt("WKT1_GDAL")))
    header.offsets = np.array([x[0], y[0], 0])
    header.scales = np.array([1e-9, 1e-9, 1e-3] if pyproj.CRS(crs).is_geographic else [1e-3] * 3)
    las = laspy.LasData(header)
    las.x, las.y, las.z = x, y, GROUND_XYZ[:, 2]
    return LasScan.from_las_data(las).cloud()


def compute_distances(xyz):
    return np.linalg.norm(xyz[:, None] - xyz, axis=2)


@pytest.mark.parametrize(
    ("crs", "longitude", "latitude"),
    [
        pytest.param("EPSG:3857", 10, 61, id="web_mercator"),
        pytest.param("EPSG:3857+5703", -78, 0, id="web_mercator_at_equator"),
        pytest.param("EPSG:3031", 40, -88, id="polar_stereographic"),
        pytest.param("EPSG:5070", -120, 38, id="equal_area"),
        pytest.param("ESRI:54008", 60, 45, id="sheared"),
        pytest.param("+proj=merc +ellps=WGS84 +units=us-ft", -150, 61, id="feet"),
        pytest.param("EPSG:4326", 10, 61, id="degrees"),
    ],
)
def test_distances_are_ground_distances(crs, longitude, latitude):
    cloud = project_tile(crs, longitude, latitude)
    converted = convert_to_metres(cloud, "tile")
    np.testing.assert_allclose(
        compute_distances(converted.xyz[:, :2]), compute_distances(GROUND_XYZ[:, :2]), 3e-4, 5e-3
    )
    assert np.array_equal(convert_to_metres(converted, "tile").xyz, converted.xyz)
    parts = [
        convert_to_metres(cloud.select(part), "tile", sample=cloud).xyz for part in np.split(np.arange(60), [1, 9])
    ]
    assert np.array_equal(np.concatenate(parts), converted.xyz)


@pytest.mark.parametrize(
    ("crs", "longitude", "latitude"),
    [("EPSG:32632", 11.9, 61), ("EPSG:2193", 174.8, -36.8), ("EPSG:2154", 9.3, 41.5), ("EPSG:2154", -1.4, -6)],
    ids=["utm", "new_zealand", "corsica", "moved_to_local_origin"],
)
def test_coordinates_are_unchanged_without_real_distortion(crs, longitude, latitude):
    cloud = project_tile(crs, longitude, latitude)
    assert convert_to_metres(cloud, "tile").xyz is cloud.xyz


def test_explicit_units_override_projection():
    cloud = project_tile("EPSG:3857", 10, 61)
    assert np.array_equal(convert_to_metres(cloud, "tile", "m").xyz, cloud.xyz)


def test_y_up_is_rotated_not_mirrored():
    converted = convert_to_metres(Cloud(np.eye(3) * 1000), "room", "mm", "y")
    np.testing.assert_allclose(converted.xyz, [(1, 0, 0), (0, 0, 1), (0, -1, 0)])


@pytest.mark.parametrize("options", [{"units": "yard"}, {"up_axis": "x"}])
def test_invalid_option_is_named(options):
    ((name, value),) = options.items()
    with pytest.raises(InputError, match=f"{name} must be .*; received '{value}'"):
        convert_to_metres(Cloud(np.eye(3)), "room", **options)
