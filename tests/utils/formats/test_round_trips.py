"""Round trips and conversions between all formats, and the errors for damaged files."""

import re
import struct

import numpy as np
import pytest
from format_samples import make_e57_fields, make_random_cloud, save_text, write_e57
from hypothesis import given, settings
from hypothesis import strategies as st

from pointseg import InputError, read, write
from pointseg.utils.formats.color import convert_to_8bit_color

WRITABLE_SUFFIXES = [".las", ".laz", ".ply", ".pcd", ".txt", ".xyz", ".pts", ".csv", ".asc", ".npy"]


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
@settings(max_examples=12)
@given(st.integers(0, 300), st.integers(0, 2**32), st.sampled_from([0, -7e5, 6e6]), st.sampled_from(WRITABLE_SUFFIXES))
def test_round_trip_preserves_points_and_labels(tmp_path_factory, suffix, point_count, seed, origin, second_suffix):
    directory, cloud = tmp_path_factory.mktemp("trip"), make_random_cloud(point_count, seed, origin)
    labels, confidence = np.arange(point_count) * 7 % 200, np.full(point_count, 0.25)
    write(directory / f"plain{suffix}", cloud)
    write(directory / f"labelled{second_suffix}", read(directory / f"plain{suffix}"), labels, confidence)
    scan = read(directory / f"labelled{second_suffix}")
    np.testing.assert_allclose(scan.xyz(), cloud.xyz, rtol=0, atol=1e-8)
    if point_count:
        assert np.array_equal(scan.cloud().rgb, cloud.rgb)
        assert np.array_equal(scan.labels(), labels)
        assert np.array_equal(scan[scan.roles["confidence"]], confidence)


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply", ".pcd", ".csv"])
def test_relabelling_adds_no_fields(tmp_path, suffix):
    first, second, direct = (tmp_path / f"{name}{suffix}" for name in "abc")
    write(first, make_random_cloud(50), np.zeros(50), np.ones(50))
    write(second, read(first), np.arange(50), np.full(50, 0.1234))
    write(direct, make_random_cloud(50), np.arange(50), np.full(50, 0.1234))
    assert second.read_bytes() == direct.read_bytes()


def test_color_depth_is_inferred_per_file():
    rgb = np.array([(0, 1, 2), (255, 128, 3)])
    for stored in (rgb.astype(np.uint16), rgb * 257, rgb * 256, rgb / 255, rgb.astype(np.float32)):
        assert np.array_equal(convert_to_8bit_color(stored, "scan"), rgb)
    assert convert_to_8bit_color(rgb * 0, "scan") is None


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".csv", ".txt"])
def test_vendor_confidence_is_kept(tmp_path, suffix):
    source = save_text(tmp_path, "x,y,z,confidence\n1,2,3,0.25\n", "vendor.csv")
    first, second = tmp_path / f"first{suffix}", tmp_path / f"second{suffix}"
    write(first, read(source), [7], [0.5])
    write(second, read(first), [8], [0.75])
    scan = read(second)
    assert [scan[name][0] for name in scan.names] == [1, 2, 3, 0.25, 8, 0.75]
    assert scan.roles["confidence"].endswith("predicted_confidence")


def set_excessive_point_count(content, suffix):
    if suffix in (".las", ".laz"):
        return content[:247] + struct.pack("<Q", 10**9) + content[255:]
    if suffix == ".npy":
        return content.replace(b"(3000, 6), }      ", b"(1000000000, 6), }")
    return re.sub(rb"(vertex |WIDTH |POINTS |\n)3000\n", rb"\g<1>1000000000\n", content)


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply", ".pcd", ".pts", ".npy", ".e57"])
def test_damaged_file_raises_one_line_error(tmp_path, suffix, capfd):
    intact, other = tmp_path / f"intact{suffix}", tmp_path / ("other.ply" if suffix != ".ply" else "other.las")
    if suffix == ".e57":
        write_e57(intact, (make_e57_fields(make_random_cloud(3000).xyz), {}))
    else:
        write(intact, make_random_cloud(3000))
    write(other, make_random_cloud(3000))
    content = intact.read_bytes()
    variants = [b"", content[:3], content[:100], content[: len(content) // 2], content[:-60], other.read_bytes()]
    for damaged in variants + [set_excessive_point_count(content, suffix)] * (suffix != ".e57"):
        (tmp_path / f"bad{suffix}").write_bytes(damaged)
        with pytest.raises(InputError, match=rf"^\S*bad\{suffix}[:,] [^\n]+$"):
            read(tmp_path / f"bad{suffix}")
    assert capfd.readouterr().err == ""
