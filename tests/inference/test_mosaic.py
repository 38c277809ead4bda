"""Adjoining files as context for each other."""

import dataclasses
import itertools
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest

import pointseg
from pointseg import Cloud, InputError, read, write
from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.data_prep.labels.class_schema import US3D
from pointseg.data_prep.synthetic.airborne import generate_airborne_scene
from pointseg.inference import partitioning
from pointseg.inference.buffers import BufferWidths
from pointseg.inference.files import mosaic_layout
from pointseg.inference.files.mosaic_cache import MosaicCache
from pointseg.inference.files.mosaic_layout import MosaicLayout
from pointseg.inference.options import ClassPolicy
from pointseg.utils.formats.las.stream import LasStream

ORIGIN = np.array([400_000, 5_900_000, 0])
SCENE = generate_airborne_scene(plots=4, density=4)
SCENE = dataclasses.replace(SCENE, xyz=(SCENE.xyz + ORIGIN).round(3), labels=None)
CUT = ORIGIN[:2] + 36  # Through the middle of the plots, and so of their buildings.
QUADRANTS = [np.flatnonzero((SCENE.xyz[:, :2] >= CUT) @ (1, 2) == index) for index in range(4)]


@pytest.fixture(scope="module")
def segmenter():
    return pointseg.load("aerial", votes=1)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_quadrants(indices=range(4)):
    for index in indices:
        write(f"in/{index}.laz", SCENE.select(QUADRANTS[index]))


def read_quadrants(directory):
    labels = np.empty(len(SCENE), int)
    for index, point_indices in enumerate(QUADRANTS):
        labels[point_indices] = read(f"{directory}/{index}.laz").labels()
    return labels


def write_square(name, x, y=0, side=100, crs=None, origin=ORIGIN, point_count=50):
    xyz = np.random.default_rng(x).random((point_count, 3)) * (side, side, 1)
    xyz[:2, :2] = (0, 0), (side, side)
    write(name, Cloud((xyz + origin + (x, y, 0)).round(3)))
    if crs:
        las = laspy.read(name)
        las.header.add_crs(pyproj.CRS(crs))
        las.write(name)


def create_layout(widths=BufferWidths(30, 30, 2)):  # noqa: B008
    return MosaicLayout(dict(enumerate(sorted(Path().rglob("*.las")))), ReadOptions(), widths)


@pytest.mark.parametrize("mode", ["grouped", "separate", "streamed"])
def test_borders_differ_from_whole_tile_no_more_than_interior(segmenter, monkeypatch, mode):
    expected = segmenter.predict(SCENE).labels
    if mode != "grouped":
        monkeypatch.setattr(mosaic_layout, "_MAX_GROUP_POINTS", 1)
    if mode == "streamed":  # Only the largest quadrant.
        monkeypatch.setattr(partitioning, "MAX_IN_MEMORY_POINTS", len(QUADRANTS[3]) - 1)
        monkeypatch.setattr(partitioning, "REGION_POINTS", 12_000)
    decoded_paths = []
    read_chunks = LasStream.read_chunks
    monkeypatch.setattr(
        LasStream, "read_chunks", lambda self: decoded_paths.append(self.path.name) or read_chunks(self)
    )
    monkeypatch.setattr("pointseg.inference.files.jobs.read", None)
    write_quadrants()
    pointseg.label_files(segmenter, "in", "out")
    assert sorted(decoded_paths) == ["0.laz", "1.laz", "2.laz", "3.laz"]
    assert not list(Path("out").glob(".partial*"))
    is_different = read_quadrants("out") != expected
    # Disagreement depends on the objects, so the interior strips also cross the middle of the plots.
    border_rate, *interior_rates = (
        is_different[np.abs(SCENE.xyz[:, :2] - CUT - offset).min(axis=1) < 4].mean() for offset in (0, -24, 24, 48)
    )
    assert border_rate <= max(interior_rates) + 0.01
    assert is_different.mean() < 0.02


def test_zero_buffer_labels_each_file_alone(segmenter):
    write_quadrants([0, 1])
    pointseg.label_files(segmenter, "in", "out", buffer=0)
    assert np.array_equal(read("out/0.laz").labels(), segmenter.predict("in/0.laz").labels)


def test_rerun_follows_neighbors_and_keeps_edited_output(segmenter, capsys):
    def count_labeled_files():
        pointseg.label_files(segmenter, "in", "out")
        return capsys.readouterr().out.count("points")

    write_quadrants([0])
    write("in/distant.laz", Cloud(SCENE.xyz[:50] + 5000))
    assert count_labeled_files() == 2
    write_quadrants([1])
    assert [count_labeled_files(), count_labeled_files()] == [2, 0]
    write("in/1.laz", SCENE.select(QUADRANTS[1][::2]), overwrite=True)
    Path("out/1.laz").unlink()
    assert count_labeled_files() == 2
    Path("in/1.laz").unlink()
    assert count_labeled_files() == 1
    assert np.array_equal(read("out/0.laz").labels(), segmenter.predict("in/0.laz").labels)

    write("out/0.laz", read("in/0.laz"), np.full(len(QUADRANTS[0]), 9), overwrite=True)
    write_quadrants([2])
    with pytest.raises(InputError, match="1 of 3"):
        count_labeled_files()
    assert "neighbours have changed, but it was edited" in capsys.readouterr().err
    assert (read("out/0.laz").labels() == 9).all()


def test_unreadable_neighbor_fails_alone(segmenter, monkeypatch, capsys):
    write_quadrants([0, 1])
    read_chunks = LasStream.read_chunks

    def fail_on_second_file(stream):
        if stream.path.name == "1.laz":
            raise InputError("1.laz: is damaged")
        return read_chunks(stream)

    monkeypatch.setattr(LasStream, "read_chunks", fail_on_second_file)
    with pytest.raises(InputError, match="1 of 2"):
        pointseg.label_files(segmenter, "in", "out")
    assert "error: 1.laz: is damaged" in capsys.readouterr().err
    assert [path.name for path in Path("out").glob("*.laz")] == ["0.laz"]


@pytest.mark.parametrize(
    ("files", "expected_groups"),
    [
        pytest.param({"a": {"x": 0}, "b": {"x": 101}, "c": {"x": 225}}, ["a b"], id="gap"),
        pytest.param({"a": {"x": 0, "crs": 32633}, "b": {"x": 100, "crs": 32633}}, ["a b"], id="same CRS"),
        pytest.param({"a": {"x": 0, "crs": 32633}, "b": {"x": 100, "crs": 32632}, "c": {"x": 200}}, [], id="other CRS"),
        pytest.param({"a": {"x": 0, "origin": 0}, "b": {"x": 100, "origin": 0}}, [], id="local coordinates"),
        pytest.param({"a": {"x": 0}, "a2": {"x": 30}, "b": {"x": 130}}, [], id="duplicates"),
        pytest.param({"a": {"x": 0}, "b": {"x": 100}, "merged": {"x": 0, "side": 200}}, ["a b"], id="merged copy"),
        pytest.param(
            {f"{year}/{name}": {"x": x} for year in (2019, 2023) for name, x in (("a", 0), ("b", 100))},
            ["2019/a 2019/b", "2023/a 2023/b"],
            id="repeat survey",
        ),
    ],
)
def test_layout_joins_only_adjoining_files_of_one_survey(files, expected_groups):
    for name, options in files.items():
        write_square(f"{name}.las", **options)
    groups = create_layout().groups
    assert [" ".join(str(file.path.with_suffix("")) for file in group.members) for group in groups] == expected_groups
    assert not any(group.neighbors for group in groups)


@pytest.mark.parametrize("overlap", [0, 10])
def test_buffer_has_each_near_point_once_and_thins_far_points(monkeypatch, overlap):
    monkeypatch.setattr(mosaic_layout, "_MAX_GROUP_POINTS", 1)
    xyz = (np.random.default_rng(0).random((60_000, 3)) * (300, 300, 1) + ORIGIN).round(3)
    codes = np.resize([1, 7, 10], len(xyz))
    for column, row in itertools.product(range(3), repeat=2):
        mask = (np.abs(xyz[:, :2] - ORIGIN[:2] - (100 * column + 50, 100 * row + 50)) < 50 + overlap / 2).all(axis=1)
        write(f"{column}{row}.las", Cloud(xyz[mask]), codes[mask])
    widths = BufferWidths(20, 60, 10)
    (group,) = (group for group in create_layout(widths).groups if group.members[0].path.stem == "11")
    cache = MosaicCache(Path("cache"), widths, ClassPolicy(US3D))
    assert not cache.add_files(group.neighbors)
    near, far = cache.load_buffer(group.members, group.neighbors, Cloud(xyz))

    def compute_distances(points):
        return np.abs(points[:, :2] - ORIGIN[:2] - 150).max(axis=1) - 50 - overlap / 2

    is_expected = (np.abs(compute_distances(xyz) - 10) < 10) & (codes != 7)
    assert len(near) == pytest.approx(np.count_nonzero(is_expected), rel=0.005)
    assert set(near.labels) == {-1, 10}
    assert (compute_distances(far.xyz).min(), compute_distances(far.xyz).max()) == pytest.approx((20, 60), abs=0.5)
    assert len(far) == pytest.approx(4 * ((220 + overlap) ** 2 - (140 + overlap) ** 2) / 100, rel=0.2)
    assert np.median(far.xyz[:, 2]) < 0.1
