"""LAS and LAZ: what is preserved, extra dimensions, point counts, label fields and conversion."""

import struct

import laspy
import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from las_support import (
    EXTRA_BYTES_KEY,
    LASZIP_KEY,
    Record,
    build_las,
    make_descriptor,
    make_points,
    parse_las,
    read_with_pdal,
    save_bytes,
    write_labelled,
)
from laspy.vlrs.vlrlist import VLRList
from support import SHARED, make_airborne_tile, require_dependency

from pointseg import Cloud, InputError, read, write
from pointseg.utils.formats.las.scan import LasScan, write_chunks
from pointseg.utils.formats.las.stream import CachedChunks, LasStream
from pointseg.utils.system.spill_store import open_spill_store

MAX_POINT_FORMAT_BY_MINOR_VERSION = {0: 1, 1: 1, 2: 3, 3: 5, 4: 10}
SCALAR_SIZES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8)
UINT8, INT8, UINT16, FLOAT32 = 1, 2, 3, 9

records = st.builds(
    Record,
    # The class table is a record that laspy parses and re-encodes.
    user_id=st.sampled_from([b"LASF_Spec", b"vendor\0garbage", b"sixteen_byte_id_", b"caf\xe9"]),
    record_id=st.sampled_from([0, 3, 100, 7000]),
    payload=st.binary(max_size=40),
    description=st.binary(max_size=32),
    reserved=st.binary(min_size=2, max_size=2),
)


@st.composite
def draw_descriptor(draw):
    """Returns a descriptor with a valid type and otherwise random bytes, and the size of its dimension."""
    data_type, options = draw(st.integers(0, 30)), draw(st.integers(1, 31))
    descriptor = bytearray(np.random.default_rng(draw(st.integers(0, 99))).bytes(192))
    descriptor[2:4] = data_type, options
    descriptor[4:36] = draw(st.sampled_from([b"Amplitude", b"intensity", b"X", b"", b"\xb5m", b"n" * 32])).ljust(
        32, b"\0"
    )
    size = SCALAR_SIZES[(data_type - 1) % 10] * ((data_type + 9) // 10) if data_type else options
    return bytes(descriptor), size


def make_las_data(point_format, version, crs=None):
    """Returns 40 records of random bytes, with a scaled extra dimension and a vendor's VLR."""
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.add_extra_dim(laspy.ExtraBytesParams("range", "3u2", scales=np.full(3, 0.1), offsets=np.zeros(3)))
    header.vlrs.append(laspy.VLR("survey", 7, "notes", b"kept"))
    if crs:
        header.add_crs(pyproj.CRS(crs))
    points = make_points(point_format, 40, 6).view(header.point_format.dtype())[:, 0]
    return laspy.LasData(header, laspy.PackedPointRecord(points, header.point_format))


def save_with_descriptors(path, descriptor_groups, extra_bytes):
    """Writes point format 6 with one Extra Bytes VLR per group. `extra_bytes` is (N, size) uint8."""
    points = np.hstack([np.zeros((len(extra_bytes), 30), np.uint8), extra_bytes])
    vlrs = [Record(*EXTRA_BYTES_KEY, b"".join(group)) for group in descriptor_groups]
    return save_bytes(path, build_las(points, 6, vlrs=vlrs))


def assert_dimensions_equal(actual, expected, excluded):
    for name in set(expected.point_format.dimension_names) - set(excluded):
        np.testing.assert_array_equal(np.asarray(actual[name]), np.asarray(expected[name]), name)


@settings(max_examples=120, deadline=None)
@given(st.data())
def test_labelling_preserves_every_other_byte(tmp_path_factory, data):
    minor_version = data.draw(st.sampled_from([0, 1, 2, 3, 4, 4, 4]))
    point_format = data.draw(st.integers(0, MAX_POINT_FORMAT_BY_MINOR_VERSION[minor_version]))
    descriptors = data.draw(st.lists(draw_descriptor(), max_size=4))
    undeclared_size = data.draw(st.sampled_from([0, 0, 3, 20]))
    seed, point_count = data.draw(st.integers(0, 999)), data.draw(st.integers(0, 30))
    points = make_points(point_format, point_count, sum(size for _, size in descriptors) + undeclared_size, seed)
    if point_format >= 9:  # LAZ output of wave packets from several scanner channels is refused.
        points[:, 15] &= 0b1100_1111
    vlrs = data.draw(st.lists(records, max_size=3))
    descriptor_bytes = b"".join(descriptor for descriptor, _ in descriptors)
    if descriptors:
        vlrs.insert(data.draw(st.integers(0, len(vlrs))), Record(*EXTRA_BYTES_KEY, descriptor_bytes, b"vendor's"))
    content = build_las(
        points,
        point_format,
        minor_version,
        vlrs,
        data.draw(st.lists(records, max_size=2)) if minor_version == 4 else [],
        compress=data.draw(st.booleans()),
        template=np.random.default_rng(seed).bytes(375),
        user_data=data.draw(st.binary(max_size=5)),
        padding=data.draw(st.binary(max_size=5)),
    )
    input_path = save_bytes(tmp_path_factory.mktemp("fidelity") / "in.laz", content)
    expected = parse_las(input_path)
    actual = parse_las(write_labelled(input_path, data.draw(st.sampled_from(["out.las", "out.laz"])), code=17))

    # The offset of the points, the VLR count, the compression bit, the record size and the offset of the EVLRs.
    layout_bytes = {*range(96, 107), *(range(235, 243) if minor_version == 4 else ())}
    assert len(actual.header) == len(expected.header)
    assert {index for index, byte in enumerate(expected.header) if actual.header[index] != byte} <= layout_bytes
    assert actual.header[104] & 0x7F == point_format
    assert (actual.padding, actual.evlrs) == (expected.padding, expected.evlrs)

    (extra_bytes_vlr,) = (vlr for vlr in actual.vlrs if vlr.key == EXTRA_BYTES_KEY)
    assert extra_bytes_vlr.payload.startswith(descriptor_bytes)
    assert extra_bytes_vlr.payload[-188:].startswith(b"confidence\0")
    extra_bytes_vlr.payload = descriptor_bytes
    assert [vlr for vlr in actual.vlrs if vlr.key != LASZIP_KEY and (descriptors or vlr is not extra_bytes_vlr)] == vlrs

    if point_format < 6:
        points[:, 15] = points[:, 15] & 0b1110_0000 | 17
    else:
        points[:, 16] = 17
    np.testing.assert_array_equal(actual.points, np.column_stack([points, np.full(point_count, 10)]))


@pytest.mark.parametrize(("point_format", "version"), [(0, "1.1"), (3, "1.2"), (5, "1.3"), (6, "1.4"), (8, "1.4")])
@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_output_opens_in_laspy(tmp_path, point_format, version, suffix):
    source = make_las_data(point_format, version, "EPSG:2193")
    source.evlrs = VLRList([laspy.VLR("survey", 8, "large notes", b"also kept")]) if version == "1.4" else None
    source.write(tmp_path / "in.las")
    scan = read(tmp_path / "in.las")
    np.testing.assert_array_equal(scan["range_2"], np.asarray(source["range"])[:, 2])
    write(tmp_path / f"out{suffix}", scan, np.arange(40) % 32, np.linspace(0, 1, 40))
    output = laspy.read(tmp_path / f"out{suffix}")
    assert_dimensions_equal(output, source, excluded=["classification"])
    assert list(output.classification) == list(np.arange(40) % 32)
    np.testing.assert_allclose(output.confidence, np.linspace(0, 1, 40), atol=0.025)
    assert (output.header.version, output.point_format.id) == (version, point_format)
    assert output.header.parse_crs().to_epsg() == 2193
    assert [vlr.record_data for vlr in output.evlrs or ()] == [b"also kept"] * (version == "1.4")


@pytest.mark.parametrize(
    ("point_format", "version", "suffix"), [(3, "1.2", ".laz"), (7, "1.4", ".las"), (8, "1.4", ".laz")]
)
def test_output_opens_in_pdal(tmp_path, point_format, version, suffix):
    source = make_las_data(point_format, version, "EPSG:2193")
    source.write(tmp_path / "in.las")
    heights = np.arange(40, dtype=np.float32) / 4
    output_path = write_labelled(tmp_path / "in.las", f"out{suffix}", 6, dimensions={"HeightAboveGround": heights})
    points = read_with_pdal(output_path, "--readers.las.use_eb_vlr=true")
    np.testing.assert_allclose(points["X"], source.x)
    np.testing.assert_array_equal(points["HeightAboveGround"], heights)
    assert (set(points["Classification"]), set(points["confidence"])) == ({6}, {0.5})


@pytest.mark.parametrize(("legacy_format", "extended_format"), [(0, 6), (3, 7), (5, 10)])
def test_code_above_31_upgrades_point_format(tmp_path, caplog, legacy_format, extended_format):
    source = make_las_data(legacy_format, "1.3", "EPSG:2193")
    source.write(tmp_path / "in.las")
    output = laspy.read(write_labelled(tmp_path / "in.las", code=65))
    assert (output.point_format.id, set(output.classification)) == (extended_format, {65})
    assert_dimensions_equal(output, source, excluded=["classification", "scan_angle_rank"])
    assert np.array_equal(np.rint(output.scan_angle * 0.006), source.scan_angle_rank)
    assert list(output.header.number_of_points_by_return) == list(np.bincount(source.return_number, minlength=16)[1:])
    assert output.vlrs.get_by_id("survey")[0].record_data == b"kept"
    assert f"point format {extended_format}" in caplog.text


def test_code_above_255_is_refused(tmp_path):
    make_las_data(6, "1.4").write(tmp_path / "in.las")
    with pytest.raises(InputError, match="class 300"):
        write_labelled(tmp_path / "in.las", code=300)
    assert [path.name for path in tmp_path.iterdir()] == ["in.las"]


def test_multichannel_wave_packets_require_uncompressed_output(tmp_path):
    points = make_points(9, 50)
    input_path = save_bytes(tmp_path / "in.las", build_las(points, 9))
    with pytest.raises(InputError, match=r"4 scanner channels.*write \.las"):
        write_labelled(input_path, "out.laz")
    np.testing.assert_array_equal(parse_las(write_labelled(input_path)).points[:, 17:-1], points[:, 17:])
    points[:, 30:] = 0
    output_path = write_labelled(save_bytes(input_path, build_las(points, 9)), "out.laz")
    np.testing.assert_array_equal(parse_las(output_path).points[:, 17:-1], points[:, 17:])


def test_extra_bytes_vlrs_are_merged(tmp_path):
    deviation, group, normal = (make_descriptor(name, UINT16) for name in (b"Deviation", b"Group", b"Normal"))
    values = np.arange(15, dtype="<u2").reshape(5, 3)
    output_path = write_labelled(
        save_with_descriptors(tmp_path / "in.las", [[deviation], [group, normal]], values.view(np.uint8))
    )
    for points in (laspy.read(output_path), read(output_path), read_with_pdal(output_path)):
        np.testing.assert_array_equal([points[name] for name in ("Deviation", "Group", "Normal")], values.T)
        assert list(points["confidence"]) == [0.5] * 5


@pytest.mark.parametrize(
    ("name_groups", "byte_count", "expected_names"),
    [
        (["a", "ab"], 2, ["a", "b"]),  # The second VLR restates the first.
        (["abc"], 2, ["a", "b"]),  # The last dimension was removed from the points.
        (["a"], 0, []),
        (["a"], 13, ["a", "ExtraBytes", "ExtraBytes_2"]),
    ],
)
def test_descriptors_are_reconciled_with_record_size(tmp_path, name_groups, byte_count, expected_names):
    groups = [[make_descriptor(name.encode(), UINT8) for name in names] for names in name_groups]
    extra_bytes = np.arange(3 * byte_count, dtype=np.uint8).reshape(3, byte_count)
    output_path = write_labelled(save_with_descriptors(tmp_path / "in.las", groups, extra_bytes))
    output = laspy.read(output_path)
    assert list(output.point_format.extra_dimension_names) == [*expected_names, "confidence"]
    assert list(output.confidence) == list(read_with_pdal(output_path)["confidence"]) == [0.5] * 3
    np.testing.assert_array_equal(parse_las(output_path).points[:, 30:-1], extra_bytes)


def test_duplicate_dimension_names_are_both_readable(tmp_path):
    descriptors = [make_descriptor(b"Amplitude", UINT8)] * 2
    output_path = write_labelled(save_with_descriptors(tmp_path / "in.las", [descriptors], np.uint8([[1, 2], [3, 4]])))
    scan = read(output_path)
    assert (list(scan["Amplitude"]), list(scan["Amplitude_2"])) == ([1, 3], [2, 4])
    assert list(read_with_pdal(output_path)["confidence"]) == [0.5, 0.5]


@pytest.mark.parametrize("name", ["confidence", "Confidence", "HeightAboveGround"])
def test_vendor_dimension_is_kept_and_rerun_replaces_ours(tmp_path, name):
    input_path = save_with_descriptors(
        tmp_path / "in.las", [[make_descriptor(name.encode(), UINT8)]], np.uint8([[7], [9]])
    )
    assert "confidence" not in read(input_path).roles
    dimensions = {"HeightAboveGround": np.float32([1.5, 2.5])}
    first_path = write_labelled(input_path, "first.las", dimensions=dimensions)
    output = laspy.read(first_path)
    assert list(output[name]) == [7, 9]
    if name == "HeightAboveGround":
        assert list(output["pointseg_HeightAboveGround"]) == [1.5, 2.5]
    else:
        assert list(output["pointseg_confidence"]) == [0.5, 0.5]
        assert read(first_path).roles["confidence"] == "pointseg_confidence"
    assert write_labelled(first_path, "second.las", dimensions=dimensions).read_bytes() == first_path.read_bytes()


def test_float32_confidence_of_earlier_release_is_replaced(tmp_path):
    descriptors = [
        make_descriptor(b"confidence", FLOAT32, options=6, description=b"Probability of the class"),
        make_descriptor(b"later", UINT8),
    ]
    input_path = save_with_descriptors(tmp_path / "in.las", [descriptors], np.uint8([[0, 0, 128, 63, 5]]))
    assert list(read(input_path)["confidence"]) == [1.0]
    output = laspy.read(write_labelled(input_path))
    assert output.points.array[["later", "confidence"]].tolist() == [(5, 10)]
    assert output.point_format.num_extra_bytes == 2


def test_new_labels_without_confidence_remove_outdated_confidence(tmp_path):
    write(tmp_path / "in.las", Cloud(np.zeros((2, 3))), [2, 2], [1, 1])
    write(tmp_path / "out.las", read(tmp_path / "in.las"), [5, 6])
    assert laspy.read(tmp_path / "out.las").point_format.num_extra_bytes == 0


def test_confidence_adds_little_to_laz_size(tmp_path):
    tile = make_airborne_tile(20_000)
    write(tmp_path / "in.laz", tile)
    confidence = np.random.default_rng(0).beta(8, 1, len(tile))
    write(tmp_path / "out.laz", read(tmp_path / "in.laz"), tile.labels, confidence)
    assert (tmp_path / "out.laz").stat().st_size < 1.15 * (tmp_path / "in.laz").stat().st_size


@pytest.mark.parametrize(
    ("dimensions", "message"),
    [
        ({"two words": np.zeros(2)}, "received 'two words'"),
        ({"Z": np.zeros(2)}, "received 'Z'"),
        ({"tag": np.array(["a", "b"])}, "must be numeric"),
        ({"height": np.zeros(3)}, r"height has the shape \(3,\)"),
    ],
)
def test_invalid_dimension_is_refused(tmp_path, dimensions, message):
    with pytest.raises(InputError, match=message):
        write(tmp_path / "out.las", Cloud(np.zeros((2, 3))), dimensions=dimensions)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(("counts", "expected_counts"), [((9, 9), (9, 9)), ((9, 0), (9, 9)), ((0, 9), (0, 9))])
def test_either_point_count_is_honored(tmp_path, compress, counts, expected_counts):
    input_path = save_bytes(tmp_path / "in.laz", build_las(make_points(1, 9), 1, compress=compress, counts=counts))
    output_path = write_labelled(input_path, "out.laz")
    assert struct.unpack_from("<I136xQ", output_path.read_bytes(), 107) == expected_counts
    assert np.array_equal(laspy.read(output_path).X, make_points(1, 9)[:, :4].copy().view("<i4")[:, 0])


@pytest.mark.parametrize(("compress", "declared_count"), [(False, 0), (False, 50_000), (True, 0), (True, 50_000)])
def test_undercounted_points_are_refused(tmp_path, compress, declared_count):
    content = build_las(np.zeros((50_001, 30), np.uint8), 6, compress=compress, counts=(0, declared_count))
    with pytest.raises(InputError, match=f"has {declared_count:,} points, but holds 50,001"):
        read(save_bytes(tmp_path / "in.laz", content))


@pytest.mark.parametrize(
    ("data_type", "stored_values", "no_data", "scale"),
    [
        (UINT8, np.uint8([3, 255]), 255, 0.0),
        (INT8, np.int8([3, 99]), 99, 0.0),
        (UINT16, np.uint16([6, 65535]), 65535, 0.5),
        (FLOAT32, np.float32([3, 9999.9]), 9999.9, 0.0),
    ],
)
def test_labels_exclude_no_data(tmp_path, data_type, stored_values, no_data, scale):
    descriptor = make_descriptor(b"label", data_type, 9 if scale else 1, no_data, scale)
    input_path = save_with_descriptors(tmp_path / "in.las", [[descriptor]], stored_values[:, None].view(np.uint8))
    assert list(read(input_path).labels()) == [3, -1]


@pytest.mark.parametrize(
    ("classification", "label", "expected_field"),
    [
        ([0, 0, 0], [1, 2, 3], "label"),
        ([0, 1, 1], [1, 2, 3], "label"),
        ([2, 5, 6], [2, -1, 6], "classification"),
        ([2, 2, 2], [-1, -1, -1], "classification"),
        ([2, 5, 6], [1, 2, 3], None),
    ],
)
def test_label_field_beside_classification(tmp_path, classification, label, expected_field):
    las = laspy.create(point_format=6)
    las.add_extra_dim(laspy.ExtraBytesParams("label", "f4"))
    las.X, las.classification, las.label = np.arange(3), classification, label
    scan = LasScan.from_las_data(las)
    assert (list(scan.labels("label")), list(scan.labels("classification"))) == (label, classification)
    if expected_field:
        assert scan.label_field() == expected_field
    else:
        with pytest.raises(InputError, match=r"classification and label .* --label_field"):
            scan.labels()


def test_classes_and_withheld_are_reported_only_for_las(tmp_path):
    source = make_las_data(3, "1.2")
    scan = LasScan.from_las_data(source)
    codes, is_withheld = scan.get_classes_and_withheld()
    assert (list(codes), list(is_withheld)) == (list(source.classification), list(source.withheld))
    assert (scan.is_asprs_field("classification"), scan.is_asprs_field("user_data")) == (True, False)
    write(tmp_path / "out.ply", scan)
    assert read(tmp_path / "out.ply").get_classes_and_withheld() is None
    assert not read(tmp_path / "out.ply").is_asprs_field("classification")


def test_edited_las_data_is_written_with_updated_header(tmp_path):
    source = make_las_data(6, "1.4", "EPSG:2263")
    source.evlrs = VLRList([laspy.VLR("survey", 8, "notes", b"also kept")])
    source.points = source.points[::2]
    source.Z = np.arange(20)
    original_bytes = source.points.array.tobytes()
    scan = LasScan.from_las_data(source)
    assert repr(scan).startswith("<LasScan '<laspy.LasData>': 20 points, CRS 'NAD83 / New York Long Island (ftUS)'")
    write(tmp_path / "out.laz", scan, np.full(20, 6))
    output = laspy.read(tmp_path / "out.laz")
    assert_dimensions_equal(output, source, excluded=["classification"])
    assert (output.header.z_min, output.header.z_max, output.evlrs[0].record_data) == (0, 0.19, b"also kept")
    (descriptor,) = output.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs
    np.testing.assert_allclose(descriptor.max, np.asarray(source["range"]).max(axis=0))
    assert source.points.array.tobytes() == original_bytes


@pytest.mark.parametrize("code", [6, 65])
def test_chunked_output_equals_in_memory_output(tmp_path, code):
    make_las_data(3, "1.2", "EPSG:2193").write(tmp_path / "in.laz")
    expected_path = write_labelled(
        tmp_path / "in.laz", "whole.laz", code, dimensions={"height": np.ones(40, np.float32)}
    )
    with open_spill_store(tmp_path) as store, (tmp_path / "chunked.laz").open("wb") as file:
        chunks = CachedChunks(LasStream(tmp_path / "in.laz", 8), store)
        next(iter(chunks))  # An abandoned pass must not truncate the later ones.
        assert sum(map(len, chunks)) == 40
        added = {"label": np.full(8, code), "confidence": np.full(8, 0.5), "height": np.ones(8, np.float32)}
        write_chunks(file, ((chunk, added) for chunk in chunks), code, ".laz")
    assert (tmp_path / "chunked.laz").read_bytes() == expected_path.read_bytes()


def test_conversion_to_las_keeps_all_fields(tmp_path):
    (tmp_path / "in.csv").write_text("x,y,z,Intensity,GpsTime,my id\n1.00001,2,3,-0.5,7.5,11\nnan,0,0,1.5,8.5,12\n")
    write(tmp_path / "out.laz", read(tmp_path / "in.csv"), [6, -1])
    las = laspy.read(tmp_path / "out.laz")
    assert las.x[0] == pytest.approx(1.00001, abs=1e-9)
    names = ("intensity", "original_intensity", "gps_time", "my_id", "classification", "withheld")
    assert [list(las[name]) for name in names] == [[0, 65535], [-0.5, 1.5], [7.5, 8.5], [11, 12], [6, 0], [0, 1]]


def test_conversion_from_las_warns_of_lost_crs(tmp_path, caplog):
    make_las_data(6, "1.4", "EPSG:2193").write(tmp_path / "in.las")
    write(tmp_path / "out.ply", read(tmp_path / "in.las"))
    assert ".ply cannot hold its CRS" in caplog.text


def test_public_files_keep_their_records(tmp_path):
    directory = SHARED / "data"
    paths = sorted([*directory.glob("formats/*/*.la[sz]"), *directory.glob("cases/*.la[sz]")])
    require_dependency(paths, "the public LAS files are not available")
    refused_names = []
    for path in paths:
        try:
            scan = read(path)
        except InputError:
            refused_names.append(path.name)
            continue
        write(tmp_path / path.name, scan, np.arange(len(scan)) % 7, np.ones(len(scan)))
        expected, actual = parse_las(path), parse_las(tmp_path / path.name)
        changed_keys = (EXTRA_BYTES_KEY, LASZIP_KEY, (b"copc", 1), (b"copc", 1000))
        expected_records, actual_records = (
            [record for record in (*las.vlrs, *las.evlrs) if record.key not in changed_keys]
            for las in (expected, actual)
        )
        assert actual_records == expected_records, path
        changed_columns = np.flatnonzero((actual.points[:, :-1] != expected.points).any(axis=0))
        assert set(changed_columns) <= {15 if expected.header[104] & 0x7F < 6 else 16}, path
    assert refused_names == ["1.2-no-points.las", "simple-laszip-compressor-version-1.2r0.laz"]
