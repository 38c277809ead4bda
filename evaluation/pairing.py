"""Pairing each reference file with the file that holds its predicted classes."""

import collections
from pathlib import Path, PurePath
from typing import NamedTuple

from pointseg.data_prep.datasets.reader import discover_clouds
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import FORMATS, get_output_path
from pointseg.utils.formats.text.contests import is_us3d_tile
from pointseg.utils.system.files import find_files


class FilePair(NamedTuple):
    """Two classifications of the same points."""

    name: str
    reference: Path
    predicted: Path


def pair_files(reference: Path, predicted: Path, dump_dir: Path) -> list[FilePair]:
    """Finds the prediction of every reference file. Predictions without a reference are ignored.

    The match is the path that `predict` would write, or else the same relative path in another format, or else the
    same stem in any subdirectory. Case is ignored.

    Args:
        reference: A file or a directory.
        predicted: A file or a directory. One file selects its reference from a directory.
        dump_dir: A directory to exclude from both searches.

    Raises:
        InputError: A reference file has no prediction or several, or shares it with another.
    """
    for path in (reference, predicted):
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
    if reference.is_file() and predicted.is_file():
        return [FilePair(reference.stem, reference, predicted)]
    reference_paths = discover_clouds(reference, excluded_paths=[dump_dir, predicted])
    candidates = collections.defaultdict[tuple[str, ...], list[Path]](list)
    for path in _find_predicted_files(predicted, [dump_dir, reference]):
        for key in _get_keys(_get_relative_path(path, predicted)):
            candidates[key].append(path)

    pairs: dict[Path, FilePair] = {}
    for name, path in reference_paths.items():
        relative_path = _get_relative_path(path, reference)
        keys = _get_keys(get_output_path(relative_path)) + (_get_keys(relative_path) if is_us3d_tile(path) else [])
        matches = next((candidates[key] for key in keys if key in candidates), [])
        if not matches and predicted.is_file():
            continue
        if not matches:
            raise InputError(f"{path}: {predicted} has no file with its relative path or stem")
        if len(matches) > 1:
            raise InputError(f"{path}: its prediction may be {matches[0]} or {matches[1]}; remove or rename one")
        if other := pairs.get(matches[0]):
            raise InputError(f"{matches[0]}: is the prediction of both {other.reference} and {path}")
        pairs[matches[0]] = FilePair(name, path, matches[0])
    if not pairs:
        raise InputError(f"{predicted}: {reference} has no file with its stem")
    return list(pairs.values())


def _find_predicted_files(source: Path, excluded_paths: list[Path]) -> list[Path]:
    """Lists the clouds and US3D class files of `source`. An excluded path that contains `source` is ignored."""
    if source.is_file():
        return [source]
    excluded = [path.resolve() for path in excluded_paths if not source.resolve().is_relative_to(path.resolve())]
    return [
        path
        for path in find_files(source, "*")
        if path.suffix.lower() in FORMATS and not any(map(path.resolve().is_relative_to, excluded))
    ]


def _get_relative_path(path: Path, root: Path) -> Path:
    return Path(path.name) if path == root else path.relative_to(root)


def _get_keys(relative_path: PurePath) -> list[tuple[str, ...]]:
    """Returns the keys under which `relative_path` matches, from the most specific to the least."""
    directory = relative_path.parent.as_posix().lower()
    stem = relative_path.stem.lower()
    base_stem = stem.removesuffix(".copc")
    return [(directory, stem, relative_path.suffix.lower()), (directory, base_stem), (base_stem,)]
