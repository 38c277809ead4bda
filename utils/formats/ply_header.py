"""The header of a PLY file, and the size of the binary elements that it declares."""

import dataclasses
import re
import struct
from collections.abc import Buffer, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pointseg.utils.errors import InputError
from pointseg.utils.formats.roles import MAX_FIELD_COUNT
from pointseg.utils.formats.scan import make_truncation_error

_HEADER = re.compile(rb"(?s)ply\s.*?[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r)")
_MAX_HEADER_SIZE = 2**20
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_NAMES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
    "f8": "double",
}
# Each type also has a sized name, such as `uint8`. Some programs write 64-bit integers, which the format lacks.
_TYPE_CODES = {name: code for code, name in _TYPE_NAMES.items()} | {
    np.dtype(code).name: code for code in (*_TYPE_NAMES, "i8", "u8")
}
_STRUCT_CODES = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}


class Property(NamedTuple):
    name: str
    value_type: str  # A NumPy type code, such as "f4".
    length_type: str | None  # Of a list property.
    line_index: int  # In the header.


@dataclasses.dataclass
class Element:
    name: str
    row_count: int
    properties: list[Property] = dataclasses.field(default_factory=list)

    @property
    def property_names(self) -> list[str]:
        return [field.name for field in self.properties]

    @property
    def has_lists(self) -> bool:
        return any(field.length_type for field in self.properties)


@dataclasses.dataclass(frozen=True)
class PlyHeader:
    """A parsed header. `content` is its bytes, so comments and `obj_info` lines are kept in any encoding."""

    content: bytes
    encoding: str
    elements: list[Element]

    @classmethod
    def from_bytes(cls, file_content: Buffer, path: Path) -> Self:
        """Parses the header at the start of `file_content`, the bytes of `path`."""
        match = _HEADER.match(memoryview(file_content)[:_MAX_HEADER_SIZE].tobytes())
        if not match:
            raise InputError(f"{path}: not a PLY file, or its header is truncated")
        encoding = None
        elements: list[Element] = []
        for index, line in enumerate(match[0].splitlines()):
            match [word.decode("latin-1") for word in line.split()]:
                case [] | ["ply" | "end_header"] | ["comment" | "obj_info", *_]:
                    pass
                case ["format", name, _] if name in _BYTE_ORDERS:
                    encoding = name
                case ["element", name, count] if re.fullmatch("[0-9]{1,30}", count):
                    elements.append(Element(name, int(count)))
                case ["property", kind, name] if elements and kind in _TYPE_CODES:
                    elements[-1].properties.append(Property(name, _TYPE_CODES[kind], None, index))
                case ["property", "list", length, kind, name] if (
                    elements and kind in _TYPE_CODES and _TYPE_CODES.get(length) in _STRUCT_CODES
                ):
                    elements[-1].properties.append(Property(name, _TYPE_CODES[kind], _TYPE_CODES[length], index))
                case _:
                    raise InputError(
                        f"{path}, line {index + 1}: invalid PLY header line {line[:80].decode('latin-1')!a}"
                    )
        if not encoding:
            raise InputError(f"{path}: its PLY header has no format line")
        for element in elements:
            _validate_properties(element, path)
        return cls(match[0], encoding, elements)

    @classmethod
    def from_dtype(cls, dtype: np.dtype[Any], row_count: int, path: Path) -> Self:
        """Returns the header of a little-endian file with `row_count` vertices of the record type `dtype`."""
        start = f"ply\nformat binary_little_endian 1.0\nelement vertex {row_count}\n".encode()
        properties = b"".join(_format_property(name, dtype[name]) + b"\n" for name in dtype.names or ())
        return cls.from_bytes(start + properties + b"end_header\n", path)

    @property
    def byte_order(self) -> str:
        return _BYTE_ORDERS[self.encoding]

    def replace_properties(self, element: Element, added: Mapping[str, np.dtype[Any]], dropped: Sequence[str]) -> bytes:
        """Returns `content` with the properties `dropped` removed from `element`, and `added` appended to it."""
        lines = self.content.splitlines(keepends=True)
        last_index = element.properties[-1].line_index
        line_end = lines[last_index][len(lines[last_index].rstrip(b"\r\n")) :]
        for field in element.properties:
            if field.name in dropped:
                lines[field.line_index] = b""
        lines[last_index] += b"".join(_format_property(name, dtype) + line_end for name, dtype in added.items())
        return b"".join(lines)


def find_element_end(content: memoryview, start: int, element: Element, byte_order: str, path: Path) -> int:
    """Returns the offset after the binary `element` that begins at offset `start` of `content`.

    Raises:
        InputError: `content` ends within the element.
    """
    # A row is a series of lists, each after some bytes of scalars, and then the remaining scalars.
    lists: list[tuple[int, struct.Struct, int]] = []
    scalar_size = 0
    for field in element.properties:
        value_size = np.dtype(field.value_type).itemsize
        if field.length_type:
            # Read as unsigned, a negative length is too long for the file.
            length_format = struct.Struct(byte_order + _STRUCT_CODES[field.length_type].upper())
            lists.append((scalar_size, length_format, value_size))
            scalar_size = 0
        else:
            scalar_size += value_size

    def skip_rows(offset: int, row_count: int) -> int:
        for _ in range(row_count):
            for gap, length_format, value_size in lists:
                offset += gap + length_format.size + value_size * length_format.unpack_from(content, offset + gap)[0]
            offset += scalar_size
        return offset

    def has_uniform_rows(row_size: int) -> bool:
        offset = start
        for gap, length_format, value_size in lists:
            lengths: Any = np.ndarray(element.row_count, length_format.format, content, offset + gap, (row_size,))
            if (lengths != lengths[0]).any():
                return False
            offset += gap + length_format.size + value_size * int(lengths[0])
        return True

    error = make_truncation_error(path, element.row_count, f"{len(content) - start:,} bytes", f"{element.name} rows")
    if not element.row_count:
        return start
    try:
        # In most meshes every face is as long as the first, which one vectorised comparison confirms.
        row_size = skip_rows(start, 1) - start
        end = start + element.row_count * row_size
        if lists and (end > len(content) or not has_uniform_rows(row_size)):
            end = skip_rows(start, element.row_count) if element.row_count <= len(content) else end
    except struct.error, OverflowError:
        raise error from None
    if end > len(content):
        raise error
    return end


def _validate_properties(element: Element, path: Path) -> None:
    names = element.property_names
    if len(names) > MAX_FIELD_COUNT:
        raise InputError(f"{path}: {element.name} has {len(names):,} properties; at most {MAX_FIELD_COUNT:,} are read")
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{path}: {element.name} has several properties named {duplicate!a}")


def _format_property(name: str, dtype: np.dtype[Any]) -> bytes:
    return f"property {_TYPE_NAMES[dtype.str[1:]]} {name}".encode()
