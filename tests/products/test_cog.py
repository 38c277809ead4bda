"""The layout of Cloud Optimized GeoTIFFs, as GDAL reads it."""

import io

import numpy as np
import pyproj
import pytest
import rasterio

from pointseg.products import cog
from pointseg.products.raster import Grid, Raster


@pytest.mark.parametrize("is_bigtiff", [False, True])
def test_layout_values_and_overviews(tmp_path, monkeypatch, is_bigtiff):
    if is_bigtiff:
        monkeypatch.setattr(cog, "_MAX_CLASSIC_BYTES", 0)
        monkeypatch.setattr(cog, "_MAX_DENSE_TILE_COUNT", 0)
    grid = Grid(0.5, 1000, -2000, 88, 40)
    expected = np.random.default_rng(0).normal(size=grid.shape).astype(np.float32)
    expected[:32, 32:64] = np.nan
    writer = cog.CogWriter(io.BytesIO(), grid, 32)
    for position in [(0, 0), (1, 0), (1, 1), (0, 2), (1, 2)]:
        block = grid.get_block(*position, 32)
        writer.add_tile(Raster(expected[grid.get_slices(block)], block))
    path = tmp_path / "raster.tif"
    writer.write_file(path, pyproj.CRS("EPSG:2154+5720"), "metre")

    assert path.read_bytes()[:3] == (b"II+" if is_bigtiff else b"II*")
    with rasterio.open(path) as dataset:
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert [part.to_epsg() for part in pyproj.CRS(dataset.crs).sub_crs_list] == [2154, 5720]
        assert tuple(dataset.bounds) == (500, 980, 544, 1000)
        assert dataset.overviews(1) == [2, 4]
        np.testing.assert_array_equal(dataset.read(1, masked=True).filled(np.nan), expected)
        overview = dataset.read(1, masked=True, out_shape=(10, 22)).filled(np.nan)
        np.testing.assert_allclose(overview, expected.reshape(10, 4, 22, 4).mean(axis=(1, 3)), atol=1e-6)
        # Directories come first, then the tiles from the smallest overview to the full resolution.
        items = [("IFD_OFFSET", level) for level in (None, 0, 1)]
        items += [("BLOCK_OFFSET_0_0", level) for level in (1, 0, None)]
        items += [("BLOCK_OFFSET_2_0", None), ("BLOCK_OFFSET_0_1", None)]
        offsets = [int(dataset.get_tag_item(name, "TIFF", bidx=1, ovr=level)) for name, level in items]
    assert offsets == sorted(offsets)
