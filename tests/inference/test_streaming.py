"""Large clouds, with reduced limits: regions, and LAS files that are read in chunks."""

import dataclasses
import math
import struct
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_airborne_tile

import pointseg
from pointseg import Cloud, InputError, read, write
from pointseg.data_prep.features.prepared_cloud import GlobalSample
from pointseg.data_prep.synthetic.airborne import generate_airborne_scene
from pointseg.inference import partitioning
from pointseg.inference.buffers import BufferWidths, find_lowest_points
from pointseg.inference.postprocessing import Postprocessor
from pointseg.inference.preprocessing import PipelineInput, split_by_mask
from pointseg.inference.segmenter import Segmenter
from pointseg.utils.system.spill_store import open_spill_store


def reduce_limits(monkeypatch, max_in_memory_points=20_000, region_points=9000):
    monkeypatch.setattr(partitioning, "MAX_IN_MEMORY_POINTS", max_in_memory_points)
    monkeypatch.setattr(partitioning, "REGION_POINTS", region_points)
    monkeypatch.setattr(partitioning, "CHUNK_POINTS", 7000)


@given(st.integers(0, 1000), st.integers(1, 9), st.sampled_from([0.01, 0.5, 30]))
def test_regions_partition_points_and_buffer_their_neighbors(seed, region_count, block_size):
    xyz = np.random.default_rng(seed).random((900, 3)) * (100, 60, 9)
    xyz[:3] = (np.nan, 0, 0), (5e4, 0, 0), (0, -np.inf, 0)
    with pytest.MonkeyPatch.context() as monkeypatch, open_spill_store(None) as store:
        reduce_limits(monkeypatch, region_points=math.ceil(900 / region_count))
        widths = BufferWidths(2.4 * block_size, 2.4 * block_size, 1)
        partition = partitioning.RegionPartition(GlobalSample(Cloud(xyz), 900), widths, store)
        partition.add_points([split_by_mask(Cloud(part)) for part in np.array_split(xyz, 4)], None, "cloud")
        regions = [partition.load_region(index) for index in range(region_count)]
    assert sorted(np.concatenate([region.point_indices for region in regions])) == list(range(900))
    for region in regions:
        np.testing.assert_array_equal(region.cloud.xyz[: region.core_count], xyz[region.point_indices])
        assert len(region.cloud) < 2 * 900 / region_count + 10
        core_xy = xyz[region.point_indices[region.point_indices > 2], :2]
        if block_size < 1 and len(core_xy):  # Wider buffers are subsampled.
            distances = np.linalg.norm(xyz[3:, None, :2] - core_xy, axis=2).min(axis=1)
            assert np.isin(xyz[3:][distances < 2 * block_size, 0], region.cloud.xyz[:, 0]).all()


@given(st.integers(0, 1000), st.integers(0, 300), st.sampled_from([0.1, 3, 1000]))
def test_lowest_points_match_brute_force(seed, point_count, cell_size):
    xyz = np.random.default_rng(seed).normal(0, 5, (point_count, 3))
    cells = np.floor(xyz[:, :2] / cell_size)
    ranks = ((cells[:, None] == cells).all(axis=2) & (xyz[:, None, 2] > xyz[:, 2])).sum(axis=1)
    assert np.array_equal(find_lowest_points(xyz, cell_size), np.flatnonzero(ranks < 4))


def test_far_buffer_has_lowest_points_beyond_near_buffer(monkeypatch):
    reduce_limits(monkeypatch, region_points=10_000)
    xyz = np.random.default_rng(0).random((20_000, 3)) * (100, 10, 1)
    with open_spill_store(None) as store:
        partition = partitioning.RegionPartition(GlobalSample(Cloud(xyz), 20_000), BufferWidths(5, 25, 2), store)
        partition.add_points([split_by_mask(Cloud(xyz))], None, "cloud")
        region = partition.load_region(0)
    border = region.cloud.xyz[: region.core_count, 0].max()
    assert len(region.drop_far_buffer().cloud) == pytest.approx(np.count_nonzero(xyz[:, 0] < border + 5), abs=5)
    x, _, z = region.cloud.xyz[-region.far_count :].T
    assert (x.min() - border, x.max() - border) == pytest.approx((5, 25), abs=0.5)
    assert region.far_count == pytest.approx(20 * 10, rel=0.15)  # Four in each cell of 4 square metres.
    assert z.max() < 0.3


@pytest.mark.parametrize("is_geographic", [False, True])
def test_streamed_output_equals_in_memory_output(airborne_log_dir, tmp_path, monkeypatch, is_geographic):
    reduce_limits(monkeypatch)
    tile = make_airborne_tile(30_000, 95)
    rgb = 300 * tile.labels[:, None] + (0, 1, 2)
    rgb[:7000] = 200, 9, 9  # The first chunk alone would be taken for 8-bit colour.
    if is_geographic:
        x, y, z = (tile.xyz - tile.xyz.min(axis=0)).T
        tile = dataclasses.replace(tile, xyz=np.column_stack([*pyproj.Proj(proj="tmerc")(x, y, inverse=True), z]))
    write(tmp_path / "no_crs.laz", dataclasses.replace(tile, rgb=rgb), np.resize([1, 1, 1, 7], 30_000))
    las = laspy.read(tmp_path / "no_crs.laz")
    las.header.add_crs(pyproj.CRS(4326 if is_geographic else 32633))
    las.evlrs.append(laspy.VLR("notes", 1, record_data=b"kept"))
    las.write(tmp_path / "in.laz")

    segmenter, scan = pointseg.load(airborne_log_dir), read(tmp_path / "in.laz")
    options = {"height_above_ground": True, "output_classes": [2, 6]}
    result = segmenter.predict(scan, **options)
    write(tmp_path / "memory.laz", scan, *result, dimensions=result.dimensions)
    monkeypatch.setattr("pointseg.inference.files.jobs.read", None)
    pointseg.label_files(segmenter, tmp_path / "in.laz", tmp_path / "out" / "streamed.laz", report=True, **options)
    assert (tmp_path / "out" / "streamed.laz").read_bytes() == (tmp_path / "memory.laz").read_bytes()
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "streamed.laz",
        "streamed.html",
        ".streamed.laz.receipt",
    }


@pytest.mark.parametrize("max_in_memory_points", [20_000, 25_000, 50_000], ids=["regions", "one region", "in memory"])
def test_excluded_points_do_not_affect_other_points(tmp_path, monkeypatch, max_in_memory_points):
    reduce_limits(monkeypatch, max_in_memory_points, 12_000)
    monkeypatch.setattr("pointseg.utils.geometry.cloud_statistics._MAX_SAMPLE_POINTS", 5000)
    tile = make_airborne_tile(30_000, 160)
    write(tmp_path / "tile.laz", dataclasses.replace(tile, rgb=40 * tile.labels[:, None] + (0, 1, 2)), np.ones(30_000))
    las = laspy.read(tmp_path / "tile.laz")
    kinds = np.arange(30_000) % 15
    is_included = kinds > 2
    las.classification = np.choose(np.minimum(kinds, 3), [7, 18, 6, 1])
    las.withheld = kinds == 2
    las.z = np.where(is_included, las.z, las.z - 30)
    las.x = np.where(is_included, las.x, las.x - 70)
    for name in ("intensity", "red"):
        las[name] = np.where(is_included, las[name], 60_000)
    las.write(tmp_path / "noisy.laz")
    las[is_included].write(tmp_path / "clean.laz")

    segmenter = pointseg.load("aerial", votes=1)
    for name in ("noisy", "clean"):
        pointseg.label_files(segmenter, tmp_path / f"{name}.laz", tmp_path / "out", height_above_ground=True)
    noisy, clean = (read(tmp_path / "out" / f"{name}.laz") for name in ("noisy", "clean"))
    assert len(set(clean["classification"])) > 2
    for name in ("classification", "confidence", "HeightAboveGround"):
        assert np.array_equal(noisy[name][is_included], clean[name])
    assert np.array_equal(noisy["classification"][~is_included], las.classification[~is_included])
    assert np.median(noisy["HeightAboveGround"][~is_included]) < -15


@pytest.mark.parametrize("network", ["pointnet", "leannet"])
def test_regions_match_single_region_and_expose_buffer_to_postprocessing(airborne_log_dir, monkeypatch, network):
    if network == "pointnet":
        segmenter, tile = Segmenter(airborne_log_dir), make_airborne_tile(40_000, 110, seed=4)
    else:
        segmenter, tile = (
            Segmenter(Path("aerial"), num_point=16384, votes=1),
            generate_airborne_scene(plots=4, density=4),
        )
    expected_labels = segmenter.predict(tile).labels
    labelled_buffer_counts = []

    class RecordingPostprocessor(Postprocessor):
        def __call__(self, region, prediction):
            class_indices, _ = prediction.select_top_class()
            assert len(class_indices) == len(region.cloud) > region.core_count
            labelled_buffer_counts.append(np.count_nonzero(class_indices[region.core_count :] >= 0))
            return super().__call__(region, prediction) | {"z": region.cloud.xyz[: region.core_count, 2]}

    reduce_limits(monkeypatch, 35_000, 25_000)
    pipeline = segmenter.create_pipeline(RecordingPostprocessor(segmenter.spec.dataset))
    dimensions = pipeline.predict_cloud(PipelineInput("tile", dataclasses.replace(tile, labels=None))).dimensions
    assert np.mean(dimensions["label"] == expected_labels) > 0.98
    assert np.array_equal(dimensions["z"], tile.xyz[:, 2])
    assert len(labelled_buffer_counts) > 1
    assert min(labelled_buffer_counts) > 0


def test_coincident_points_over_limit_are_refused(airborne_log_dir, monkeypatch):
    reduce_limits(monkeypatch)
    with pytest.raises(InputError, match="lie at one x and y"):
        pointseg.load(airborne_log_dir).predict(np.zeros((30_000, 3)), units="m", up_axis="z")


def test_oversized_files_are_refused_before_reading(tmp_path):
    with (tmp_path / "huge.ply").open("wb") as file:
        file.truncate(17 * 10**9)
    with pytest.raises(InputError, match=r"huge\.ply: .*16 GB"):
        read(tmp_path / "huge.ply")
    write(tmp_path / "huge.las", Cloud(np.zeros((1, 3))))
    with (tmp_path / "huge.las").open("r+b") as file:
        file.truncate(file.seek(0, 2) + 30 * (210_000_000 - 1))
        file.seek(247)
        file.write(struct.pack("<Q", 210_000_000))
    with pytest.raises(InputError, match="210,000,000 points"):
        read(tmp_path / "huge.las")
