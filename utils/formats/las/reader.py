"""Reading the point records of a LAS or LAZ file, after checking that the file holds all that it declares."""

import functools
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import laspy
import lazrs
import numpy as np

from pointseg.utils.cloud import Array, Units
from pointseg.utils.errors import InputError
from pointseg.utils.formats.las.copc import ChunkTable, Octree, read_octree
from pointseg.utils.formats.las.crs import read_crs
from pointseg.utils.formats.las.extra_bytes import read_dimensions
from pointseg.utils.formats.las.header import INTERNAL_WAVEFORM_BIT, LasHeader, read_header
from pointseg.utils.formats.roles import AXES
from pointseg.utils.formats.scan import make_truncation_error

if TYPE_CHECKING:
    import pyproj

LASZIP_KEY = (b"laszip encoded", 22204)
_WAVEFORM_DATA_KEY = (b"LASF_Spec", 65535)
_FIRST_CHUNKED_COMPRESSOR = 2  # The first field of the LASzip VLR. Earlier compressors have no chunk table.


class LasMetadata:
    """What the header of a file says about its points. All chunks of a streamed file share one instance.

    Attributes:
        header: The header, VLRs and EVLRs.
        point_format: laspy's description of the standard fields.
        extra_dimensions: The other fields by name, in record order.
        record_dtype: The packed layout of a point record.
        point_count: The number of points in the file.
        octree: The octree of a COPC file, or None.
    """

    def __init__(self, header: LasHeader) -> None:
        self.header = header
        self.point_format = laspy.PointFormat(header.point_format_id)
        standard_dtype = self.point_format.dtype()
        record_size = int(header.fields["record_size"])
        if record_size < standard_dtype.itemsize:
            raise ValueError(
                f"point format {header.point_format_id} needs {standard_dtype.itemsize} bytes, "
                f"but its records have {record_size}"
            )
        reserved_names = {*AXES, *standard_dtype.names, *self.point_format.dimension_names}
        dimensions = read_dimensions(header, record_size - standard_dtype.itemsize, reserved_names)
        self.extra_dimensions = {dimension.name: dimension for dimension in dimensions}
        self.record_dtype = np.dtype(standard_dtype.descr + [(item.name, item.dtype) for item in dimensions])
        self.point_count = 0
        self.octree: Octree | None = None

    @functools.cached_property
    def crs_and_units(self) -> tuple[pyproj.CRS | None, Units | None]:
        return read_crs(self.header)


def read_metadata(path: Path) -> LasMetadata:
    """Reads everything but the points of the file at `path`.

    Raises:
        InputError: The file is truncated, contradicts its header, or uses an unsupported feature.
    """
    with path.open("rb") as file:
        header = read_header(file, path)
        has_waveform_bit = header.fields["global_encoding"] & INTERNAL_WAVEFORM_BIT
        if header.fields["waveform_offset"] and (has_waveform_bit or header.find_records(_WAVEFORM_DATA_KEY)):
            raise InputError(f"{path}: holds waveforms, which cannot be written back; move them to a .wdp file")
        metadata = LasMetadata(header)
        # Some LAS 1.4 writers fill in only the legacy count. The amount of point data decides between the two.
        declared_counts = {int(header.fields[name]) for name in ("point_count", "legacy_point_count")}
        if not header.is_compressed:
            min_count = max_count = _count_uncompressed_records(file, header)
        else:
            chunk_table = _read_chunk_table(file, path, header, max(declared_counts))
            min_count, max_count = _compute_point_count_range(header, chunk_table)
            metadata.octree = read_octree(header, chunk_table)

    possible_counts = [count for count in declared_counts - {0} or {0} if min_count <= count <= max_count]
    if not possible_counts:
        actual_count = max_count if min_count == max_count else f"{min_count:,} to {max_count:,}"
        raise make_truncation_error(path, max(declared_counts), actual_count)
    metadata.point_count = max(possible_counts)
    return metadata


def read_records(path: Path, metadata: LasMetadata, chunk_point_count: int) -> Iterator[Array]:
    """Yields the records of the file at `path` in arrays of up to `chunk_point_count`, or one empty array."""
    if not metadata.point_count:
        yield np.empty(0, metadata.record_dtype)
        return
    with path.open("rb") as file:
        file.seek(int(metadata.header.fields["point_data_offset"]))
        decompressor = None
        if metadata.header.is_compressed:
            decompressor = lazrs.ParLasZipDecompressor(file, _get_laszip_payload(metadata.header))
        for start in range(0, metadata.point_count, chunk_point_count):
            record_count = min(chunk_point_count, metadata.point_count - start)
            buffer = np.empty(record_count * metadata.record_dtype.itemsize, np.uint8)
            if decompressor:
                decompressor.decompress_many(buffer)
            elif file.readinto(buffer.data) != len(buffer):
                raise make_truncation_error(path, metadata.point_count, "fewer")
            yield buffer.view(metadata.record_dtype)


def _count_uncompressed_records(file: BinaryIO, header: LasHeader) -> int:
    start_offset = int(header.fields["point_data_offset"])
    end_offsets = [file.seek(0, os.SEEK_END), int(header.fields["waveform_offset"])]
    if header.evlrs:
        end_offsets.append(int(header.fields["evlr_offset"]))
    end_offset = min(offset for offset in end_offsets if offset >= start_offset)
    return (end_offset - start_offset) // int(header.fields["record_size"])


def _get_laszip_payload(header: LasHeader) -> bytes:
    records = header.find_records(LASZIP_KEY)
    if not records:
        raise ValueError("its points are compressed, but it has no LASzip VLR")
    return records[0].payload


def _read_chunk_table(file: BinaryIO, path: Path, header: LasHeader, declared_count: int) -> ChunkTable:
    """Returns the chunk table of a LAZ file. With fixed-size chunks, the last point count is only an upper bound."""
    payload = _get_laszip_payload(header)
    point_data_offset = int(header.fields["point_data_offset"])
    file_size = file.seek(0, os.SEEK_END)
    if not declared_count and file_size - point_data_offset < int(header.fields["record_size"]):
        return []
    if payload[0] < _FIRST_CHUNKED_COMPRESSOR:
        raise InputError(f"{path}: its compression is from before LASzip 2.0; rewrite it with laszip or PDAL")
    laszip_vlr = lazrs.LazVlr(payload)
    if laszip_vlr.item_size() != header.fields["record_size"]:
        raise ValueError(f"records have {header.fields['record_size']} bytes, but {laszip_vlr.item_size()} in LASzip")

    file.seek(point_data_offset)
    table_offset = int.from_bytes(file.read(8), "little", signed=True)
    if table_offset == -1:  # A writer that cannot seek appends the offset to the file.
        file.seek(-8, os.SEEK_END)
        table_offset = int.from_bytes(file.read(8), "little", signed=True)
    if not point_data_offset < table_offset <= file_size - 8:
        raise make_truncation_error(path, declared_count, "no chunk table")
    file.seek(table_offset)
    _, chunk_count = struct.unpack("<II", file.read(8))
    if chunk_count > file_size:  # lazrs would abort the process when it failed to allocate the table.
        raise make_truncation_error(path, chunk_count, "fewer", "chunks")
    file.seek(point_data_offset)
    chunk_table: ChunkTable = lazrs.read_chunk_table(file, laszip_vlr)
    if sum(size for _, size in chunk_table) > table_offset - point_data_offset:
        raise make_truncation_error(path, declared_count, "a chunk table that exceeds its point data")
    return chunk_table


def _compute_point_count_range(header: LasHeader, chunk_table: ChunkTable) -> tuple[int, int]:
    """Returns the minimum and maximum number of points that the chunks of a LAZ file can hold."""
    # A chunk begins with one uncompressed record, so a smaller chunk is empty.
    counts = [count for count, size in chunk_table if size >= header.fields["record_size"]]
    if not counts or lazrs.LazVlr(_get_laszip_payload(header)).uses_variable_size_chunks():
        return sum(counts), sum(counts)
    return sum(counts[:-1]) + 1, sum(counts)
