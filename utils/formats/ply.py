"""PLY in ASCII and both binary byte orders. Only the points are rewritten; all else is copied byte for byte."""

import mmap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from pyarrow import compute

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.ply_header import Element, PlyHeader, find_element_end
from pointseg.utils.formats.records import (
    Columns,
    find_replaced_fields,
    get_field_views,
    iterate_extended_blocks,
    to_records,
)
from pointseg.utils.formats.roles import AXES, COLORS, assign_roles, resolve_confidence_name
from pointseg.utils.formats.scan import Scan, make_truncation_error
from pointseg.utils.formats.text.layout import Layout
from pointseg.utils.formats.text.repair import read_text
from pointseg.utils.formats.text.table import TextTable, split_lines

_SCALAR_PREFIX = "scalar_"  # CloudCompare shows only the properties that have it.
_UNPREFIXED_NAMES = {*AXES, *COLORS, "alpha", "nx", "ny", "nz"}


class PlyScan(Scan):
    """A PLY file.

    Args:
        path: The file.
        header: Its header.
        points: The rows of the element with x, y and z, as (N,) records or as text.
        preceding: The bytes between the header and the points.
        following: The bytes after the points.
    """

    def __init__(
        self,
        path: Path,
        header: PlyHeader,
        points: Array | TextTable,
        preceding: bytes | memoryview = b"",
        following: bytes | memoryview = b"",
    ) -> None:
        self._header = header
        self._element = _find_point_element(header, path)
        self._points = points
        self._preceding = preceding
        self._following = following
        if isinstance(points, TextTable):
            columns = {name: points.get_column(index) for index, name in enumerate(self._element.property_names)}
        else:
            columns = get_field_views(points)
        super().__init__(path, columns)

    @classmethod
    def read(cls, path: Path, column_names: Sequence[str] = ()) -> Self:
        with path.open("rb") as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        header = PlyHeader.from_bytes(content, path)
        element = _find_point_element(header, path)
        if header.encoding == "ascii":
            return cls._read_ascii(path, header, element)

        offsets = [len(header.content)]
        for other in header.elements:  # Every element is measured, to detect a truncated file.
            offsets.append(find_element_end(content, offsets[-1], other, header.byte_order, path))
        index = header.elements.index(element)
        start, stop = offsets[index : index + 2]
        dtype = np.dtype([(field.name, header.byte_order + field.value_type) for field in element.properties])
        points = np.frombuffer(content, dtype, element.row_count, start)
        return cls(path, header, points, content[offsets[0] : start], content[stop:])

    @classmethod
    def _read_ascii(cls, path: Path, header: PlyHeader, element: Element) -> Self:
        text = read_text(path)
        header = PlyHeader.from_bytes(text, path)  # Its line ends may have been converted.
        lines = split_lines(text, len(header.content))
        row_indices = np.flatnonzero(~compute.ascii_is_space(lines).to_numpy(zero_copy_only=False))
        row_counts = [other.row_count if other.properties else 0 for other in header.elements]
        if len(row_indices) != sum(row_counts):
            raise make_truncation_error(path, sum(row_counts), len(row_indices), "rows")
        line_offsets = np.frombuffer(lines.buffers()[1], np.int64)
        row_offsets = len(header.content) + line_offsets[np.append(row_indices, len(lines))]
        first_row = sum(row_counts[: header.elements.index(element)])
        start, stop = int(row_offsets[first_row]), int(row_offsets[first_row + element.row_count])
        table = TextTable(text, Layout(start, len(element.properties)), path, stop)
        if len(table) != element.row_count:
            raise make_truncation_error(path, element.row_count, len(table))
        return cls(path, header, table, memoryview(text)[len(header.content) : start], memoryview(text)[stop:])

    @classmethod
    def from_scan(cls, other: Scan, path: Path) -> Self:
        columns = {
            name if name in _UNPREFIXED_NAMES else _SCALAR_PREFIX + name: _convert_to_ply_type(column, "<")
            for name, column in other.get_portable_columns().items()
        }
        points = to_records(columns)
        return cls(path, PlyHeader.from_dtype(points.dtype, len(points), path), points)

    def list_unportable_content(self) -> list[str]:
        others = [element for element in self._header.elements if element is not self._element]
        return [f"its {element.name} element" for element in others if element.row_count]

    def write(self, file: BinaryIO, added: Columns, suffix: str) -> None:
        added = resolve_confidence_name(added, self.names, _SCALAR_PREFIX)
        dropped = find_replaced_fields(added, self.names, _SCALAR_PREFIX)
        columns = {
            _SCALAR_PREFIX + name: _convert_to_ply_type(column, self._header.byte_order)
            for name, column in added.items()
        }
        chunks: Iterable[Any]
        if isinstance(self._points, TextTable):
            chunks = self._points.format_lines(list(columns.values()), list(map(self.names.index, dropped)))
        else:
            chunks = (chunk.view(np.uint8) for chunk in iterate_extended_blocks(self._points, columns, dropped))
        dtypes = {name: column.dtype for name, column in columns.items()}
        file.write(self._header.replace_properties(self._element, dtypes, dropped))
        file.write(self._preceding)
        file.writelines(chunks)
        file.write(self._following)


def _find_point_element(header: PlyHeader, path: Path) -> Element:
    """Returns the element with x, y and z. Among several, those with rows are preferred, and then `vertex`."""
    candidates = [element for element in header.elements if assign_roles(element.property_names).keys() >= set(AXES)]
    candidates = [element for element in candidates if element.row_count] or candidates
    candidates = [element for element in candidates if element.name == "vertex"] or candidates
    if len(candidates) > 1:
        names = " and ".join(element.name for element in candidates[:3])
        raise InputError(f"{path}: its elements {names} all have x, y and z; name the one to label `vertex`")
    # `Scan.roles` reports which coordinate a `vertex` element lacks.
    candidates = candidates or [other for other in header.elements if other.name == "vertex" and other.properties]
    if not candidates:
        names = ", ".join(element.name for element in header.elements[:10]) or "it has none"
        raise InputError(f"{path}: none of its elements ({names}) has x, y and z")
    if candidates[0].has_lists:
        raise InputError(f"{path}: its points ({candidates[0].name}) have a list property, which is not supported")
    return candidates[0]


def _convert_to_ply_type(column: Array, byte_order: str) -> Array:
    """Returns `column` in a type of PLY, which has no 64-bit integers, booleans or half-precision floats."""
    dtype = "f8" if column.itemsize >= 8 else {"b": "u1", "f": "f4"}.get(column.dtype.kind, column.dtype.str[1:])
    return column.astype(byte_order + dtype, copy=False)
