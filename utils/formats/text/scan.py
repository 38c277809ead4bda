"""Point clouds in text files: .txt, .xyz, .pts, .csv and .asc."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, Self

from pointseg.utils.cloud import Array, Units
from pointseg.utils.errors import InputError
from pointseg.utils.formats.records import Columns
from pointseg.utils.formats.roles import (
    AXES,
    PREDICTION_PREFIX,
    assign_roles,
    get_role,
    normalize_field_name,
    resolve_confidence_name,
)
from pointseg.utils.formats.scan import Scan, make_truncation_error
from pointseg.utils.formats.text.column_inference import infer_column_names, make_unique_names
from pointseg.utils.formats.text.contests import SEMANTIC3D_LABEL_SUFFIX, find_semantic3d_labels, get_contest_columns
from pointseg.utils.formats.text.header_units import infer_units
from pointseg.utils.formats.text.layout import (
    INDEX_NAME_PATTERN,
    PADDING,
    detect_layout,
    detect_separator,
    detect_single_column_layout,
)
from pointseg.utils.formats.text.repair import read_text
from pointseg.utils.formats.text.table import TextTable
from pointseg.utils.formats.text.writer import format_rows
from pointseg.utils.system.files import translate_read_errors

# The names that pandas, R, MATLAB, Excel and QGIS give to unnamed columns.
_PLACEHOLDER_NAME = re.compile(r"(v|var|x|c|col|column|field|unnamed:)?[ _.]*\d*", re.IGNORECASE)


class TextScan(Scan):
    """A text cloud. Each line is written back unchanged, followed by the added columns.

    Args:
        table: The parsed file.
        column_names: A unique name for each column of `table`.
        units: The units that the file states.
        label_path: A separate file with a label for each row. It is the field `.labels`, and is read on demand.
    """

    def __init__(
        self, table: TextTable, column_names: list[str], units: Units | None = None, label_path: Path | None = None
    ) -> None:
        super().__init__(table.path, {}, units)
        self._table = table
        self._column_names = column_names
        self._label_path = label_path
        # A column with text is not a field, unless it has a role: then reading it reports the invalid line.
        self.names = [
            name for index, name in enumerate(column_names) if table.is_numeric_column(index) or get_role(name)
        ]
        if label_path:
            self.names.append(SEMANTIC3D_LABEL_SUFFIX)

    @classmethod
    def read(cls, path: Path, column_names: Sequence[str] = ()) -> Self:
        text = read_text(path)
        if re.match(rb"ply\s+format|(#.*\n)*VERSION .*\nFIELDS", text[:4096]):
            raise InputError(f"{path}: is a {'PLY' if text.startswith(b'ply') else 'PCD'} file; give it that suffix")
        layout = detect_layout(text, path)
        table = TextTable(text, layout, path)
        if table.count_stated_rows() > len(table):
            raise make_truncation_error(path, table.count_stated_rows(), len(table))
        label_path = find_semantic3d_labels(path)
        names = make_unique_names(
            column_names or _resolve_column_names(table, bool(label_path)), layout.column_count, path
        )
        return cls(table, names, infer_units(names, layout, path), label_path)

    @classmethod
    def from_scan(cls, other: Scan, path: Path) -> Scan:
        return _ConvertedTextScan(path, other.get_portable_columns())

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, name: str) -> Array:
        if not (self._label_path and name == SEMANTIC3D_LABEL_SUFFIX):
            return self._table.get_column(self._column_names.index(name))
        labels = read_labels(self._label_path)
        if len(labels) != len(self):
            raise InputError(
                f"{self._label_path}: has {len(labels):,} labels, but {self.path.name} has {len(self):,} points"
            )
        return labels

    def get_portable_columns(self) -> dict[str, Array]:
        own_fields = copy.copy(self)
        own_fields.names = [name for name in self.names if name in self._column_names]
        return Scan.get_portable_columns(own_fields)

    def list_unportable_content(self) -> list[str]:
        content = [f"the text in {name}" for name in self._column_names if name not in self.names]
        return content if self.units in (None, Units(1.0, 1.0)) else [*content, "its units"]

    def write(self, file: BinaryIO, added: Columns, suffix: str) -> None:
        layout, text = self._table.layout, self._table.text
        start, stop = layout.header_span
        header_line = text[start:stop].decode("latin-1")
        replaced_count = len(added) if _has_earlier_output(layout.header, list(added)) else 0
        if layout.header and not replaced_count:
            separator = detect_separator(header_line.lstrip("#/ "))
            added_names = [_make_unused_name(name, layout.header) for name in added]
            header_line = separator.join([header_line.rstrip(PADDING.replace('"', "")), *added_names])
        file.write(text[:start] + header_line.encode("latin-1") + text[stop : layout.start])
        dropped_indices = range(layout.column_count - replaced_count, layout.column_count)
        file.writelines(self._table.format_lines(list(added.values()), dropped_indices))


def read_labels(path: Path) -> Array:
    """Returns the (N,) int32 class codes of a file with one code per line."""
    with translate_read_errors(path, "file of labels"):
        text = read_text(path)
        table = TextTable(text, detect_single_column_layout(text, path), path)
    return Scan(path, dict.fromkeys((*AXES, "label"), table.get_column(0))).labels()


class _ConvertedTextScan(Scan):
    """The fields of another format, to be written as a new table with a header."""

    def write(self, file: BinaryIO, added: Columns, suffix: str) -> None:
        added = resolve_confidence_name(added, self.names)
        columns = {name: self[name] for name in self.names if name.lower() not in added} | added
        separator = "," if suffix == ".csv" else " "
        # CloudCompare and most other readers of the other suffixes recognise a header by its leading //.
        file.write(f"{'' if suffix == '.csv' else '//'}{separator.join(columns)}\n".encode())
        if suffix == ".pts":
            file.write(b"%d\n" % len(self))
        file.writelines(format_rows(list(columns.values()), separator, None))


def _resolve_column_names(table: TextTable, has_label_file: bool) -> Sequence[str]:
    """Returns the column names from the header, else from the file name of a known data set, else from the values."""
    layout, path = table.layout, table.path
    if assign_roles(layout.header).keys() & set(AXES):
        return layout.header
    if not layout.header and (contest_names := get_contest_columns(path, layout.column_count)):
        return contest_names

    def read_column(index: int, row_indices: Array | None) -> Array | None:
        return None if table.is_text_column(index) else table.get_column(index, row_indices)

    is_leica_pts = layout.stated_row_count is not None and path.suffix.lower() == ".pts"
    inferred_names = infer_column_names(
        read_column,
        (len(table), layout.column_count),
        path,
        default_color_index=4 if is_leica_pts or has_label_file else None,  # Both put intensity before colour.
        has_id_column=bool(layout.header and re.fullmatch(INDEX_NAME_PATTERN, layout.header[0])),
        may_have_labels=not has_label_file,
    )
    names = [
        inferred if inferred in AXES or _PLACEHOLDER_NAME.fullmatch(name) else name
        for inferred, name in zip(inferred_names, layout.header, strict=False)
    ]
    return names or inferred_names


def _has_earlier_output(header: Sequence[str], added_names: Sequence[str]) -> bool:
    """Returns whether `header` ends with the columns that pointseg writes for `added_names`.

    A final `label` without a confidence is ground truth, and is kept.
    """
    final_names = list(header[-len(added_names) :])
    if len(added_names) == 1:
        return final_names == [PREDICTION_PREFIX + added_names[0]]
    return [name.removeprefix(PREDICTION_PREFIX) for name in final_names] == added_names


def _make_unused_name(name: str, header: Sequence[str]) -> str:
    used_names = set(map(normalize_field_name, header))
    while normalize_field_name(name) in used_names:
        name = PREDICTION_PREFIX + name
    return name
