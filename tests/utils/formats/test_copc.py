"""COPC input is written as COPC with the same octree."""

import io
import struct

import laspy
import lazrs
import numpy as np
import pytest
from las_support import LASZIP_KEY, Record, build_las, parse_las, read_with_pdal, run_pdal, save_bytes, write_labelled
from support import make_airborne_tile

from pointseg import InputError, read, write
from pointseg.utils.formats.las.scan import LasScan, write_chunks
from pointseg.utils.formats.las.stream import LasStream

# The level and cell of each node, and its point count, in file order. The cube is 0-100 m.
NODES = {(1, 1, 0, 0): 30, (0, 0, 0, 0): 45, (2, 3, 0, 0): 1, (1, 0, 1, 0): 24}
POINT_COUNT = sum(NODES.values())
HIERARCHY_KEY = (b"copc", 1000)


@pytest.fixture
def copc_path(tmp_path):
    """A COPC file with two hierarchy pages, an empty node, and another EVLR before the hierarchy."""
    generator = np.random.default_rng(0)
    chunks = []
    for (level, *cell), count in NODES.items():
        records = np.zeros(count, laspy.PointFormat(6).dtype())
        for axis, index in zip("XYZ", cell, strict=True):
            records[axis] = (index + generator.uniform(0.1, 0.9, count)) * 10_000 / 2**level
        chunks.append(records.tobytes())
    laszip_vlr = lazrs.LazVlr.new_for_compression(6, 0, True)
    vlrs = [Record(b"copc", 1, bytes(160)), Record(*LASZIP_KEY, laszip_vlr.record_data())]
    file = io.BytesIO()
    point_data_offset = file.write(build_las(np.zeros((0, 30), np.uint8), 6, vlrs=vlrs, counts=(0, POINT_COUNT)))
    compressor = lazrs.ParLasZipCompressor(file, laszip_vlr)
    compressor.compress_chunks(chunks)
    compressor.done()

    file.seek(point_data_offset)
    entries = {}
    offset = point_data_offset + 8
    for key, (count, size) in zip(NODES, lazrs.read_chunk_table(file, laszip_vlr), strict=True):
        entries[key] = struct.pack("<4iQii", *key, offset, size, count)
        offset += size
    evlr_offset = file.seek(0, io.SEEK_END)
    file.write(Record(b"vendor", 1, b"kept").encode("Q"))
    child_page_offset = file.tell() + 60
    child_page = entries.pop((1, 1, 0, 0)) + entries.pop((2, 3, 0, 0))
    root_page = b"".join(entries.values()) + struct.pack("<4iQii", 1, 1, 0, 0, child_page_offset, 64, -1)
    root_page += struct.pack("<4iQii", 1, 0, 0, 1, 0, 0, 0)
    file.write(Record(*HIERARCHY_KEY, child_page + root_page).encode("Q"))

    content = bytearray(file.getvalue())
    content[6] = 0x10
    content[104] |= 0x80
    struct.pack_into("<6d", content, 179, *(100, 0) * 3)
    struct.pack_into("<QI", content, 235, evlr_offset, 2)
    struct.pack_into("<5dQQ", content, 429, 50, 50, 50, 50, 10, child_page_offset + 64, len(root_page))
    return save_bytes(tmp_path / "in.copc.laz", content)


def query_copc(path, **query):
    with laspy.CopcReader.open(path) as reader:
        points = reader.query(**query)
    return points[np.lexsort([points.X, points.Y, points.Z])]


def test_octree_queries_return_the_same_points(copc_path):
    scan = read(copc_path)
    output_path = copc_path.with_name("out.copc.laz")
    write(output_path, scan, scan.records["X"] % 200, np.full(POINT_COUNT, 0.25))
    for query, expected_count in (({}, POINT_COUNT), ({"level": 0}, 45), ({"level": 1}, 54), ({"level": 2}, 1)):
        expected, actual = query_copc(copc_path, **query), query_copc(output_path, **query)
        assert len(actual) == expected_count
        assert actual.array[["X", "Y", "Z"]].tolist() == expected.array[["X", "Y", "Z"]].tolist()
        assert np.array_equal(actual.classification, actual.X % 200)
        assert set(np.asarray(actual.confidence)) == {0.25}
    assert parse_las(output_path).evlrs[0] == Record(b"vendor", 1, b"kept")
    points = read_with_pdal(output_path, "--reader=readers.copc")
    assert len(points) == POINT_COUNT
    assert np.array_equal(points["Classification"], np.rint(points["X"] * 100) % 200)


@pytest.mark.parametrize("chunk_point_count", [1, 25, 30, 80])
def test_streamed_copc_equals_in_memory_output(copc_path, chunk_point_count):
    file = io.BytesIO()
    chunks = LasStream(copc_path, chunk_point_count).read_chunks()
    added = ((chunk, {"label": np.full(len(chunk), 2), "confidence": np.full(len(chunk), 0.5)}) for chunk in chunks)
    write_chunks(file, added, 2, ".laz")
    assert file.getvalue() == write_labelled(copc_path, "out.copc.laz").read_bytes()


def test_copc_written_by_pdal_is_relabelled(tmp_path):
    write(tmp_path / "plain.laz", make_airborne_tile(3000), confidence=np.ones(3000))
    run_pdal("translate", tmp_path / "plain.laz", tmp_path / "in.copc.laz", "--writers.copc.extra_dims=all")
    output_path = write_labelled(write_labelled(tmp_path / "in.copc.laz", "first.copc.laz", 5), "second.copc.laz", 6)
    points = read_with_pdal(output_path, "--reader=readers.copc")
    assert (len(points), set(points["Classification"])) == (3000, {6})


def test_uncompressed_output_has_no_copc_records(copc_path):
    output = parse_las(write_labelled(copc_path, "out.las"))
    assert [record.key for record in (*output.vlrs, *output.evlrs)] == [(b"LASF_Spec", 4), (b"vendor", 1)]
    assert len(output.points) == POINT_COUNT


def test_stale_copc_records_are_dropped(copc_path):
    source = parse_las(copc_path)
    content = build_las(source.points, 6, vlrs=source.vlrs[:1], evlrs=source.evlrs, compress=True)
    stale_path = save_bytes(copc_path.with_name("stale.laz"), content)
    assert parse_las(write_labelled(stale_path, "out.laz")).get_payloads(HIERARCHY_KEY) == []
    with pytest.raises(InputError, match="no COPC octree"):
        write_labelled(stale_path, "out.copc.laz")


def test_copc_name_is_refused_without_an_octree(copc_path, tmp_path):
    tile = make_airborne_tile(50)
    write(tmp_path / "plain.laz", tile)
    write(tmp_path / "plain.ply", tile)
    las_data_scan = LasScan.from_las_data(laspy.read(copc_path))
    for source in (tile, read(tmp_path / "plain.laz"), read(tmp_path / "plain.ply"), las_data_scan):
        with pytest.raises(InputError, match=r"no COPC octree to keep; write out\.laz"):
            write(tmp_path / "out.COPC.laz", source)
    assert not (tmp_path / "out.COPC.laz").exists()
