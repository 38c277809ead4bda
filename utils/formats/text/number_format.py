"""The decimal mark and the thousands separator of a table."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from pointseg.utils.errors import InputError

# Text is matched as Latin-1, one character per byte. These are an apostrophe, a space, and in UTF-8 or Windows-1252
# a typographic apostrophe and the no-break and thin spaces.
_UNAMBIGUOUS_SEPARATORS = ("'", " ", "\xe2\x80\x99", "\x92", "\xc2\xa0", "\xa0", "\xe2\x80\xaf", "\xe2\x80\x89")
_MIN_ROWS_TO_DOUBT_POINT = 10


def build_grouped_pattern(separator: str) -> str:
    """Returns a regular expression for a number with `separator` between its groups of digits, Indian ones included."""
    mark = "".join(f"\\x{ord(character):02x}" for character in separator)
    decimal_mark = {",": r"\.", ".": ","}.get(separator, "[.,]")
    middle_group = r"\d{2,3}" if separator == "," else r"\d{3}"
    return rf"[-+]?[1-9]\d{{0,2}}(?:{mark}{middle_group})*{mark}\d{{3}}(?:{decimal_mark}\d+)?"


_GROUPED = {mark: re.compile(build_grouped_pattern(mark), re.ASCII) for mark in (",", ".", *_UNAMBIGUOUS_SEPARATORS)}
_PLAIN_NUMBER = r"[-+]?((\d+\.?|\d*[.,]\d+)(e[-+]?\d+)?|nan|inf)"
_NUMBER = re.compile("|".join([_PLAIN_NUMBER, *(p.pattern for p in _GROUPED.values())]), re.IGNORECASE | re.ASCII)


@dataclasses.dataclass(frozen=True)
class NumberFormat:
    decimal_mark: str = "."
    thousands_separator: str = ""  # As Latin-1; empty if digits are not grouped.


def is_number(cell: str) -> bool:
    """Returns whether `cell` is a number in any supported format."""
    return bool(_NUMBER.fullmatch(cell.strip('"')))


def detect_number_format(rows: Sequence[Sequence[str]], separator: str, body: memoryview, path: Path) -> NumberFormat:
    """Infers the number format from the cells of the first `rows`.

    Args:
        rows: The cells of each row.
        separator: The column separator.
        body: All rows, searched only if `rows` are ambiguous.
        path: The file, for messages.

    Raises:
        InputError: Every number with a mark is like `1,525`, which is 1525 or 1.525.
    """
    numbers = [
        (index, cell) for row in rows for index, cell in enumerate(row) if not cell.isdigit() and is_number(cell)
    ]
    marked = {mark: [(index, cell) for index, cell in numbers if mark in cell] for mark in _GROUPED}
    majority_mark = "," if len(marked[","]) > len(marked["."]) else "."
    for mark in _UNAMBIGUOUS_SEPARATORS:
        if any(_GROUPED[mark].fullmatch(cell) for _, cell in marked[mark]):
            return NumberFormat(majority_mark, mark)

    may_group = {mark: all(_GROUPED[mark].fullmatch(cell) for _, cell in marked[mark]) for mark in ",."}
    columns = {mark: {index for index, _ in marked[mark]} for mark in ",."}
    for mark, other in (",.", ".,"):
        if marked[mark] and may_group[mark]:
            has_two_marks = any(cell.count(mark) > 1 or other in cell for _, cell in marked[mark])
            # A mark in very few cells, or only in the columns of the other mark, is damage that the parser reports.
            is_systematic = len(marked[mark]) >= min(3, len(rows)) and columns[mark] - columns[other]
            if has_two_marks or (is_systematic and not may_group[other]):
                return NumberFormat(other, mark)

    if marked[majority_mark] and may_group[majority_mark]:
        is_in_all_axes = len(columns[majority_mark]) >= 3
        if majority_mark == ",":  # Semicolons separate columns in the locales that have a decimal comma.
            is_decimal = is_in_all_axes and separator == ";"
        else:
            is_decimal = is_in_all_axes or separator in " ," or len(rows) < _MIN_ROWS_TO_DOUBT_POINT
        cell_start = '"' if separator == "," else r"(?<![\d,.])"
        if not is_decimal and not re.search(rf"{cell_start}-?(?:0|\d{{4,}})[{majority_mark}]\d".encode(), body):
            cell = marked[majority_mark][0][1]
            raise InputError(
                f"{path}: {cell} is {cell.replace(majority_mark, '')} with a thousands separator or "
                f"{cell.replace(',', '.')} with a decimal mark; save the file without thousands separators, "
                "with decimal points and with commas between the columns"
            )
    return NumberFormat(majority_mark)
