"""Reading raw S3DIS: Area_<n>/<room>/Annotations/<class>_<i>.txt, with lines of x y z r g b."""

import logging
import re
from pathlib import Path

import numpy as np

from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.roles import AXES, COLORS, get_role
from pointseg.utils.formats.text.layout import PADDING, detect_layout
from pointseg.utils.formats.text.repair import read_text
from pointseg.utils.formats.text.table import TextTable
from pointseg.utils.system.files import find_files

_COLUMNS = AXES + COLORS
_CLUTTER_LABEL = S3DIS.classes.index("clutter")
_MAX_BLANK_FILE_SIZE = 4096

_logger = logging.getLogger(__name__)


def find_annotation_files(root: Path) -> dict[str, list[Path]]:
    """Returns the object files of each room below `root`, by the original code's room name, `Area_<n>_<room>`."""
    room_directories: dict[str, Path] = {}
    annotation_files: dict[str, list[Path]] = {}
    for path in find_files(root.absolute(), "annotations/*.txt"):
        directory = path.parent.parent
        name = f"{re.sub('(?i)^area_', 'Area_', directory.parent.name)}_{directory.name}"
        if room_directories.setdefault(name, directory) != directory:
            raise InputError(
                f"{root}: {room_directories[name]} and {directory} are both room {name}; "
                "name a directory that contains only one of them"
            )
        annotation_files.setdefault(name, []).append(path)
    if not annotation_files:
        raise InputError(f"{root}: found no Area_<n>/<room>/Annotations/<class>_<i>.txt in this directory")
    area_directories = {directory.parent for directory in room_directories.values()}
    for area_directory in sorted(area_directories):
        if area_directory.is_relative_to(root.absolute()):
            for directory in sorted(set(area_directory.glob("[!.]*/")) - set(room_directories.values())):
                _logger.warning("%s: skipped, because it has no Annotations/*.txt", directory)
    return annotation_files


def read_annotations(object_files: list[Path]) -> Array:
    """Returns a room as float64 (N, 7): x y z in metres with each minimum at 0, r g b in 0-255, and the label."""
    objects = [_read_object(path) for path in object_files]
    table = np.empty((sum(columns.shape[1] for columns in objects), 7))
    if not len(table):
        raise InputError(f"{object_files[0].parent}: the room has no points")
    origin = np.min([columns[:3].min(axis=1, initial=np.inf) for columns in objects], axis=0)
    start = 0
    for path, columns in zip(object_files, objects, strict=True):
        rows = table[start : start + columns.shape[1]]
        columns[:3] -= origin[:, None]
        rows[:, :6] = columns.T
        rows[:, 6] = _get_label(path)
        start += len(rows)
    return table


def _get_label(path: Path) -> int:
    class_name = path.stem.split("_")[0].lower()
    return S3DIS.classes.index(class_name) if class_name in S3DIS.classes else _CLUTTER_LABEL


def _read_object(path: Path) -> Array:
    """Returns the (6, N) columns x y z r g b. A header with these six names determines their order in the file."""
    text = read_text(path)
    is_blank = len(text) <= _MAX_BLANK_FILE_SIZE and not text.strip(PADDING.encode())
    table = None if is_blank else TextTable(text, detect_layout(text, path), path)
    if table is None or not len(table):
        _logger.warning("%s: the file has no points", path)
        return np.empty((len(_COLUMNS), 0))
    roles = list(map(get_role, table.layout.header))
    if set(roles) >= set(_COLUMNS):
        column_indices = list(map(roles.index, _COLUMNS))
    elif table.layout.column_count == len(_COLUMNS):
        column_indices = list(range(len(_COLUMNS)))
    else:
        raise table.make_row_error(0, f"expected x y z r g b, found {table.layout.column_count} columns")
    columns = np.array([table.get_column(index) for index in column_indices])
    is_valid = np.isfinite(columns[:3]).all(axis=0) & ((columns[3:] >= 0) & (columns[3:] <= 255)).all(axis=0)
    if not is_valid.all():
        row_index = int(is_valid.argmin())
        received = " ".join(f"{value:g}" for value in columns[:, row_index])
        raise table.make_row_error(row_index, f"expected a finite position and colours in 0-255, found {received}")
    return columns
