"""Reduces the files in a data directory to one labelled file for each set of points."""

import collections
import logging
from collections.abc import Mapping
from pathlib import Path

from pointseg.data_prep.planning.file_statistics import FileStatistics
from pointseg.utils.errors import InputError, NoLabelsError
from pointseg.utils.formats.text.contests import SEMANTIC3D_LABEL_SUFFIX, is_vaihingen_test

_TEST_DIRECTORY_NAMES = {"val", "valid", "validation", "test", "testing", "eval"}

_logger = logging.getLogger(__name__)


def is_test_path(path: Path, source: Path) -> bool:
    """Returns whether a directory between `source` and `path`, or the file's name, marks it as test data."""
    directory_names = {name.lower() for name in path.relative_to(source).parts[:-1]}
    return bool(directory_names & _TEST_DIRECTORY_NAMES) or is_vaihingen_test(path)


def drop_unlabelled_files(
    results: Mapping[str, FileStatistics | NoLabelsError], paths: Mapping[str, Path], source: Path, is_expected: bool
) -> dict[str, FileStatistics]:
    """Returns the `results` that have labels.

    Args:
        results: From `summarize_files`.
        paths: The files by name, below `source`.
        source: The data directory.
        is_expected: Whether the data set is distributed with unlabelled files among the others.

    Raises:
        NoLabelsError: No file has labels, or a file outside a test directory unexpectedly has none.
    """
    files = {name: result for name, result in results.items() if isinstance(result, FileStatistics)}
    errors = {name: result for name, result in results.items() if isinstance(result, NoLabelsError)}
    is_expected |= any(file.label_field == SEMANTIC3D_LABEL_SUFFIX for file in files.values())
    for name, error in errors.items():
        if not files or not (is_expected or is_test_path(paths[name], source)):
            raise error
    if errors:
        _logger.warning(
            "%d of %d files are skipped, such as %s", len(errors), len(results), next(iter(errors.values()))
        )
    return files


def drop_unclassified_files(
    files: dict[str, FileStatistics], source: Path, is_asprs: bool
) -> dict[str, FileStatistics]:
    """Drops LAS files whose points all have code 0 or all code 1, in a test directory or among ASPRS codes."""
    names = [
        name for name, file in files.items() if file.is_unclassified and (is_asprs or is_test_path(file.path, source))
    ]
    if not 0 < len(names) < len(files):
        return files
    message = "%d of %d files are skipped, such as %s: none of its points is classified"
    _logger.warning(message, len(names), len(files), files[names[0]].path)
    return {name: file for name, file in files.items() if name not in names}


def find_duplicates(files: Mapping[str, FileStatistics]) -> dict[str, str]:
    """Maps the name of each file that repeats the points of an earlier one to the name of that original.

    Raises:
        InputError: Two files have the same points with different labels.
    """
    originals_by_count = collections.defaultdict[int, list[str]](list)
    duplicates = {}
    for name, file in files.items():
        candidates = originals_by_count[file.fingerprint.point_count]
        original = next((other for other in candidates if files[other].fingerprint.matches(file.fingerprint)), None)
        if original is None:
            candidates.append(name)
        elif files[original].point_counts == file.point_counts:
            duplicates[name] = original
        else:
            raise InputError(f"{file.path}: has the points of {files[original].path} with other labels; remove one")
    return duplicates
