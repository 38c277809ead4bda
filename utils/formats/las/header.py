"""The public header block and the variable length records (VLRs) of a LAS file.

laspy normalises both when it writes: it zeroes legacy counts, re-encodes the records that it knows and regenerates
extra bytes descriptors. Here they stay raw bytes, so that whatever is not modified explicitly is preserved.
"""

import dataclasses
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError

# The header of LAS 1.4. The headers of earlier versions are prefixes of it.
_HEADER_DTYPE = np.dtype(
    [
        ("signature", "S4"),
        ("file_source_id", "<u2"),
        ("global_encoding", "<u2"),
        ("project_id", "V16"),
        ("major_version", "u1"),
        ("minor_version", "u1"),
        ("system_identifier", "S32"),
        ("generating_software", "S32"),
        ("creation_date", "<u2", 2),
        ("header_size", "<u2"),
        ("point_data_offset", "<u4"),
        ("vlr_count", "<u4"),
        ("point_format", "u1"),
        ("record_size", "<u2"),
        ("legacy_point_count", "<u4"),
        ("legacy_counts_by_return", "<u4", 5),
        ("scales", "<f8", 3),
        ("offsets", "<f8", 3),
        ("bounds", "<f8", (3, 2)),  # The maximum and minimum of each axis.
        ("waveform_offset", "<u8"),
        ("evlr_offset", "<u8"),
        ("evlr_count", "<u4"),
        ("point_count", "<u8"),
        ("counts_by_return", "<u8", 15),
    ]
)
_HEADER_SIZE_BY_MINOR_VERSION = (227, 227, 227, 235, 375, 375)
# Reserved bytes, user ID, record ID, payload size and description.
_VLR_HEADER = struct.Struct("<2s16sHH32s")
_EVLR_HEADER = struct.Struct("<2s16sHQ32s")

COMPRESSED_BIT = 0x80  # Of `point_format`.
_POINT_FORMAT_MASK = 0x3F
INTERNAL_WAVEFORM_BIT = 0x02  # Of `global_encoding`.
WKT_BIT = 0x10
FIRST_EXTENDED_FORMAT = 6  # Point formats from 6 up have a whole byte for the class.
MAX_VLR_PAYLOAD_SIZE = 2**16 - 1

type VlrKey = tuple[bytes, int]  # The user ID and the record ID.


@dataclasses.dataclass(frozen=True)
class Vlr:
    """A variable length record or an extended one (EVLR). Text fields keep any bytes after their terminator."""

    user_id: bytes
    record_id: int
    payload: bytes
    description: bytes = b""
    reserved: bytes = b""
    source_offset: int = 0  # Of the payload, in the file that it was read from.

    @property
    def key(self) -> VlrKey:
        return self.user_id.partition(b"\0")[0], self.record_id


@dataclasses.dataclass
class LasHeader:
    """Everything in a LAS file except its points.

    Attributes:
        fields: The public header block, as a 0-d record. Fields that the file's version lacks start as zero.
        user_data: Bytes between the standard fields and the first VLR.
        vlrs: The records before the points.
        padding: Bytes between the last VLR and the points.
        evlrs: The records after the points.
    """

    fields: Array
    user_data: bytes
    vlrs: list[Vlr]
    padding: bytes
    evlrs: list[Vlr]

    @property
    def point_format_id(self) -> int:
        return int(self.fields["point_format"]) & _POINT_FORMAT_MASK

    @property
    def is_compressed(self) -> bool:
        return bool(self.fields["point_format"] & COMPRESSED_BIT)

    def copy(self) -> LasHeader:
        return LasHeader(self.fields.copy(), self.user_data, list(self.vlrs), self.padding, list(self.evlrs))

    def find_records(self, *keys: VlrKey) -> list[Vlr]:
        """Returns the VLRs and EVLRs that have one of `keys`, in file order."""
        return [record for record in (*self.vlrs, *self.evlrs) if record.key in keys]

    def remove_records(self, *keys: VlrKey) -> None:
        """Removes the VLRs and EVLRs that have one of `keys`."""
        self.vlrs = [record for record in self.vlrs if record.key not in keys]
        self.evlrs = [record for record in self.evlrs if record.key not in keys]

    def set_vlr(self, key: VlrKey, payload: bytes, default_description: bytes) -> None:
        """Leaves exactly one record with `key`. An existing VLR keeps its position and its description."""
        index = next((index for index, vlr in enumerate(self.vlrs) if vlr.key == key), len(self.vlrs))
        template = self.vlrs[index] if index < len(self.vlrs) else Vlr(*key, b"", default_description)
        self.remove_records(key)
        self.vlrs.insert(index, dataclasses.replace(template, payload=payload))

    def compute_payload_offsets(self) -> list[int]:
        """Returns the file offset at which the payload of each VLR, then of each EVLR, will be written."""
        offsets = []
        for records, layout, offset in (
            (self.vlrs, _VLR_HEADER, self._get_standard_size() + len(self.user_data)),
            (self.evlrs, _EVLR_HEADER, int(self.fields["evlr_offset"])),
        ):
            for record in records:
                offsets.append(offset + layout.size)
                offset += layout.size + len(record.payload)
        return offsets

    def encode_preamble(self) -> bytes:
        """Returns the bytes that precede the points, with sizes, offsets and record counts updated."""
        vlr_bytes = _encode_records(self.vlrs, _VLR_HEADER)
        header_size = self._get_standard_size() + len(self.user_data)
        fields = self.fields.copy()
        fields["header_size"] = header_size
        fields["point_data_offset"] = header_size + len(vlr_bytes) + len(self.padding)
        fields["vlr_count"] = len(self.vlrs)
        fields["evlr_count"] = len(self.evlrs)
        return fields.tobytes()[: self._get_standard_size()] + self.user_data + vlr_bytes + self.padding

    def encode_evlrs(self) -> bytes:
        return _encode_records(self.evlrs, _EVLR_HEADER)

    def _get_standard_size(self) -> int:
        return _HEADER_SIZE_BY_MINOR_VERSION[int(self.fields["minor_version"])]


def read_header(file: BinaryIO, path: Path) -> LasHeader:
    """Parses the header, VLRs and EVLRs of the seekable `file`. `path` names it in error messages."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    block = file.read(_HEADER_DTYPE.itemsize)
    if not block.startswith(b"LASF"):
        raise InputError(f"{path}: not a LAS or LAZ file; it does not start with LASF")
    fields = _decode_fields(block)
    major, minor = int(fields["major_version"]), int(fields["minor_version"])
    if major != 1 or minor >= len(_HEADER_SIZE_BY_MINOR_VERSION):
        raise InputError(f"{path}: its header is truncated or damaged; expected version 1.0-1.5, found {major}.{minor}")
    standard_size = _HEADER_SIZE_BY_MINOR_VERSION[minor]
    fields = _decode_fields(block[:standard_size])
    header_size, point_data_offset = int(fields["header_size"]), int(fields["point_data_offset"])
    if not standard_size <= header_size <= point_data_offset <= file_size:
        raise InputError(
            f"{path}: its header is truncated or damaged; it declares a size of {header_size:,} bytes and points at "
            f"offset {point_data_offset:,}, in a file of {file_size:,} bytes"
        )

    file.seek(standard_size)
    user_data = file.read(header_size - standard_size)
    vlrs = _read_records(file, path, _VLR_HEADER, int(fields["vlr_count"]), point_data_offset)
    padding = file.read(point_data_offset - file.tell())
    file.seek(min(int(fields["evlr_offset"]), file_size))
    evlrs = _read_records(file, path, _EVLR_HEADER, int(fields["evlr_count"]), file_size)
    return LasHeader(fields, user_data, vlrs, padding, evlrs)


def _decode_fields(block: bytes) -> Array:
    return np.frombuffer(bytearray(block.ljust(_HEADER_DTYPE.itemsize, b"\0")), _HEADER_DTYPE).reshape(())


def _read_records(file: BinaryIO, path: Path, layout: struct.Struct, count: int, end_offset: int) -> list[Vlr]:
    """Reads `count` consecutive records, which must end by `end_offset`."""
    records = []
    for index in range(count):
        payload_offset = file.tell() + layout.size
        reserved, user_id, record_id, size, description = layout.unpack(file.read(layout.size).ljust(layout.size))
        if payload_offset + size > end_offset:
            kind = "VLR" if layout is _VLR_HEADER else "EVLR"
            raise InputError(f"{path}: {kind} {index + 1} of {count:,} is incomplete; the file is truncated or damaged")
        records.append(Vlr(user_id, record_id, file.read(size), description, reserved, payload_offset))
    return records


def _encode_records(records: Iterable[Vlr], layout: struct.Struct) -> bytes:
    return b"".join(
        layout.pack(record.reserved, record.user_id, record.record_id, len(record.payload), record.description)
        + record.payload
        for record in records
    )
