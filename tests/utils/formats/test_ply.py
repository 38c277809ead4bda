"""The PLY reader and writer, with plyfile as the oracle."""

import numpy as np
import plyfile
import pytest
from format_samples import save_text
from hypothesis import given, settings
from hypothesis import strategies as st

from pointseg import InputError, read, write

XYZ = "property float x\nproperty float y\nproperty float z\n"


@pytest.mark.parametrize("encoding", ["ascii", "<", ">"])
def test_cloudcompare_mesh_keeps_faces_and_comments(tmp_path, encoding):
    fields = [("x", "f8"), ("y", "f8"), ("z", "f8"), ("scalar_label", "f4"), ("scalar_Classification", "f4")]
    vertices = np.array([(0.1, 0, 0, 1, 2), (1, 0, 0, 1, 6), (1, 1, 0, 1, np.nan), (0, 1, 1, 1, 6)], fields)
    faces = np.array([([0, 1, 2],), ([0, 1, 2, 3],)], [("vertex_indices", "O")])
    elements = [plyfile.PlyElement.describe(faces, "face"), plyfile.PlyElement.describe(vertices, "vertex")]
    order = encoding.replace("ascii", "=")
    plyfile.PlyData(elements, encoding == "ascii", order, ["by Xy"], ["CloudCompare"]).write(tmp_path / "in.ply")
    (tmp_path / "in.ply").write_bytes((tmp_path / "in.ply").read_bytes().replace(b"by Xy", "by Zoë ".encode()))
    scan = read(tmp_path / "in.ply")
    assert list(scan.labels("classification")) == [2, 6, -1, 6]
    write(tmp_path / "out.ply", scan, [9, 8, 7, 6], np.ones(4))
    (tmp_path / "out.ply").write_bytes((tmp_path / "out.ply").read_bytes().replace("by Zoë ".encode(), b"by Xy"))
    output = plyfile.PlyData.read(tmp_path / "out.ply")
    assert (output.text, output.comments, output.obj_info) == (encoding == "ascii", ["by Xy"], ["CloudCompare"])
    assert [list(face) for face in output["face"]["vertex_indices"]] == [[0, 1, 2], [0, 1, 2, 3]]
    assert list(output["vertex"]["scalar_label"]) == [9, 8, 7, 6]
    for name in ("x", "y", "z", "scalar_Classification"):
        np.testing.assert_array_equal(output["vertex"][name], vertices[name])


@settings(max_examples=40)
@given(
    encoding=st.sampled_from(["ascii", "<", ">"]),
    element_name=st.sampled_from(["vertex", "testing", "points"]),
    dtype=st.sampled_from(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]),
    length_type=st.sampled_from(["u1", "i2", "u4"]),
    list_lengths=st.lists(st.tuples(st.integers(1, 3), st.integers(1, 2)), max_size=4),
    order=st.permutations(range(3)),
)
def test_generated_file_matches_plyfile(
    tmp_path_factory, encoding, element_name, dtype, length_type, list_lengths, order
):
    directory = tmp_path_factory.mktemp("ply")
    points = np.array([(1, 2, 3, 4), (5, 6, 7, 8)], [("sem_class", dtype), ("x", "f4"), ("y", dtype), ("z", "f8")])
    faces = np.array(
        [(9, np.arange(first), 0.5, np.ones(second), 3) for first, second in list_lengths],
        [("flag", "u2"), ("vertex_indices", "O"), ("area", "f8"), ("texcoord", "O"), ("material", "u1")],
    )
    elements = [
        plyfile.PlyElement.describe(points, element_name),
        plyfile.PlyElement.describe(faces, "face", {"vertex_indices": length_type}, {"texcoord": dtype}),
        plyfile.PlyElement.describe(np.array([(1.5,)], [("view_px", "f4")]), "camera"),
    ]
    # plyfile writes the scalars beside a list in native order, whatever the header says.
    if encoding == ">":
        for name in ("flag", "area"):
            faces[name] = faces[name].byteswap()
    byte_order = encoding.replace("ascii", "=")
    plyfile.PlyData([elements[index] for index in order], encoding == "ascii", byte_order).write(directory / "in.ply")
    scan = read(directory / "in.ply")
    assert scan.xyz().tolist() == [[2, 3, 4], [6, 7, 8]]
    assert list(scan.labels()) == [1, 5]
    write(directory / "out.ply", scan, [9, -1], [0.5, 0.25])
    source, output = (plyfile.PlyData.read(directory / name) for name in ("in.ply", "out.ply"))
    assert output[element_name].data.tolist() == [(1, 2, 3, 4, 9, 0.5), (5, 6, 7, 8, -1, 0.25)]
    for name in ("face", "camera"):
        assert repr(output[name].data.tolist()) == repr(source[name].data.tolist())


@pytest.mark.parametrize(
    ("declarations", "cause"),
    [
        (f"element vertex {10**25}\n{XYZ}", "vertex rows"),
        (f"element vertex 1\n{XYZ}element face {10**15}\nproperty list uchar int indices\n", "face rows"),
        (f"element face 2\nproperty list uint double indices\nelement vertex 1\n{XYZ}", "face rows"),
        (f"element vertex 0\n{XYZ}" + "".join(f"property char p{i}\n" for i in range(20_000)), "20,003 properties"),
        (f"element a 1\n{XYZ}element b 1\n{XYZ}", "a and b all have x, y and z"),
        ("element edge 1\nproperty int start\n", r"none of its elements \(edge\)"),
        (f"element vertex 1\n{XYZ}property float x\n", "several properties named 'x'"),
        (f"element vertex 1\n{XYZ}property half w\n", "line 7.*half"),
        (f"element vertex 1\n{XYZ}property list uchar int views\n", "list property"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_header_is_refused(tmp_path, declarations, cause):
    content = f"ply\nformat binary_little_endian 1.0\n{declarations}end_header\n" + "A" * 64
    with pytest.raises(InputError, match=cause):
        read(save_text(tmp_path, content, "in.ply"))
