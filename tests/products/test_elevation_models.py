"""The values of the terrain, surface and canopy height models."""

import numpy as np
import pytest
import rasterio
import shapely
from classified_scenes import ORIGIN, compute_terrain, make_scene, read_raster, write_las

from pointseg.products import point_store, terrain
from pointseg.products.derivation import derive_products
from pointseg.utils.geometry.terrain.ground_surface import GroundSurface

RASTERS = ["dtm", "dsm", "chm"]


def test_models_match_scene_without_noise_or_wires(tmp_path):
    xyz, classes = make_scene(80, 60, buildings=[shapely.box(10, 10, 30, 30)])
    is_crown = (np.linalg.norm(xyz[:, :2] - (55, 20), axis=1) < 8) & (np.arange(len(xyz)) % 4 > 0)
    xyz[is_crown, 2] += 15
    classes[is_crown] = 5
    parts = [(xyz, classes, np.zeros(len(xyz), bool))]
    lines = [(14, 150, False), (1, 150, False), (18, 400, False), (7, 20, False), (2, 150, True)]
    for index, (code, z, is_withheld) in enumerate(lines):
        line = np.linspace((1, 40.5 + 3 * index, z), (79, 40.5 + 3 * index, z), 300)
        parts.append((line, np.full(300, code), np.full(300, is_withheld)))
    xyz, classes, withheld = map(np.concatenate, zip(*parts, strict=True))
    paths = derive_products(write_las(tmp_path / "in.laz", xyz, classes, withheld=withheld), tmp_path / "out", RASTERS)

    (dtm, x, y), (dsm, *_), (chm, *_) = (read_raster(paths[name]) for name in RASTERS)
    assert dtm.shape == (60, 80)
    np.testing.assert_allclose(dtm, compute_terrain(x, y), atol=0.005)
    roof_distance, crown_distance = np.maximum(abs(x - 20), abs(y - 20)), np.hypot(x - 55, y - 20)
    np.testing.assert_allclose(dsm[roof_distance < 9], 130, atol=0.2)
    np.testing.assert_allclose(chm[crown_distance < 6], 15, atol=0.1)
    is_open = (roof_distance > 12) & (crown_distance > 10)
    np.testing.assert_array_equal(dsm[is_open], dtm[is_open])
    assert not chm[crown_distance > 10].any()


def test_water_is_terrain(tmp_path):
    xyz, classes = make_scene(40, 40)
    is_water = abs(xyz[:, 0] - 20) < 8
    xyz[is_water, 2], classes[is_water] = 90, 9
    dtm, x, _ = read_raster(derive_products(write_las(tmp_path / "in.las", xyz, classes), tmp_path, ["dtm"])["dtm"])
    np.testing.assert_allclose(dtm[5:-5][abs(x[5:-5] - 20) < 6], 90)


def test_outside_is_nodata_and_voids_are_filled(tmp_path):
    xyz, classes = make_scene(230, 230, density=1)
    is_kept = (xyz[:, :2].min(axis=1) < 110) & (np.linalg.norm(xyz[:, :2] - 50, axis=1) > 30)
    path = write_las(tmp_path / "in.las", xyz[is_kept], classes[is_kept])
    for raster_path in derive_products(path, tmp_path, RASTERS, 2).values():
        values, x, y = read_raster(raster_path)
        np.testing.assert_array_equal(np.isnan(values), np.minimum(x, y) > 110)


def test_blocks_match_one_surface_across_wide_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(point_store, "_BATCH_POINT_COUNT", 5000)
    monkeypatch.setattr(terrain, "_MAX_UNTHINNED_POINTS", 5000)
    roof = shapely.Point(130, 100).buffer(80)
    xyz, classes = make_scene(280, 200, 0.5, [roof], lambda x, y: 100 + 9 * np.sin(x / 11) * np.cos(y / 17))
    path = write_las(tmp_path / "in.las", xyz, classes)
    dtm, x, y = (image[40:-40, 40:-40] for image in read_raster(derive_products(path, tmp_path, ["dtm"], 0.25)["dtm"]))
    surface = GroundSurface(xyz[classes == 2].round(3), vertex_spacing=0.125)
    np.testing.assert_allclose(dtm.ravel(), surface.compute_elevation(np.c_[x.ravel(), y.ravel()]), atol=0.002)


def test_distant_tiles_give_small_file(tmp_path):
    xyz, classes = make_scene(30, 30)
    for index in range(2):
        write_las(tmp_path / "in" / f"{index}.las", xyz + index * np.array([100_000, 100_000, 0]), classes)
    path = derive_products(tmp_path / "in", tmp_path / "out", ["dtm"])["dtm"]
    assert path.stat().st_size < 1e6
    with rasterio.open(path) as dataset:
        actual = [value[0] for value in dataset.sample([ORIGIN[:2] + offset for offset in (10.5, 5000, 100_010.5)])]
        np.testing.assert_allclose(actual, [100.525, dataset.nodata, 100.525], atol=0.005)


@pytest.mark.parametrize(("density", "expected"), [(0.3, 5), (1, 2), (4, 1), (12, 0.5), (50, 0.25)])
def test_default_resolution_follows_density(tmp_path, density, expected):
    path = derive_products(write_las(tmp_path / "in.las", *make_scene(32, 32, density)), tmp_path, ["dtm"])["dtm"]
    with rasterio.open(path) as dataset:
        assert dataset.res == (expected, expected)
