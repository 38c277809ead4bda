"""Inputs, spatial references and outputs of `derive`."""

import subprocess
import sys

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from classified_scenes import ORIGIN, compute_terrain, make_scene, read_footprints, read_raster, write_las

from pointseg.products import footprints
from pointseg.products.derivation import derive_products
from pointseg.utils.errors import InputError

BUILDING = shapely.box(10, 12, 30, 28)


@pytest.fixture
def scene():
    return make_scene(40, 40, buildings=[BUILDING])


def test_command_writes_all_products(tmp_path, scene):
    path = write_las(tmp_path / "in.laz", *scene)
    arguments = [sys.executable, "-m", "pointseg.derive", f"--input={path}", "--output_dir=out", "--resolution=2"]
    subprocess.run(arguments, cwd=tmp_path, check=True)
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert names == ["chm.tif", "dsm.tif", "dtm.tif", "footprints.gpkg"]
    with rasterio.open(tmp_path / "out/dsm.tif") as dataset:
        assert (dataset.crs.to_epsg(), dataset.res) == (32632, (2, 2))
    assert read_footprints(tmp_path / "out/footprints.gpkg")[2] == "EPSG:32632"


def test_products_are_independent_of_tiling(tmp_path, scene):
    xyz, classes = scene
    xyz[:, 2] += np.random.default_rng(1).normal(0, 0.3, len(xyz)).round(3)
    xyz = xyz.round(3)
    quadrants = (xyz[:, 0] > 17.3) + 2 * (xyz[:, 1] > 21)
    for index in range(4):
        write_las(tmp_path / "tiles" / f"{index}.laz", xyz[quadrants == index], classes[quadrants == index])
    expected = derive_products(write_las(tmp_path / "whole.laz", xyz, classes), tmp_path / "whole")
    actual = derive_products(tmp_path / "tiles", tmp_path / "cut")
    for name in ("dtm", "dsm", "chm"):
        assert actual[name].read_bytes() == expected[name].read_bytes()
    np.testing.assert_equal(read_footprints(actual["footprints"]), read_footprints(expected["footprints"]))


@pytest.mark.parametrize(("crs", "z_scale"), [("EPSG:2263", 1200 / 3937), ("EPSG:2263+5703", 1.0)])
def test_feet_are_kept(tmp_path, scene, crs, z_scale):
    foot = 1200 / 3937
    paths = derive_products(write_las(tmp_path / "in.las", *scene, crs, scale=(foot, foot, z_scale)), tmp_path)
    dtm, x, y = read_raster(paths["dtm"], foot)
    np.testing.assert_allclose((dtm * z_scale - compute_terrain(x, y))[1:-1, 1:-1], 0, atol=0.005)
    with rasterio.open(paths["dtm"]) as dataset:
        assert dataset.res == (3, 3)
        assert pyproj.CRS(dataset.crs).equals(crs)
    (polygon,), attributes, _ = read_footprints(paths["footprints"], foot)
    assert polygon.hausdorff_distance(BUILDING) < 0.6
    assert attributes["area"][0] * foot**2 == pytest.approx(polygon.area, abs=0.01)
    assert attributes["height"][0] * z_scale == pytest.approx(29, abs=0.1)


def test_table_with_y_up_and_missing_position(tmp_path, scene):
    xyz, classes = scene
    x, y, z = (xyz + ORIGIN).T
    table = np.vstack([np.column_stack([x, z, -y, classes]), [np.nan, 0, 0, 2]])
    np.save(tmp_path / "in.npy", table)
    paths = derive_products(tmp_path / "in.npy", tmp_path, up_axis="y", columns=["x", "y", "z", "label"])
    dtm, x, y = read_raster(paths["dtm"])
    np.testing.assert_allclose(dtm, compute_terrain(x, y), atol=0.005)
    assert len(read_footprints(paths["footprints"])[0]) == 1


@pytest.mark.parametrize(
    ("crs", "code", "message"),
    [
        ("EPSG:32633", 2, r"b\.las: has the CRS .*33N.*a\.las has the CRS .*32N"),
        (None, 2, r"b\.las: has no CRS"),
        ("EPSG:4326", 2, r"b\.las: .* in degrees"),
        ("EPSG:32632", 1, r"b\.las: has no ground points"),
    ],
)
def test_unsuitable_tile_is_refused(tmp_path, crs, code, message):
    xyz, classes = make_scene(50, 50)
    write_las(tmp_path / "in/a.las", xyz, classes)
    write_las(tmp_path / "in/b.las", xyz, code, crs)
    with pytest.raises(InputError, match=message):
        derive_products(tmp_path / "in", tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


def test_survey_without_ground_is_refused(tmp_path, scene):
    with pytest.raises(InputError, match="has no ground points"):
        derive_products(write_las(tmp_path / "in.las", scene[0], 6), tmp_path)


@pytest.mark.parametrize(("name", "value"), [("products", ["dem"]), ("resolution", 0), ("resolution", 1e4)])
def test_invalid_argument_is_refused(tmp_path, scene, name, value):
    with pytest.raises(InputError, match=f"{name} must be .*received"):
        derive_products(write_las(tmp_path / "in.las", *scene), tmp_path, **{name: value})


def test_missing_library_names_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(InputError, match=r"needs rasterio.*\[geo\]"):
        derive_products(tmp_path, tmp_path)


def test_product_is_replaced_only_by_successful_overwrite(tmp_path, scene, monkeypatch):
    path = write_las(tmp_path / "in.las", *scene)
    (tmp_path / "dtm.tif").write_text("earlier")
    with pytest.raises(InputError, match=r"dtm\.tif: exists already"):
        derive_products(path, tmp_path)
    monkeypatch.setattr(footprints, "write_footprints", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        derive_products(path, tmp_path, overwrite=True)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["dtm.tif", "in.las"]
    assert (tmp_path / "dtm.tif").read_text() == "earlier"
    assert read_raster(derive_products(path, tmp_path, ["dtm"], overwrite=True)["dtm"])[0].shape == (40, 40)
