"""Times reading and writing each format beside the equivalent direct library calls.

Reading ends with float64 coordinates and 8-bit colour in memory. Writing adds labels and confidence to what was read.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import plyfile
import pye57
from absl import flags
from numpy.lib import recfunctions
from pypcd4.pypcd4 import PointCloud

import pointseg
from benchmarks.speed.measurement import print_table_header, print_table_row
from pointseg.utils import cli
from pointseg.utils.cloud import Array

COLOR_FIELDS = ("red", "green", "blue")
E57_FIELDS = ("cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue")

type ReadResult = tuple[Any, Array, Array]  # The library's own object, (N, 3) coordinates and (N, 3) colours.
type Reader = Callable[[Path], ReadResult]
type Writer = Callable[[Path, Any, Array, Array], object]  # Takes that object, (N,) labels and (N,) confidence.


def define_flags() -> None:
    flags.DEFINE_list("points", ["100000", "10000000"], "The point count of each timed file.")
    flags.DEFINE_list("formats", list(LIBRARIES), "The file suffixes to time.")
    cli.register_validator(
        "formats", lambda names: set(names) <= set(LIBRARIES), f"must be from {', '.join(LIBRARIES)}"
    )


def read_las(path: Path) -> ReadResult:
    las = laspy.read(path)
    return las, las.xyz, (np.column_stack([las[name] for name in COLOR_FIELDS]) >> 8).astype(np.uint8)


def write_las(path: Path, las: Any, labels: Array, confidence: Array) -> None:
    las.add_extra_dim(laspy.ExtraBytesParams("confidence", "f4"))
    las.classification, las.confidence = labels, confidence
    las.write(path)


def read_ply(path: Path) -> ReadResult:
    vertices = plyfile.PlyData.read(path)["vertex"].data
    xyz, rgb = (np.column_stack([vertices[name] for name in names]) for names in (tuple("xyz"), COLOR_FIELDS))
    return vertices, xyz, rgb


def append_label_fields(records: Array, labels: Array, confidence: Array) -> Array:
    extended = np.empty(len(records), [*records.dtype.descr, ("label", "i4"), ("confidence", "f4")])
    recfunctions.recursive_fill_fields(records, extended)
    extended["label"], extended["confidence"] = labels, confidence
    return extended


def write_ply(path: Path, vertices: Array, labels: Array, confidence: Array) -> None:
    plyfile.PlyData([plyfile.PlyElement.describe(append_label_fields(vertices, labels, confidence), "vertex")]).write(
        path
    )


def read_pcd(path: Path) -> ReadResult:
    cloud = PointCloud.from_path(path)
    return cloud, cloud.numpy(("x", "y", "z")).astype(np.float64, copy=False), cloud.decode_rgb(cloud.pc_data["rgb"])


def write_pcd(path: Path, cloud: Any, labels: Array, confidence: Array) -> None:
    columns = [*(cloud.pc_data[name] for name in cloud.fields), labels, confidence]
    field_names = (*cloud.fields, "label", "confidence")
    PointCloud.from_points(columns, field_names, [column.dtype for column in columns]).save(path)


def split_table(table: Array) -> ReadResult:
    return table, np.ascontiguousarray(table[:, :3]), table[:, 3:6].astype(np.uint8)


def write_npy(path: Path, table: Array, labels: Array, confidence: Array) -> None:
    np.save(path, np.column_stack([table, labels, confidence]))


def write_text(path: Path, table: Array, labels: Array, confidence: Array) -> None:
    np.savetxt(path, np.column_stack([table, labels, confidence]), "%.3f %.3f %.3f %d %d %d %d %.4f")


def read_e57(path: Path) -> ReadResult:
    with pye57.E57(str(path)) as file:
        scan = file.read_scan(0, colors=True, ignore_missing_fields=True)
    xyz, rgb = (np.column_stack([scan[name] for name in names]) for names in (E57_FIELDS[:3], E57_FIELDS[3:]))
    return (xyz, rgb), xyz, rgb


def write_e57_as_laz(path: Path, points: tuple[Array, Array], labels: Array, confidence: Array) -> None:
    las = laspy.create(point_format=7, file_version="1.4")
    las.header.scales = np.full(3, 1e-7)
    las.xyz = points[0]
    las.red, las.green, las.blue = points[1].T.astype(np.uint16) * 257
    write_las(path, las, labels, confidence)


LIBRARIES: dict[str, tuple[str, Reader, Writer]] = {
    ".las": ("laspy", read_las, write_las),
    ".laz": ("laspy", read_las, write_las),
    ".ply": ("plyfile", read_ply, write_ply),
    ".pcd": ("pypcd4", read_pcd, write_pcd),
    ".npy": ("NumPy", lambda path: split_table(np.load(path)), write_npy),
    ".txt": ("NumPy", lambda path: split_table(np.loadtxt(path, skiprows=1)), write_text),
    ".e57": ("pye57, laspy", read_e57, write_e57_as_laz),
}


def write_input_file(path: Path, point_count: int) -> None:
    """Writes a sinusoidal surface of `point_count` points in scan-line order, rounded to millimetres."""
    generator = np.random.default_rng(0)
    x, y = np.divmod(np.arange(point_count), int(np.sqrt(point_count))) + generator.random((2, point_count))
    xyz = np.column_stack([x, y, 50 * np.sin(x / 90) * np.cos(y / 70) + generator.random(point_count)]) / 20
    xyz = xyz.round(3)
    rgb = generator.integers(0, 256, (point_count, 3), np.uint8)
    if path.suffix == ".e57":
        write_e57(path, xyz, rgb)
    else:
        pointseg.write(path, pointseg.Cloud(xyz, rgb))


def write_e57(path: Path, *tables: Array) -> None:
    """Writes one E57 scan; `tables` are (N, 3) coordinates and, optionally, (N, 3) colours."""
    columns = [column.copy() for table in tables for column in table.T]
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw(dict(zip(E57_FIELDS, columns, strict=False)))


def read_with_pointseg(path: Path) -> ReadResult:
    scan = pointseg.read(path)
    cloud = scan.cloud()
    assert cloud.rgb is not None
    return scan, cloud.xyz, cloud.rgb


def measure_round_trip(reader: Reader, writer: Writer, input_path: Path, point_count: int) -> tuple[float, float]:
    """Returns the seconds to read `input_path`, and to write it back with labels and confidence."""
    labels = np.arange(point_count, dtype=np.int32) // 99 % 9
    confidence = np.linspace(0, 1, point_count, dtype=np.float32)
    output_path = input_path.with_name("output" + input_path.suffix.replace("e57", "laz"))
    start_time = time.perf_counter()
    content, *_ = reader(input_path)
    read_end_time = time.perf_counter()
    writer(output_path, content, labels, confidence)
    write_end_time = time.perf_counter()
    output_path.unlink()
    return read_end_time - start_time, write_end_time - read_end_time


def measure_format(suffix: str, point_count: int) -> Array:
    """Returns (2, 2) median seconds: rows are pointseg and the library, columns are reading and writing."""
    _, library_reader, library_writer = LIBRARIES[suffix]
    run_count = 15
    if point_count >= 1_000_000:
        run_count = 1 if suffix in (".txt", ".e57") else 3
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_path = Path(temporary_directory, f"cloud{suffix}")
        write_input_file(input_path, point_count)
        # The two implementations do not alternate, or each run would reuse memory that the other has just freed.
        durations = [
            [measure_round_trip(reader, writer, input_path, point_count) for _ in range(run_count)]
            for reader, writer in ((read_with_pointseg, pointseg.write), (library_reader, library_writer))
        ]
    return np.asarray(np.median(durations, axis=1))


def main() -> None:
    print_table_header("Format", "Library", "Points", "Reading", "Library's", "Ratio", "Writing", "Library's", "Ratio")
    for point_count in map(int, flags.FLAGS.points):
        for suffix in flags.FLAGS.formats:
            cells = [suffix, LIBRARIES[suffix][0], f"{point_count:,}"]
            for pointseg_ms, library_ms in 1000 * measure_format(suffix, point_count).T:
                cells += [f"{pointseg_ms:,.1f} ms", f"{library_ms:,.1f} ms", f"{pointseg_ms / library_ms:.2f}"]
            print_table_row(*cells)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
