"""Detecting the layout of a text table: its first row, separator, header and stated row count."""

import codecs
import csv
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from pointseg.utils.errors import InputError
from pointseg.utils.formats.roles import AXES, MAX_FIELD_COUNT, get_role
from pointseg.utils.formats.text.number_format import NumberFormat, detect_number_format, is_number
from pointseg.utils.formats.unit_names import is_unit

PADDING = ' \t\r\n,;"'  # A line of only these characters is empty.
COMMENT_PATTERN = r"^\s*(//|#)"
SPREADSHEET_ERROR_PATTERN = r"^\s*#(N/A|[A-Z/0]+[!?])"  # It resembles a comment, but starts a row.
INDEX_NAME_PATTERN = r"(Unnamed: 0)?"  # The header cell of the index column that pandas and R write.

_HEAD_SIZE = 2**17  # The table must start within this many bytes.
_SAMPLE_ROW_COUNT = 200
_MIN_ROWS_FOR_STATISTICS = 10
_RASTER_HEADERS = {
    "an ESRI ASCII grid": r"(?=.*^\W*ncols\W+\d)(?=.*^\W*nrows\W+\d)",
    "a GRASS ASCII grid": r"(?=.*^\W*rows: *\d)(?=.*^\W*cols: *\d)(?=.*^\W*north:)",
    "a Surfer grid": r"\W*DSAA\s",
}
_TWO_UNQUOTED_GROUPED_NUMBERS = re.compile(r"(-?[1-9]\d{0,2}(,\d{3})+\.\d+,){2}")

type _Line = re.Match[str]  # Its span is its byte offsets, without the line end.


class NoTableError(InputError):
    """The file contains no table of points: it is prose, a raster or empty."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """The position and syntax of a table in a file.

    Attributes:
        start: The byte offset of the first row.
        column_count: The number of columns.
        separator: The column separator. A space stands for any run of white space.
        number_format: The decimal mark and thousands separator.
        header: The column names, if the file has any.
        header_span: The byte offsets of the header line, without its line end.
        stated_row_count: The value of a count line above the table.
        comments: The other lines above the table.
    """

    start: int
    column_count: int
    separator: str = " "
    number_format: NumberFormat = dataclasses.field(default_factory=NumberFormat)
    header: tuple[str, ...] = ()
    header_span: tuple[int, int] = (0, 0)
    stated_row_count: int | None = None
    comments: tuple[str, ...] = ()


def detect_layout(text: bytes, path: Path) -> Layout:
    """Returns the layout of the table in `text`, which may follow titles, comments, a count line and a header.

    A header or a count line alone is a table with no rows.
    """
    lines = _split_head(text, path)
    _reject_raster(lines, path)
    first = next((index for index in range(len(lines)) if _is_first_row(lines[index : index + 2])), len(lines))
    counts = [line[0].strip(PADDING) for line in lines[:first] if re.fullmatch(r"[0-9]{1,18}", line[0].strip(PADDING))]
    stated_row_count = int(counts[-1]) if counts else None
    header_line = next((line for line in reversed(lines[:first]) if _has_axis_names(line[0])), None)
    if first == len(lines):
        if len(text) > _HEAD_SIZE or not (header_line or (counts and len(lines) == 1)):
            raise NoTableError(f"{path}: {'found no row of three or more numbers' if lines else 'the file is empty'}")
        if not header_line:
            return Layout(len(text), len(AXES), stated_row_count=stated_row_count)
        header, separator = split_header(header_line[0]), detect_separator(header_line[0])
        return Layout(len(text), len(header), separator, NumberFormat(), header, header_line.span(), stated_row_count)

    if not header_line and not counts:
        for index in range(max(first - 1, 0), first + 1):
            if _is_numbered_header(lines[index][0], [line[0] for line in lines[index + 1 :][:_SAMPLE_ROW_COUNT]]):
                header_line, first = lines[index], index + 1
                break
    rows = [line[0] for line in lines[first : first + _SAMPLE_ROW_COUNT]]
    separator = detect_separator(rows[0])
    column_count = _count_columns(rows, header_line[0] if header_line else None, path)
    if not header_line and first and _is_delimited_header(lines[first - 1][0], separator, column_count):
        header_line = lines[first - 1]
    start = lines[first].start()
    cells = [_split_cells(row, separator) for row in rows if not _is_comment(row)]
    return Layout(
        start,
        column_count,
        separator,
        detect_number_format(cells, separator, memoryview(text)[start:], path),
        split_header(header_line[0]) if header_line else (),
        header_line.span() if header_line else (0, 0),
        stated_row_count,
        tuple(line[0] for line in lines[:first] if line is not header_line),
    )


def detect_single_column_layout(text: bytes, path: Path) -> Layout:
    """Returns the layout of a file with one number per line, below any title."""
    first_row = next((line for line in _split_head(text, path) if is_number(line[0].strip(PADDING))), None)
    if not first_row:
        raise InputError(f"{path}: found no line with one number")
    return Layout(first_row.start(), 1, detect_separator(first_row[0]))


def is_non_table_text(path: Path) -> bool:
    """Returns whether `path` is a note, list or raster, and not a table of points, a damaged one or empty."""
    with path.open("rb") as file:
        head = file.read(_HEAD_SIZE)
    try:
        detect_layout(head, path)
    except InputError as error:
        return isinstance(error, NoTableError) and bool(head.strip())
    return False


def detect_separator(line: str) -> str:
    """Returns the column separator of `line`. A comma is part of a number if white space separates three numbers."""
    if ";" in line:
        return ";"
    if "," in line and sum(map(is_number, _split_cells(line, " "))) < 3 and not _has_tab_separated_axes(line):
        return ","
    if "\t" in line.strip() and (not re.search(r"\d +[-\d]", line) or _has_tab_separated_axes(line)):
        return "\t"
    return " "


def split_header(line: str) -> tuple[str, ...]:
    """Returns the column names in `line`, each with its unit."""
    line = line.strip(" ").lstrip("#/").lstrip(" ")
    if detect_separator(line) == " ":
        names: list[str] = []
        for word in re.findall(r'"[^"]*"|(?<!\S)US (?:survey )?f\w+|(?:[(\[][^)\]]{0,80}[)\]]|\S)+', line, re.ASCII):
            follows_axis = bool(names) and get_role(names[-1]) in AXES
            is_bracketed = word[0] in "([" and bool(names) and names[-1][0] not in "(["
            # `M` is the usual name of a measure column.
            if is_bracketed or (follows_axis and word != "M" and is_unit(word)):
                names[-1] += f" {word}"
            else:
                names.append(word.strip('"') or " ")
    else:
        names = _split_row(line)
    return tuple(name.encode("latin-1").decode(errors="replace").strip() for name in names)


def _has_tab_separated_axes(line: str) -> bool:
    """Returns whether `line` has tabs between numbers, and spaces only as thousands separators of coordinates."""
    cells = [cell.strip(" ") for cell in line.strip(" \t").split("\t")]
    return len(cells) >= 3 and all(map(is_number, cells)) and any(" " in cell for cell in cells[:3])


def _split_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        cells = re.findall(r"\S+", line, re.ASCII)
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip(' \t"') for cell in cells]


def _split_row(line: str, keep_empty: bool = False) -> list[str]:
    """Returns the cells of `line`. Many programs end a row with a separator, so final empty cells are optional."""
    cells = _split_cells(line, detect_separator(line))
    while cells and not cells[-1] and not keep_empty:
        cells.pop()
    return cells


def _split_head(text: bytes, path: Path) -> list[_Line]:
    """Returns the non-empty lines at the start of `text`, decoded as Latin-1 so that positions are byte offsets."""
    if b"\0" in text[:4096]:
        raise InputError(f"{path}: not plain text; it is binary or UTF-16, so check its suffix or save it as UTF-8")
    start = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    head = text[:_HEAD_SIZE].decode("latin-1")
    return [line for line in re.compile(r"[^\r\n]+").finditer(head, start) if line[0].strip(PADDING)]


def _reject_raster(lines: Sequence[_Line], path: Path) -> None:
    head = "".join(f"{line[0][:80]}\n" for line in lines[:20])
    for description, pattern in _RASTER_HEADERS.items():
        if re.match(pattern, head, re.IGNORECASE | re.MULTILINE | re.DOTALL):
            raise NoTableError(f"{path}: is a raster ({description}), not a point cloud")


def _count_columns(rows: Sequence[str], header_line: str | None, path: Path) -> int:
    column_count = len(_split_row(rows[0]))
    if column_count > MAX_FIELD_COUNT:
        raise InputError(f"{path}: the first row has {column_count:,} columns; at most {MAX_FIELD_COUNT:,} are read")
    name_count = len(split_header(header_line)) if header_line else column_count
    if column_count < name_count <= len(_split_row(rows[0], keep_empty=True)):
        return name_count  # The last cells of the first row are empty.
    if (not header_line or name_count < column_count) and all(map(_TWO_UNQUOTED_GROUPED_NUMBERS.match, rows)):
        raise InputError(
            f"{path}: commas separate both thousands and columns in {rows[0][:60]!a}; "
            "save the file without thousands separators"
        )
    if name_count != column_count:
        raise InputError(f"{path}: the header names {name_count} columns, but the first row has {column_count}")
    return column_count


def _is_comment(line: str) -> bool:
    return bool(re.match(COMMENT_PATTERN, line)) and not re.match(SPREADSHEET_ERROR_PATTERN, line)


def _is_first_row(lines: Sequence[_Line]) -> bool:
    """Returns whether `lines[0]` is a row. One with text, such as a point name, must resemble the next line."""
    cells = _split_row(lines[0][0])
    number_count = sum(map(is_number, cells))
    if len(cells) < 3 or _is_comment(lines[0][0]) or number_count < min(3, len(cells) / 2):
        return False
    if number_count == len(cells):
        return True
    current, following = (_split_row(line[0], keep_empty=True) for line in (lines[0], lines[-1]))
    mismatch_count = sum(
        is_number(cell) != is_number(below) for cell, below in zip(current, following, strict=False) if cell and below
    )
    return len(current) == len(following) and mismatch_count <= 1 and (len(lines) == 2 or number_count >= 3)


def _is_numbered_header(line: str, rows: Sequence[str]) -> bool:
    """Returns whether `line` numbers the columns of `rows`, as the default header of pandas (`0,1,2`) does."""
    cells = _split_row(line)
    if not cells or not rows or len(_split_row(rows[0], keep_empty=True)) < len(cells):
        return False
    has_index = bool(re.fullmatch(INDEX_NAME_PATTERN, cells[0]))
    names = cells[has_index:]
    numbers = [int(name) for name in names if re.fullmatch(r"0|[1-9][0-9]{0,2}", name)]
    role_count = sum(get_role(name) is not None for name in names)
    if numbers[:3] not in ([0, 1, 2], [1, 2, 3]) or numbers != sorted(set(numbers)):
        return False
    if len(numbers) + role_count != len(names):
        return False
    if has_index or role_count:
        return True
    # The line is also a valid point, so the rows must make that reading implausible.
    coordinates = [cell for row in rows for cell in _split_row(row)[:3]]
    has_decimals = all(re.search("[.,]", cell) for cell in coordinates)
    is_long = len(rows) >= _MIN_ROWS_FOR_STATISTICS
    continues_sequence = coordinates[:1] == [str(numbers[-1] + 1)]
    if numbers[0] == 0:
        return has_decimals or (is_long and not continues_sequence)
    return is_long and (has_decimals or all(len(cell) > 3 for cell in coordinates[::3]))


def _has_axis_names(line: str) -> bool:
    return len(set(AXES) & set(map(get_role, split_header(line)))) >= 2


def _is_delimited_header(line: str, separator: str, column_count: int) -> bool:
    """Returns whether `line` is a header without axis names. Words between spaces are as likely to be a title."""
    return separator != " " and detect_separator(line) == separator and len(split_header(line)) == column_count
