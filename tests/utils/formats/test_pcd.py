"""The PCD reader and writer, with pypcd4 as the oracle."""

import numpy as np
import pypcd4
import pytest
from format_samples import save_text

from pointseg import InputError, read, write


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
@pytest.mark.parametrize("color_type", ["F", "U", "F written as an integer"])
def test_organized_cloud_keeps_packed_color(tmp_path, encoding, color_type):
    words = np.array([0x102030, 0xFF00FF, 0x000001, 0xFFFFFF] * 25, np.uint32)
    color, x = words.view(np.float32) if color_type[0] == "F" else words, np.tile(np.float32([1, np.nan]), 50)
    cloud = pypcd4.PointCloud.from_points([x, x, x, color], ("x", "y", "z", "rgb"), [x.dtype] * 3 + [color.dtype])
    cloud.metadata = cloud.metadata.derive(width=20, height=5)
    cloud.save(tmp_path / "in.pcd", pypcd4.Encoding(encoding))
    if encoding == "ascii":
        rows = "".join(f"{a} {a} {a} {b!s}\n" for a, b in zip(x, color if color_type == "F" else words, strict=True))
        (tmp_path / "in.pcd").write_text(cloud.metadata.compose_header(pypcd4.Encoding.ASCII) + rows)
    write(tmp_path / "out.pcd", read(tmp_path / "in.pcd"), np.where(np.isnan(x), -1, 3), np.ones(100))
    assert read(tmp_path / "out.pcd").cloud().rgb[:4].tolist() == [[16, 32, 48], [255, 0, 255], [0, 0, 1], [255] * 3]
    output = pypcd4.PointCloud.from_path(tmp_path / "out.pcd")
    assert (output.metadata.width, output.metadata.height, output.metadata.data) == (20, 5, encoding)
    assert list(output.pc_data["label"][:2]) == [3, -1]
    np.testing.assert_array_equal(output.pc_data["x"], x)


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
@pytest.mark.parametrize(
    ("counts", "point_count", "cause"),
    [
        ("1 1 999999999", 1, "1,000,000,001 values per point"),
        ("1 1 999999999", 0, "1,000,000,001 values per point"),
        ("1 1 1 999999999", 1, "equally long"),
        ("1 1 1", 10**30, "says that it has|declares"),
    ],
)
def test_excessive_count_is_refused(tmp_path, encoding, counts, point_count, cause):
    header = f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT {counts}\nPOINTS {point_count}\nDATA {encoding}\n"
    with pytest.raises(InputError, match=cause):
        read(save_text(tmp_path, header + "1 2 3\n", "in.pcd"))
