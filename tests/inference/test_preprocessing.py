"""Units, up axis and missing attributes."""

import dataclasses

import laspy
import numpy as np
import pyproj
import pytest
from support import assert_cli_error, make_airborne_tile, make_banded_room

import pointseg
from pointseg import Cloud, InputError, read, write
from pointseg.data_prep.features.scale_validation import TrainingDataStatistics, validate_scale
from pointseg.data_prep.features.scan_kind import draw_sample
from pointseg.inference.preprocessing import PipelineInput, preprocess_cloud
from pointseg.utils.cloud import Units

ROOM = make_banded_room(4097, (5.0, 4.0, 3.0))
XYZ, RGB = ROOM[:, :3].round(3), ROOM[:, 3:6]


@pytest.fixture(scope="module")
def expected_labels(segmenter):
    return segmenter.predict(XYZ, RGB).labels


def test_wrong_units_are_refused_before_tensorflow_loads(command, trained, tmp_path, monkeypatch):
    write(tmp_path / "scan.txt", Cloud(XYZ * 1000, RGB))
    (tmp_path / "tensorflow.py").write_text("raise RuntimeError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    process = command("predict.py", f"--model_path={trained}", "--input=scan.txt", "--output=out.txt", cwd=tmp_path)
    assert all(part in assert_cli_error(process) for part in ("scan.txt", "--units=mm", "--up_axis"))
    assert not (tmp_path / "out.txt").exists()


@pytest.mark.parametrize(("units", "factor"), [("mm", 1000), ("cm", 100), ("ft", 1 / 0.3048)])
def test_other_units_require_units_argument(segmenter, expected_labels, units, factor):
    with pytest.raises(InputError, match=f"--units={units},"):
        segmenter.predict(XYZ * factor, RGB)
    assert np.array_equal(segmenter.predict(XYZ * factor, RGB, units=units).labels, expected_labels)
    assert (segmenter.predict(XYZ[:200] * factor, RGB[:200], units="m").labels >= 0).all()


def test_scale_mismatch_with_crs_only_warns(segmenter, caplog):
    assert (segmenter.predict(Cloud(XYZ[:200] * 100, units=Units(1, 1))).labels >= 0).all()
    assert "expect poor labels" in caplog.text


def test_y_up_requires_up_axis_argument(segmenter, expected_labels, airborne_log_dir):
    y_up_xyz = XYZ[:, [0, 2, 1]] * (1, 1, -1)
    with pytest.raises(InputError, match="--up_axis=y"):
        segmenter.predict(y_up_xyz, RGB)
    assert np.array_equal(segmenter.predict(y_up_xyz, RGB, up_axis="y").labels, expected_labels)
    with pytest.raises(InputError, match="--up_axis=y"):
        pointseg.load(airborne_log_dir).predict(make_airborne_tile().xyz[:, [0, 2, 1]])


def test_up_axis_validation_separates_real_rooms(real_rooms):
    def is_accepted(xyz):
        try:
            validate_scale(draw_sample(xyz), TrainingDataStatistics(3.0, 4096, 1), "room", True, True)
        except InputError:
            return False
        return True

    rooms = [np.load(path)[:, :3] for path in real_rooms.glob("*/*.npy")]
    for axes in ([0, 1, 2], [1, 0, 2]):
        assert all(is_accepted(xyz[:, axes] * (1, sign, 1)) for xyz in rooms for sign in (1, -1))
    assert np.mean([is_accepted(xyz[:, axes]) for xyz in rooms for axes in ([0, 2, 1], [1, 2, 0])]) < 0.25


def test_absent_and_zero_color_are_equivalent(segmenter, tmp_path, caplog):
    confidences = []
    for name, rgb in (("a.xyz", None), ("b.las", None), ("c.las", 0 * RGB)):
        write(tmp_path / name, Cloud(XYZ, rgb))
        confidences.append(segmenter.predict(tmp_path / name).confidence)
        assert f"{name}: has no colour" in caplog.text
    assert np.array_equal(confidences[0], confidences[1])
    assert np.array_equal(confidences[0], confidences[2])


@pytest.mark.parametrize(("crs", "is_geographic"), [("EPSG:2263+5703", False), ("EPSG:4326", True)])
def test_crs_units_are_converted_to_metres(airborne_log_dir, tmp_path, crs, is_geographic):
    tile = make_airborne_tile(seed=1)
    x, y, z = (tile.xyz - tile.xyz.min(axis=0)).T
    projection = pyproj.Proj(proj="tmerc", lat_0=60, lon_0=9)
    x, y = projection(x, y, inverse=True) if is_geographic else (x / 0.3048, y / 0.3048)
    write(tmp_path / "no_crs.laz", dataclasses.replace(tile, xyz=np.column_stack([x, y, z])))
    las = laspy.read(tmp_path / "no_crs.laz")
    las.header.add_crs(pyproj.CRS(crs))
    las.write(tmp_path / "in.laz")
    segmenter, scan = pointseg.load(airborne_log_dir), read(tmp_path / "in.laz")
    cloud = preprocess_cloud(PipelineInput("in", scan.cloud()), segmenter.spec)
    np.testing.assert_allclose(np.ptp(cloud.xyz, axis=0), np.ptp(tile.xyz, axis=0), 1e-3)
    assert np.mean(segmenter.predict(scan).labels == tile.labels) > 0.95
    if is_geographic:
        with pytest.raises(InputError, match="degrees"):
            segmenter.predict(tmp_path / "no_crs.laz")
