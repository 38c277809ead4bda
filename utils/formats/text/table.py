"""Parsing a table of numbers in a text file, and rewriting it with added columns and unchanged digits."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow
from pyarrow import compute, csv

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.text.layout import COMMENT_PATTERN, PADDING, SPREADSHEET_ERROR_PATTERN, Layout
from pointseg.utils.formats.text.number_format import build_grouped_pattern
from pointseg.utils.formats.text.writer import CHUNK_ROW_COUNT, format_column
from pointseg.utils.system.parallel import get_cpu_count, map_with_prefetch

_MISSING_VALUES = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"]
_ADDED_COLUMN_DECIMALS = 4
_PROBE_CELL_COUNT = 16


class _TextCell(NamedTuple):
    """A cell that is not a number."""

    row_index: int
    text: str


def split_lines(text: bytes, start: int, stop: int | None = None) -> pyarrow.Array:
    """Returns a view of the lines of `text[start:stop]`, each with its line end. It is not validated as UTF-8."""
    body = np.frombuffer(text, np.uint8)[start:stop]
    line_ends = [
        np.flatnonzero(body[offset : offset + 2**20] == ord("\n")) + offset + 1 for offset in range(0, len(body), 2**20)
    ]
    unterminated_end = [len(body)] if len(body) and body[-1] != ord("\n") else []
    offsets = np.concatenate([[0], *line_ends, unterminated_end]).astype(np.int64)
    buffers = [None, pyarrow.py_buffer(offsets), pyarrow.py_buffer(body)]
    return pyarrow.Array.from_buffers(pyarrow.large_string(), len(offsets) - 1, buffers)


class TextTable:
    """The table in `text[layout.start:stop]` of the file `path`.

    Empty cells are NaN. Empty lines, comments and the count lines of concatenated scans are not rows.
    """

    def __init__(self, text: bytes, layout: Layout, path: Path, stop: int | None = None) -> None:
        self.text = text
        self.layout = layout
        self.path = path
        self._stop = stop
        self._first_text_cells: dict[int, _TextCell] = {}  # By column index.
        self._columns: list[pyarrow.ChunkedArray] = []
        try:
            self._columns = self._parse_regular_rows()
        except pyarrow.ArrowInvalid:
            self._columns = self._parse_irregular_rows()

    def __len__(self) -> int:
        return len(self._columns[0])

    def is_numeric_column(self, index: int) -> bool:
        """Returns whether every cell of column `index` is a number or missing."""
        return index not in self._first_text_cells

    def is_text_column(self, index: int) -> bool:
        """Returns whether column `index` starts with no number. A numeric column with a damaged cell is neither."""
        if self.is_numeric_column(index):
            return False
        cells = self._split_columns(self._lines.take(np.flatnonzero(self._row_mask)[:8]), 0)[index]
        return not any(self._parse_numbers(cells[row : row + 1], row)[0][0].is_valid for row in range(len(cells)))

    def get_column(self, index: int, row_indices: Array | None = None) -> Array:
        """Returns the float64 values of column `index` at `row_indices`, or at all rows.

        Raises:
            InputError: A cell of the column is not a number.
        """
        if cell := self._first_text_cells.get(index):
            cause = f"expected a number in column {index + 1}, found {cell.text[:40]!a}"
            raise self.make_row_error(cell.row_index, cause)
        column = self._columns[index]
        values: Array = (column if row_indices is None else column.take(row_indices)).to_numpy()
        return values

    def make_row_error(self, row_index: int, cause: str) -> InputError:
        """Returns an error that names the file, the line of row `row_index`, and `cause`."""
        line_number = self.text.count(b"\n", 0, self.layout.start) + np.flatnonzero(self._row_mask)[row_index] + 1
        return InputError(f"{self.path}, line {line_number}: {cause}")

    def count_stated_rows(self) -> int:
        """Returns the sum of the count lines, or 0 if there is none."""
        first_count = self.layout.stated_row_count
        if first_count is None or first_count == len(self):
            return first_count or 0
        other_lines = compute.ascii_trim(self._lines.filter(~self._row_mask), PADDING)
        return first_count + sum(map(int, other_lines.filter(compute.ascii_is_decimal(other_lines)).to_pylist()))

    def format_lines(self, added: Sequence[Array], dropped_indices: Sequence[int] = ()) -> Iterator[pyarrow.Buffer]:
        """Yields the table's lines in chunks, without the columns `dropped_indices` and with the (N,) `added` ones."""
        lines, row_mask = self._lines, self._row_mask
        row_offsets = np.concatenate([[0], np.cumsum(row_mask)])
        first_row = self.text[self.layout.start : self.layout.start + 4096].partition(b"\n")[0]
        separator = "\t" if self.layout.separator == " " and b"\t" in first_row else self.layout.separator
        line_end = _make_scalar("\r\n" if b"\r" in first_row else "\n")

        def format_chunk(start: int) -> pyarrow.Buffer:
            stop = min(start + CHUNK_ROW_COUNT, len(lines))
            chunk, mask = lines[start:stop], row_mask[start:stop]
            parts = [self._drop_columns(chunk if mask.all() else chunk.filter(mask), dropped_indices)]
            parts += [self._format_cells(column[row_offsets[start] : row_offsets[stop]]) for column in added]
            parts[-1] = _join_strings([parts[-1], line_end], "")
            rows = _join_strings(parts, separator)
            return _get_bytes(rows if mask.all() else compute.replace_with_mask(chunk, pyarrow.array(mask), rows))

        return map_with_prefetch(format_chunk, range(0, len(lines), CHUNK_ROW_COUNT), get_cpu_count(), get_cpu_count())

    @functools.cached_property
    def _lines(self) -> pyarrow.Array:
        return split_lines(self.text, self.layout.start, self._stop)

    @functools.cached_property
    def _row_mask(self) -> Array:
        """For each line, whether it is a row."""
        if self._columns and len(self) == len(self._lines):
            return np.ones(len(self), bool)
        content = compute.ascii_trim(self._lines, PADDING)
        is_comment = compute.and_not(
            compute.match_substring_regex(content, COMMENT_PATTERN),
            compute.match_substring_regex(content, SPREADSHEET_ERROR_PATTERN),
        )
        is_skipped = compute.or_(compute.equal(content, ""), is_comment)
        if self.layout.stated_row_count is not None:
            is_skipped = compute.or_(is_skipped, compute.ascii_is_decimal(content))
        row_mask: Array = ~is_skipped.to_numpy(zero_copy_only=False)
        return row_mask

    def _parse_regular_rows(self) -> list[pyarrow.ChunkedArray]:
        """Uses Arrow's CSV reader: several times faster, but only for full rows of numbers with single separators."""
        names = list(map(str, range(self.layout.column_count)))
        table = csv.read_csv(
            pyarrow.py_buffer(memoryview(self.text)[self.layout.start : self._stop]),
            csv.ReadOptions(column_names=names),
            csv.ParseOptions(delimiter=self.layout.separator),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pyarrow.float64()),
                null_values=[],
                decimal_point=self.layout.number_format.decimal_mark,
            ),
        )
        return list(table.columns)

    def _parse_irregular_rows(self) -> list[pyarrow.ChunkedArray]:
        rows = self._lines if self._row_mask.all() else self._lines.filter(self._row_mask)

        def parse_chunk(start: int) -> list[tuple[pyarrow.Array, _TextCell | None]]:
            columns = self._split_columns(rows[start : start + CHUNK_ROW_COUNT], start)
            return [self._parse_numbers(cells, start) for cells in columns]

        chunks: list[list[pyarrow.Array]] = [[] for _ in range(self.layout.column_count)]
        starts = range(0, len(rows), CHUNK_ROW_COUNT)
        for columns in map_with_prefetch(parse_chunk, starts, get_cpu_count(), get_cpu_count()):
            for index, (numbers, text_cell) in enumerate(columns):
                chunks[index].append(numbers)
                if text_cell:
                    self._first_text_cells.setdefault(index, text_cell)
        return [pyarrow.chunked_array(column, pyarrow.float64()) for column in chunks]

    def _split_columns(self, rows: pyarrow.Array, first_row_index: int) -> list[pyarrow.Array]:
        """Returns the cells of each column of `rows`, which start at row `first_row_index` of the table."""
        column_count, separator = self.layout.column_count, self.layout.separator
        has_quotes = compute.any(compute.match_substring(rows, '"')).as_py()
        if separator == " ":
            row_cells = compute.ascii_split_whitespace(compute.ascii_trim_whitespace(rows))
        elif has_quotes:  # A quoted separator is text, so end each cell with a control character instead.
            terminated = _join_strings([rows, _make_scalar("")], separator)
            marked = _replace_pattern(terminated, rf'((?:"[^"]*"|[^"{separator}])*){separator}', "\\1\x1f")
            row_cells = compute.split_pattern(marked, "\x1f")
        else:
            row_cells = compute.split_pattern(rows, separator)
        cells = row_cells.flatten()
        if separator != " " or has_quotes:
            cells = compute.ascii_trim(cells, ' \t\r\n"')
        starts = row_cells.offsets.to_numpy()[:-1]
        cell_counts = compute.list_value_length(row_cells).to_numpy()
        byte_offsets = np.concatenate([[0], np.cumsum(compute.binary_length(cells).to_numpy())])
        has_excess = byte_offsets[starts + cell_counts] > byte_offsets[starts + np.minimum(cell_counts, column_count)]
        is_invalid = (cell_counts < column_count) | has_excess
        if is_invalid.any():
            index = int(is_invalid.argmax())
            line = rows[index].as_buffer().to_pybytes().strip()[:80].decode("latin-1")
            raise self.make_row_error(first_row_index + index, f"expected {column_count} columns, found {line!a}")
        return [cells.take(starts + index) for index in range(column_count)]

    def _parse_numbers(self, cells: pyarrow.Array, first_row_index: int) -> tuple[pyarrow.Array, _TextCell | None]:
        """Returns `cells` as float64 and None or, if one is not a number, nulls and the first such cell."""
        strings = compute.if_else(compute.is_in(cells, pyarrow.array(_MISSING_VALUES, cells.type)), None, cells)
        number_format = self.layout.number_format
        if mark := number_format.thousands_separator:
            raw = strings.view(pyarrow.large_binary())
            is_grouped = compute.match_substring_regex(raw, f"^{build_grouped_pattern(mark)}$")
            ungrouped = compute.replace_substring(raw, mark.encode("latin-1"), b"")
            strings = compute.if_else(is_grouped, ungrouped, raw).view(strings.type)
        if number_format.decimal_mark == ",":  # Any remaining point is ambiguous, so it must fail the cast.
            strings = compute.replace_substring(compute.replace_substring(strings, ".", "?"), ",", ".")
        # A failing cast is slow, so a column of text is recognised by its first cells.
        low = 0
        high = len(strings) if _can_cast(strings[:_PROBE_CELL_COUNT]) else min(len(strings), _PROBE_CELL_COUNT)
        try:
            return strings[:high].cast(pyarrow.float64()), None
        except pyarrow.ArrowInvalid, UnicodeDecodeError:
            while high - low > 1:  # Arrow does not report which cell failed, so bisect.
                middle = (low + high) // 2
                low, high = (middle, high) if _can_cast(strings[low:middle]) else (low, middle)
        text = cells[low].as_buffer().to_pybytes().decode(errors="replace")
        return pyarrow.nulls(len(cells), pyarrow.float64()), _TextCell(first_row_index + low, text)

    def _drop_columns(self, rows: pyarrow.Array, dropped_indices: Sequence[int]) -> pyarrow.Array:
        """Returns `rows` without line ends, trailing separators and the columns `dropped_indices`."""
        is_whitespace = self.layout.separator == " "
        separator = re.escape(self.layout.separator)
        cell = rf'(?:"[^"]*"|[^"{separator}])*'
        delimited_cell = r"\s*\S+" if is_whitespace else rf"{cell}(?:{separator}|$)"
        rows = compute.ascii_rtrim(rows, " \t\r\n" if is_whitespace else " \r\n")
        for index in sorted(dropped_indices, reverse=True):
            rows = _replace_pattern(rows, rf"^((?:{delimited_cell}){{{index}}}){delimited_cell}", r"\1")
        if not is_whitespace and compute.any(compute.ends_with(rows, self.layout.separator)).as_py():
            kept_count = self.layout.column_count - len(dropped_indices)
            rows = _replace_pattern(rows, rf"^((?:{cell}{separator}){{{kept_count - 1}}}{cell}).*", r"\1")
        return rows

    def _format_cells(self, column: Array) -> pyarrow.Array:
        cells = format_column(column, _ADDED_COLUMN_DECIMALS).cast(pyarrow.large_string())
        if self.layout.number_format.decimal_mark == ".":
            return cells
        cells = compute.replace_substring(cells, ".", ",")
        quote = _make_scalar('"')
        return _join_strings([quote, cells, quote], "") if self.layout.separator == "," else cells


def _can_cast(strings: pyarrow.Array) -> bool:
    try:
        strings.cast(pyarrow.float64())
    except pyarrow.ArrowInvalid, UnicodeDecodeError:
        return False
    return True


def _make_scalar(text: str) -> pyarrow.Scalar:
    return pyarrow.scalar(text, pyarrow.large_string())


def _join_strings(parts: list[pyarrow.Array], separator: str) -> pyarrow.Array:
    return compute.binary_join_element_wise(*parts, _make_scalar(separator))


def _replace_pattern(strings: pyarrow.Array, pattern: str, replacement: str) -> pyarrow.Array:
    """Replaces the regular expression `pattern` bytewise, since `strings` may be in any encoding."""
    raw = strings.view(pyarrow.large_binary())
    return compute.replace_substring_regex(raw, pattern, replacement).view(strings.type)


def _get_bytes(lines: pyarrow.Array) -> pyarrow.Buffer:
    _, offsets, data = lines.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[lines.offset, lines.offset + len(lines)]]
    return data[start:stop]
