"""The E57 reader, on files written with libE57Format."""

import itertools
import sys

import laspy
import numpy as np
import pytest
from format_samples import make_e57_fields, write_e57

from pointseg import InputError, read, write

XYZ = np.array([(1.0, 2, 3), (4, 5, 6), (7, 8, 9)])
COLOR_FIELDS = ("colorRed", "colorGreen", "colorBlue")


def make_color_scan(values, bounds, limits=None):
    fields = make_e57_fields(XYZ) | dict.fromkeys(COLOR_FIELDS, (values, bounds))
    if not limits:
        return fields, {}
    names = [name + bound for name in COLOR_FIELDS for bound in ("Minimum", "Maximum")]
    return fields, {"colorLimits": dict(zip(names, limits * 3, strict=True))}


def make_intensity_scan(values, bounds, limits=None):
    metadata = {"intensityLimits": {"intensityMinimum": limits[0], "intensityMaximum": limits[1]}} if limits else {}
    return make_e57_fields(XYZ) | {"intensity": (values, bounds)}, metadata


def read_scans(directory, *scans):
    write_e57(directory / "in.e57", *scans)
    return read(directory / "in.e57")


def test_pose_is_read_by_name(tmp_path):
    quarter_turn = {"w": 0.5**0.5, "x": 0.0, "y": 0.0, "z": 0.5**0.5}
    translation = {"z": 10, "y": 0.0, "x": 500_000.0}
    poses = [
        {"translation": translation, "rotation": dict(items)} for items in itertools.permutations(quarter_turn.items())
    ]
    poses += [{"translation": translation}, {"rotation": {"x": 0.5, "y": 0.5, "z": 0.5, "w": 0.5}}, {}]
    scan = read_scans(tmp_path, *((make_e57_fields(XYZ[:1]), {"pose": pose}) for pose in poses))
    expected = [(499_998, 1, 13)] * 24 + [(500_001, 2, 13), (3, 1, 2), (1, 2, 3)]
    write(tmp_path / "out.laz", scan, np.ones(27))
    output = laspy.read(tmp_path / "out.laz")
    np.testing.assert_allclose(output.xyz, expected, atol=1e-3, rtol=0)
    assert list(output.scan_index) == list(range(27))


def test_color_is_scaled_per_scan(tmp_path):
    scan = read_scans(
        tmp_path,
        make_color_scan([0, 51, 255], (0, 255), (0, 255)),
        make_color_scan([0, 13107, 65535], (0, 65535), (0, 65535)),
        make_color_scan([0, 51, 255], (0, 65535), (0, 255)),
        make_color_scan([0, 819, 4095], (0, 4095)),
        make_color_scan([0, 0.2, 1], None),
        make_color_scan([-1, -0.6, 1], None, (-1.0, 1.0)),
    )
    assert scan.cloud().rgb.tolist() == [[0] * 3, [51] * 3, [255] * 3] * 6


def test_intensity_is_scaled_per_scan(tmp_path):
    scan = read_scans(
        tmp_path,
        make_intensity_scan([0.1, 0.5, 1], None, (0.0, 1.0)),
        make_intensity_scan([200, 1000, 2000], (0, 4095), (0, 2000)),
        make_intensity_scan([-800, 0, 1000], (-1000, 1000)),
    )
    np.testing.assert_allclose(scan.cloud().intensity, [0.1, 0.5, 1] * 3, atol=1e-6)
    assert list(scan["raw_intensity"][3:]) == [200, 1000, 2000, -800, 0, 1000]


def test_intensity_with_common_limits_is_unchanged(tmp_path):
    scan = read_scans(tmp_path, *[make_intensity_scan([5, 6, 7], (0, 2047))] * 2)
    assert list(scan.cloud().intensity) == [5, 6, 7] * 2


def test_invalid_and_absent_values_are_missing(tmp_path):
    fields, metadata = make_color_scan([10, 30, 255], (0, 255))
    fields |= {
        "intensity": ([9, 0.25, 0.5], None),
        "isIntensityInvalid": ([1, 0, 0], (0, 1)),
        "cartesianInvalidState": ([0, 2, 0], (0, 2)),
        "isColorInvalid": ([0, 0, 1], (0, 1)),
    }
    scan = read_scans(tmp_path, (fields, metadata), (make_e57_fields(XYZ[:1]), {}))
    cloud = scan.cloud()
    np.testing.assert_array_equal(cloud.intensity, [np.nan, 0.25, 0.5, np.nan])
    np.testing.assert_array_equal(cloud.xyz[:, 0], [1, np.nan, 7, 1])
    np.testing.assert_array_equal(scan["red"], [10, 30, np.nan, np.nan])
    assert list(cloud.rgb[:, 0]) == [10, 30, 20, 20]
    write(tmp_path / "out.laz", scan, [2, 2, 2, 2])
    assert list(laspy.read(tmp_path / "out.laz").red >> 8) == [10, 30, 0, 0]


def test_excessive_constant_fields_are_refused(tmp_path):
    fields = make_e57_fields(np.zeros((20_000, 3)))
    fields = dict.fromkeys([*fields, *(f"field{index}" for index in range(100))], (np.zeros(20_000), (0, 0)))
    fields["cartesianX"] = (np.zeros(20_000), (0, 1))
    with pytest.raises(InputError, match="20,000 points of 103 fields"):
        read_scans(tmp_path, (fields, {}))


def test_missing_pye57_names_install_command(tmp_path, monkeypatch):
    write_e57(tmp_path / "in.e57", (make_e57_fields(XYZ), {}))
    monkeypatch.setitem(sys.modules, "pye57", None)
    monkeypatch.delitem(sys.modules, "pointseg.utils.formats.e57", raising=False)
    with pytest.raises(InputError, match=r"^\S*in\.e57: reading E57 needs pye57; run `pip install pye57`.*$"):
        read(tmp_path / "in.e57")
