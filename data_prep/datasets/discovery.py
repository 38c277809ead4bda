"""Finds .npy room files and resolves lists of names. A room's name is the stem of its file."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from pointseg.utils.errors import InputError
from pointseg.utils.filelists import read_entries, read_paths
from pointseg.utils.formats.room import open_room_table
from pointseg.utils.system.files import find_files, require_finished


def find_rooms_in_directory(directory: Path, area: int | None = None) -> dict[str, Path]:
    """Returns the rooms below `directory` by sorted name, optionally only those of one S3DIS `area`."""
    require_finished(directory)
    paths = [path for path in find_files(directory, "*.npy") if area is None or is_in_area(path.stem, area)]
    if not paths:
        area_clause = "" if area is None else f" of area {area}"
        raise InputError(f"{directory}: found no .npy rooms{area_clause}; collect_indoor3d_data.py creates them")
    for parent in {path.parent for path in paths}:
        require_finished(parent)
    for path in paths:
        open_room_table(path)  # Rejects an invalid file before any work starts.
    return dict(sorted(_index_by_name(paths, directory).items()))


def read_room_list(filelist: Path) -> dict[str, Path]:
    """Returns the rooms that `filelist` lists, by name."""
    return _index_by_name(read_paths(filelist), filelist)


def resolve_listed_names(filelist: Path, known_names: Iterable[str], source: Path) -> set[str]:
    """Returns the `known_names` that the entries of `filelist` match by path, name or stem, ignoring case.

    Raises:
        InputError: An entry matches nothing in `source`. Ignoring a misspelt test room would train on it.
    """
    names_by_key = {name.lower(): name for name in known_names}
    listed_names = set()
    for entry in read_entries(filelist):
        path = PurePosixPath(entry.lower())
        keys = ["~".join(path.parts[start:]) for start in range(len(path.parts))]
        keys += [path.stem, f"{path.stem}_pc3"]  # US3D tiles are usually listed without their _PC3 suffix.
        name = next((names_by_key[key] for key in keys if key in names_by_key), None)
        if name is None:
            raise InputError(f"{filelist}: it lists {entry}, which is not one room or tile of {source}")
        listed_names.add(name)
    return listed_names


def is_in_area(room_name: str, area: int) -> bool:
    """Tests for Area_<area> in `room_name`. Unlike the original's substring test, area 1 does not match Area_10."""
    return bool(re.search(rf"(?i)area_{area}(?!\d)", room_name))


def _index_by_name(paths: Iterable[Path], source: Path) -> dict[str, Path]:
    rooms: dict[str, Path] = {}
    for path in paths:
        if not rooms.setdefault(path.stem, path).samefile(path):
            raise InputError(f"{source}: {rooms[path.stem]} and {path} have the same room name")
    return rooms
