"""PCL's PCD format in its three encodings. pypcd4 parses and composes the header."""

import re
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

import lzf
import numpy as np
from pypcd4.pypcd4 import Encoding, MetaData

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.records import (
    Columns,
    find_replaced_fields,
    get_field_views,
    iterate_extended_blocks,
    to_records,
)
from pointseg.utils.formats.roles import COLORS, MAX_FIELD_COUNT, resolve_confidence_name
from pointseg.utils.formats.scan import Scan, make_truncation_error
from pointseg.utils.formats.text.layout import Layout, detect_separator
from pointseg.utils.formats.text.repair import read_text
from pointseg.utils.formats.text.table import TextTable

_HEADER = re.compile(rb"(?s)(?=.*FIELDS).*?\nDATA[ \t]+\w+[ \t\r]*(\n|$)")
_MAX_HEADER_SIZE = 2**16
_PACKED_COLOR_NAMES = ("rgb", "rgba")
_MAX_LZF_RATIO = 100


class PcdScan(Scan):
    """A PCD file with the header `metadata`, its (N,) records or text `points`, and its comment lines."""

    failures = (RuntimeError, struct.error, IndexError)

    def __init__(self, path: Path, metadata: MetaData, points: Array | TextTable, comments: bytes = b"") -> None:
        self._metadata = metadata
        self._points = points
        self._comments = comments
        self._value_names = list(metadata.build_dtype().names or ())  # A field with COUNT n has n names.
        if isinstance(points, TextTable):
            columns = {name: points.get_column(index) for index, name in enumerate(self._value_names)}
        else:
            columns = get_field_views(points)
        for name in [name for name in columns if name.lower() in _PACKED_COLOR_NAMES]:
            declared_type = metadata.type[metadata.fields.index(name)]
            columns |= zip(COLORS, _unpack_color(columns.pop(name), declared_type), strict=True)
        # pypcd4 gives each padding field a random name that starts with #.
        super().__init__(path, {name: column for name, column in columns.items() if not name.startswith("#")})

    @classmethod
    def read(cls, path: Path, column_names: Sequence[str] = ()) -> Self:
        with path.open("rb") as file:
            match = _HEADER.match(file.read(_MAX_HEADER_SIZE))
        if not match:
            raise InputError(f"{path}: not a PCD file, or its header is truncated")
        lines = match[0].splitlines()
        comments = b"".join(line + b"\n" for line in lines if line.startswith(b"#"))
        metadata = _parse_header([line.decode("latin-1") for line in lines], path)
        read_points = _read_ascii_points if metadata.data == Encoding.ASCII else _read_binary_points
        return cls(path, metadata, read_points(path, match.end(), metadata), comments)

    @classmethod
    def from_scan(cls, other: Scan, path: Path) -> Self:
        columns = {name: _convert_to_pcl_type(column) for name, column in other.get_portable_columns().items()}
        if all(name in columns and columns[name].dtype == np.uint8 for name in COLORS):
            red, green, blue = (columns.pop(name).astype(np.uint32) for name in COLORS)
            packed = (red << 16 | green << 8 | blue).view(np.float32)
            items = list(columns.items())
            columns = dict([*items[:3], ("rgb", packed), *items[3:]])
        empty = MetaData(fields=(), size=(), type=(), count=(), points=len(other), width=len(other))
        return cls(path, _replace_fields(empty.derive(data=Encoding.BINARY), columns), to_records(columns))

    def write(self, file: BinaryIO, added: Columns, suffix: str) -> None:
        added = resolve_confidence_name(added, self._value_names)
        if "label" in added and added["label"].min(initial=0) >= 0:  # PCL's point types have an unsigned label.
            added["label"] = added["label"].astype(np.uint32)
        dropped = find_replaced_fields(added, self._value_names)
        metadata = _replace_fields(self._metadata, added, dropped)
        chunks: Iterable[Any]
        if isinstance(self._points, TextTable):
            chunks = self._points.format_lines(list(added.values()), list(map(self._value_names.index, dropped)))
        elif metadata.data == Encoding.BINARY or not metadata.points:
            chunks = (chunk.view(np.uint8) for chunk in iterate_extended_blocks(self._points, added, dropped))
        else:
            fields = _get_field_bytes(self._points, self._metadata)
            kept = [values for name, values in fields.items() if name not in dropped]
            raw = b"".join(column.tobytes() for column in (*kept, *added.values()))
            compressed = lzf.compress(raw, len(raw) + len(raw) // 16 + 64)
            chunks = [struct.pack("<II", len(compressed), len(raw)), compressed]
        file.write(self._comments + metadata.compose_header().encode())
        file.writelines(chunks)


def _parse_header(lines: list[str], path: Path) -> MetaData:
    """Parses the header `lines`. Older versions of the format may omit COUNT, WIDTH and VERSION."""
    entries = {line.split()[0].upper(): line for line in lines if line.strip() and not line.startswith("#")}
    defaults = {
        "COUNT": "COUNT" + " 1" * (len(entries["FIELDS"].split()) - 1),
        "WIDTH": f"WIDTH {entries['POINTS'].split()[1]}",
    }
    metadata = MetaData.parse_header(list((defaults | entries | {"VERSION": "VERSION 0.7"}).values()))
    lengths = [len(values) for values in (metadata.fields, metadata.size, metadata.type, metadata.count)]
    if len(set(lengths)) > 1:
        raise InputError(f"{path}: FIELDS, SIZE, TYPE and COUNT must be equally long; received lengths {lengths}")
    if sum(metadata.count) > MAX_FIELD_COUNT:
        raise InputError(
            f"{path}: COUNT declares {sum(metadata.count):,} values per point; at most {MAX_FIELD_COUNT:,} are read"
        )
    return metadata


def _read_ascii_points(path: Path, start: int, metadata: MetaData) -> TextTable:
    text = read_text(path)
    first_row = text[start : start + 4096].decode("latin-1").partition("\n")[0]
    separator = "," if detect_separator(first_row) == "," else " "
    table = TextTable(text, Layout(start, sum(metadata.count), separator), path)
    if len(table) != metadata.points:
        raise make_truncation_error(path, metadata.points, len(table))
    return table


def _read_binary_points(path: Path, start: int, metadata: MetaData) -> Array:
    dtype = metadata.build_dtype()
    body_size = path.stat().st_size - start
    is_compressed = metadata.data != Encoding.BINARY
    if metadata.points * dtype.itemsize > body_size * (_MAX_LZF_RATIO if is_compressed else 1):
        raise make_truncation_error(path, metadata.points, f"{body_size:,} bytes of them")
    with path.open("rb") as file:
        file.seek(start)
        if is_compressed and metadata.points:
            return _decompress_points(file, metadata, path)
        return np.fromfile(file, dtype, metadata.points)


def _decompress_points(file: BinaryIO, metadata: MetaData, path: Path) -> Array:
    """Returns the (N,) records of a compressed body. pypcd4's reader misorders a field whose COUNT is above 1."""
    dtype = metadata.build_dtype()
    compressed_size, raw_size = struct.unpack("<II", file.read(8))
    if raw_size != metadata.points * dtype.itemsize:
        raise make_truncation_error(path, metadata.points, raw_size // dtype.itemsize)
    compressed = file.read(min(compressed_size, path.stat().st_size))
    raw = lzf.decompress(compressed, raw_size) if len(compressed) == compressed_size else None
    if raw is None or len(raw) != raw_size:
        raise make_truncation_error(path, metadata.points, "fewer")
    points = np.empty(metadata.points, dtype)
    offset = 0
    for field in _get_field_bytes(points, metadata).values():
        field[:] = np.frombuffer(raw, field.dtype, len(points), offset)
        offset += field.nbytes
    return points


def _get_field_bytes(points: Array, metadata: MetaData) -> dict[str, Array]:
    """Returns an (N,) view of each field's bytes, which a compressed file stores field by field."""
    sizes = np.multiply(metadata.size, metadata.count)
    return get_field_views(points.view([(name, f"V{size}") for name, size in zip(metadata.fields, sizes, strict=True)]))


def _replace_fields(metadata: MetaData, added: Columns, dropped: Sequence[str] = ()) -> MetaData:
    """Returns `metadata` without the fields `dropped`, and with `added` appended."""
    existing = zip(metadata.fields, metadata.size, metadata.type, metadata.count, strict=True)
    fields: list[tuple[str, int, str, int]] = [field for field in existing if field[0] not in dropped]
    fields += [(name, column.itemsize, column.dtype.kind.upper(), 1) for name, column in added.items()]
    names, sizes, types, counts = zip(*fields, strict=True)
    return metadata.derive(fields=names, size=sizes, type=types, count=counts)


def _unpack_color(packed: Array, declared_type: str) -> list[Array]:
    """Returns the (N,) uint8 red, green and blue bytes of the 32-bit words `packed`.

    The word may be declared a float (`declared_type` "F"). In ASCII such a float is tiny or, with alpha set, hugely
    negative, so PCL writes the word as an integer instead. Both are read.
    """
    if packed.dtype == np.float64:
        finite = np.nan_to_num(packed, posinf=0, neginf=0)
        is_integer = (finite == np.rint(finite)) & (np.abs(finite) < 2**32) if declared_type == "F" else True
        integer_words = np.clip(finite, -(2**32), 2**32).astype(np.int64)
        float_words = packed.astype(np.float32).view(np.uint32)
        packed = np.where(is_integer & np.isfinite(packed), integer_words, float_words)
    words = packed.view(np.uint32) if packed.dtype == np.float32 else packed
    return [(words >> shift).astype(np.uint8) for shift in (16, 8, 0)]


def _convert_to_pcl_type(column: Array) -> Array:
    """Returns floats as float32, which PCL's point types use, if that is lossless, and booleans as uint8."""
    if column.dtype.kind != "f":
        return column.astype(np.uint8) if column.dtype == bool else column
    with np.errstate(over="ignore"):
        single = column.astype(np.float32)
    return single if np.array_equal(single, column, equal_nan=True) else column
