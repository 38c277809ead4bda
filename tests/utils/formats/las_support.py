"""A byte-level LAS builder and parser that are independent of pointseg's, and access to PDAL."""

import dataclasses
import io
import json
import shutil
import struct
import subprocess

import laspy
import lazrs
import numpy as np
from support import require_dependency

from pointseg import read, write

HEADER_SIZES = {0: 227, 1: 227, 2: 227, 3: 235, 4: 375}
EXTRA_BYTES_KEY = (b"LASF_Spec", 4)
LASZIP_KEY = (b"laszip encoded", 22204)
WKT_KEY = (b"LASF_Projection", 2112)


@dataclasses.dataclass
class Record:
    """A VLR or an EVLR. The text fields are padded to their stored size."""

    user_id: bytes
    record_id: int
    payload: bytes
    description: bytes = b""
    reserved: bytes = bytes(2)

    def __post_init__(self):
        self.user_id = self.user_id.ljust(16, b"\0")
        self.description = self.description.ljust(32, b"\0")

    @property
    def key(self):
        return self.user_id.partition(b"\0")[0], self.record_id

    def encode(self, size_format):
        sizes = struct.pack(f"<H{size_format}", self.record_id, len(self.payload))
        return self.reserved + self.user_id + sizes + self.description + self.payload


@dataclasses.dataclass
class RawLas:
    header: bytes
    vlrs: list[Record]
    padding: bytes
    points: np.ndarray  # (N, record size) uint8.
    evlrs: list[Record]

    def get_payloads(self, key):
        return [record.payload for record in (*self.vlrs, *self.evlrs) if record.key == key]


def make_descriptor(name, data_type, options=0, no_data=0, scale=0.0, description=b""):
    no_data_bytes = struct.pack("<d" if isinstance(no_data, float) else "<q", no_data)
    return struct.pack("<2xBB32s4x24s48xd40x32s", data_type, options, name, no_data_bytes, scale, description)


def make_points(point_format, count, extra_byte_count=0, seed=0):
    """Returns (count, record size) random bytes."""
    size = laspy.PointFormat(point_format).size + extra_byte_count
    return np.random.default_rng(seed).integers(0, 256, (count, size), np.uint8)


def build_las(
    points,
    point_format,
    minor_version=4,
    vlrs=(),
    evlrs=(),
    *,
    compress=False,
    counts=None,
    template=None,
    user_data=b"",
    padding=b"",
):
    """Returns a file. `counts` is (legacy, 64-bit), and `template` supplies the header fields that are not set here."""
    vlrs = list(vlrs)
    if compress:
        extra_byte_count = points.shape[1] - laspy.PointFormat(point_format).size
        laszip_vlr = lazrs.LazVlr.new_for_compression(point_format, extra_byte_count)
        vlrs.append(Record(*LASZIP_KEY, laszip_vlr.record_data()))
    header = bytearray(template or bytes(375))
    if template is None:
        struct.pack_into("<3d", header, 131, 0.01, 0.01, 0.01)
    header_size = HEADER_SIZES[minor_version] + len(user_data)
    vlr_bytes = b"".join(vlr.encode("H") for vlr in vlrs)
    point_data_offset = header_size + len(vlr_bytes) + len(padding)
    file = io.BytesIO()
    file.seek(point_data_offset)
    if compress:
        compressor = lazrs.LasZipCompressor(file, laszip_vlr)
        compressor.compress_many(points.tobytes())
        compressor.done()
    else:
        file.write(points.tobytes())
    point_data = file.getvalue()[point_data_offset:]

    legacy_count, count = counts or (len(points) if point_format < 6 else 0, len(points))
    header[:4] = b"LASF"
    header[24:26] = 1, minor_version
    format_byte = point_format | (0x80 if compress else 0)
    layout = header_size, point_data_offset, len(vlrs), format_byte, points.shape[1], legacy_count
    struct.pack_into("<HIIBHI", header, 94, *layout)
    struct.pack_into("<QQIQ", header, 227, 0, point_data_offset + len(point_data) if evlrs else 0, len(evlrs), count)
    evlr_bytes = b"".join(evlr.encode("Q") for evlr in evlrs)
    return bytes(header[: HEADER_SIZES[minor_version]]) + user_data + vlr_bytes + padding + point_data + evlr_bytes


def parse_las(path):
    file = io.BytesIO(content := path.read_bytes())

    def read_records(count, size_format):
        layout = struct.Struct(f"<2s16sH{size_format}32s")
        for _ in range(count):
            reserved, user_id, record_id, size, description = layout.unpack(file.read(layout.size))
            yield Record(user_id, record_id, file.read(size), description, reserved)

    header_size, point_data_offset, vlr_count, format_byte, record_size, count = struct.unpack_from(
        "<HIIBHI", content, 94
    )
    evlr_offset, evlr_count, count = struct.unpack_from("<QIQ", content, 235) if content[25] >= 4 else (0, 0, count)
    header = file.read(header_size)
    vlrs = list(read_records(vlr_count, "H"))
    padding = file.read(point_data_offset - file.tell())
    point_data = bytearray(count * record_size)
    if not format_byte & 0x80:
        assert file.readinto(point_data) == len(point_data)
    elif count:
        (laszip_record,) = (vlr for vlr in vlrs if vlr.key == LASZIP_KEY)
        lazrs.LasZipDecompressor(file, laszip_record.payload).decompress_many(point_data)
    file.seek(evlr_offset)
    points = np.frombuffer(point_data, np.uint8).reshape(count, record_size)
    return RawLas(header, vlrs, padding, points, list(read_records(evlr_count, "Q")))


def save_bytes(path, content):
    path.write_bytes(content)
    return path


def write_labelled(input_path, output_name="out.las", code=2, **options):
    """Writes `input_path` with every label `code` and confidence 0.5, and returns the output's path."""
    scan = read(input_path)
    output_path = input_path.with_name(output_name)
    write(output_path, scan, np.full(len(scan), code), np.full(len(scan), 0.5), overwrite=True, **options)
    return output_path


def run_pdal(*arguments):
    executable = shutil.which("pdal")
    require_dependency(executable, "PDAL is not installed")
    process = subprocess.run([executable, *map(str, arguments)], capture_output=True, text=True, timeout=60)
    assert process.returncode == 0, process.stderr
    return process.stdout


def read_with_pdal(path, *options):
    """Returns the points as a record array with PDAL's dimension names."""
    output_path = path.with_name("pdal.csv")
    run_pdal(
        "translate", path, output_path, "--writers.text.precision=6", "--writers.text.quote_header=false", *options
    )
    return np.genfromtxt(output_path, delimiter=",", names=True)


def read_wkt_with_pdal(path):
    return json.loads(run_pdal("info", "--metadata", path))["metadata"]["comp_spatialreference"]
