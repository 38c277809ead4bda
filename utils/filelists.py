"""Text files that list one room name or path per line."""

from pathlib import Path

from pointseg.utils.errors import InputError
from pointseg.utils.system.files import translate_read_errors


def read_entries(path: Path) -> list[str]:
    """Returns the lines of `path` with forward slashes, without blank lines, `#` comments or surrounding quotes."""
    with translate_read_errors(path, "UTF-8 list"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    entries = [line.strip(" \t,;").strip('"').replace("\\", "/") for line in lines]
    entries = [entry for entry in entries if entry and not entry.startswith("#")]
    if not entries:
        raise InputError(f"{path}: the list is empty")
    return entries


def read_paths(path: Path) -> list[Path]:
    """Returns the files that `path` lists.

    A relative entry is resolved against the working directory, then the list's directory, then each of its parents.
    """
    base_directories = [Path(), *path.absolute().parents]
    listed_paths = []
    for entry in read_entries(path):
        listed_path = next((base / entry for base in base_directories if (base / entry).is_file()), None)
        if listed_path is None:
            raise InputError(f"{path}: it lists {entry}, which is not a file")
        listed_paths.append(listed_path)
    return listed_paths
