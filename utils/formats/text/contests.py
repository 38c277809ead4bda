"""The text layouts of benchmarks that are recognised by file name: US3D (DFC2019), ISPRS Vaihingen and Semantic3D."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, Self

from pointseg.utils.dump_directory import is_in_dump_directory
from pointseg.utils.errors import InputError
from pointseg.utils.formats.records import Columns
from pointseg.utils.formats.roles import AXES, RETURNS
from pointseg.utils.formats.scan import Scan
from pointseg.utils.system.files import find_files

SEMANTIC3D_LABEL_SUFFIX = ".labels"
_US3D_POINT_SUFFIX = "_PC3.txt"
_US3D_CLASS_SUFFIX = "_CLS.txt"


def is_us3d_tile(path: Path) -> bool:
    """Returns whether `path` is named like a US3D point file."""
    return path.name.lower().endswith(_US3D_POINT_SUFFIX.lower())


def is_class_file(path: Path) -> bool:
    """Returns whether `path` is named like a US3D class file."""
    return path.name.lower().endswith(_US3D_CLASS_SUFFIX.lower())


def is_vaihingen_test(path: Path) -> bool:
    """Returns whether `path` is named like Vaihingen's test set."""
    return path.name.lower().startswith("vaihingen3d_eval")


def get_contest_columns(path: Path, column_count: int) -> tuple[str, ...]:
    """Returns the column names of a US3D or Vaihingen file, or () for any other `path`.

    Inference from the values would take US3D's return numbers for labels.
    """
    if is_us3d_tile(path):
        if column_count != 5:
            raise InputError(f"{path}: has {column_count} columns where US3D's tiles have 5; name them with --columns")
        return *AXES, "intensity", RETURNS[0]
    if path.name.lower().startswith("vaihingen3d") and column_count in (6, 7):
        return (*AXES, "intensity", *RETURNS, "label")[:column_count]
    return ()


def find_semantic3d_labels(path: Path) -> Path | None:
    """Returns the file `<stem>.labels` beside the text cloud `path`, or None."""
    candidates = (path.with_suffix(suffix) for suffix in (SEMANTIC3D_LABEL_SUFFIX, SEMANTIC3D_LABEL_SUFFIX.upper()))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def get_class_file_name(tile: Path) -> str:
    """Returns the name of the class file of the US3D `tile`."""
    return tile.name[: -len(_US3D_POINT_SUFFIX)] + _US3D_CLASS_SUFFIX


def filter_label_files(paths: Iterable[Path]) -> list[Path]:
    """Returns the US3D class files among `paths`, except those in a dump directory, which are predictions."""
    return [path for path in paths if is_class_file(path) and not is_in_dump_directory(path)]


def find_class_file(tile: Path, directory: Path | None) -> Path | None:
    """Returns the class file beside the US3D `tile` or, as the data set is distributed, anywhere in `directory`."""
    name = get_class_file_name(tile).lower()
    matches = [path for path in tile.parent.iterdir() if path.name.lower() == name]
    if not matches and directory:
        matches = [path for path in filter_label_files(find_files(directory, "*.txt")) if path.name.lower() == name]
    if len(matches) > 1:
        raise InputError(
            f"{tile}: its ground truth may be {matches[0]} or {matches[1]}; name the directory with --truth_dir"
        )
    return matches[0] if matches else None


class ClassFile(Scan):
    """A US3D class file, which holds only one label for each row of a tile."""

    @classmethod
    def read(cls, path: Path, column_names: Sequence[str] = ()) -> Self:
        raise InputError(f"{path}: holds only labels; give the {_US3D_POINT_SUFFIX} file that they belong to")

    @classmethod
    def from_scan(cls, other: Scan, path: Path) -> Scan:
        return cls(path, {})

    def write(self, file: BinaryIO, added: Columns, suffix: str) -> None:
        from pointseg.utils.formats.text.writer import format_rows

        if "label" not in added:
            raise InputError(f"{self.path}: is a file of labels, but received labels=None")
        file.writelines(format_rows([added["label"]], " ", None))
