"""Atomic writes, locks and file discovery. An interrupted write never leaves a file that looks complete."""

import contextlib
import hashlib
import json
import mmap
import os
import re
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from pointseg.utils.errors import InputError

UNFINISHED = "UNFINISHED"
_PARTIAL_PREFIX = ".partial-"
_LOCK_NAME = ".lock"
_MAX_EMBEDDED_NAME_BYTES = 228  # With the longest prefix and suffix added here, it gives the usual limit of 255.


def shorten_file_name(name: str) -> str:
    """Returns `name` or, if it is too long to embed in a hidden file's name, its hash with the same suffix."""
    encoded = os.fsencode(name)
    if len(encoded) <= _MAX_EMBEDDED_NAME_BYTES:
        return name
    return hashlib.sha256(encoded).hexdigest() + Path(name).suffix[:16]


def format_file_name(name: str) -> str:
    """Returns `name` for display, with each byte that is not valid UTF-8 as an escape sequence."""
    return os.fsencode(name).decode(errors="backslashreplace")


@contextlib.contextmanager
def open_atomic_path(path: Path) -> Iterator[Path]:
    """Yields a hidden path with the same suffix, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    token = secrets.token_hex(4)  # Not the PID, which workers on two machines may share.
    partial_path = path.with_name(f"{_PARTIAL_PREFIX}{token}-{shorten_file_name(path.name)}")
    try:
        yield partial_path
        partial_path.replace(path)
    except OSError as error:
        if error.filename not in (None, str(partial_path)):
            raise
        raise InputError(f"{path}: could not be written: {error.strerror or error}") from error
    finally:
        _remove_path(partial_path)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def remove_partial_files(output_paths: Iterable[Path]) -> None:
    """Removes the partial files that killed runs left for `output_paths`, except for outputs that are locked."""
    outputs = {path.with_name(shorten_file_name(path.name)): path for path in output_paths}
    for directory in {path.parent for path in outputs}:
        for partial_path in directory.glob(f"{_PARTIAL_PREFIX}*-*"):
            if output_path := outputs.get(directory / partial_path.name.split("-", 2)[2]):
                with contextlib.suppress(InputError), lock_output(output_path):
                    _remove_path(partial_path)


def write_text(path: Path, text: str) -> None:
    """Writes `text` atomically as UTF-8. File names in it that are not UTF-8 keep their bytes."""
    with open_atomic_path(path) as partial_path:
        partial_path.write_text(text, encoding="utf-8", errors="surrogateescape")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Writes `content` atomically and indented, with each list of numbers on one line."""
    text = json.dumps(content, indent=1, allow_nan=False)
    write_text(path, re.sub(r"\[\n[-+.,\de\s]+\]", lambda numbers: "".join(numbers[0].split()), text) + "\n")


@contextlib.contextmanager
def translate_read_errors(path: Path, description: str, *exception_types: type[BaseException]) -> Iterator[None]:
    """Converts a parser's exceptions into an `InputError` that names `path`.

    Args:
        path: The file that the block reads.
        description: The expected content, such as "LAS file".
        *exception_types: The parser's own exceptions, in addition to the usual built-in ones.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    caught: tuple[type[BaseException], ...] = (OSError, ValueError, KeyError, TypeError, EOFError, *exception_types)
    try:
        yield
    except caught as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{path}: not a readable {description} ({cause})") from error


def require_version(path: Path, version: int, max_version: int) -> None:
    """Raises `InputError` if the format `version` of `path` exceeds `max_version`."""
    if version > max_version:
        raise InputError(
            f"{path}: format version {version} is newer than this pointseg reads ({max_version}); upgrade it"
        )


@contextlib.contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Holds an exclusive lock on an output file or an existing directory. The OS releases it if the process dies.

    Raises:
        InputError: Another run holds the lock.
    """
    is_directory = path.is_dir()
    lock_path = path / _LOCK_NAME if is_directory else path.with_name(f".{shorten_file_name(path.name)}{_LOCK_NAME}")
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{path}: another run is writing to this {'directory' if is_directory else 'file'}") from None
    except OSError as error:
        raise InputError(f"{path}: could not be written: {error.strerror}") from error
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows cannot unlink an open file.
                lock_path.unlink()


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Creates and locks `directory`, and removes every partial file that killed runs left in it."""
    directory.mkdir(parents=True, exist_ok=True)
    with lock_output(directory):
        for partial_path in directory.glob(f"{_PARTIAL_PREFIX}*"):
            _remove_path(partial_path)
        yield


@contextlib.contextmanager
def create_scratch_directory(parent: Path) -> Iterator[Path]:
    """Yields a hidden temporary directory in `parent`. `lock_directory` removes one that a killed run left."""
    with tempfile.TemporaryDirectory(prefix=_PARTIAL_PREFIX, dir=parent) as directory:
        yield Path(directory)


def compute_checksum(path: Path) -> int:
    """Returns the CRC-32 of a file that is not empty."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return zlib.crc32(content)


@contextlib.contextmanager
def mark_unfinished(directory: Path) -> Iterator[Path]:
    """Locks `directory`, and marks it as unfinished until the block succeeds.

    Yields:
        The marker, a subdirectory for intermediate files that a rerun can reuse.
    """
    with lock_directory(directory):
        scratch_directory = directory / UNFINISHED
        scratch_directory.mkdir(exist_ok=True)
        yield scratch_directory
        shutil.rmtree(scratch_directory)


def require_finished(directory: Path) -> None:
    """Raises `InputError` if `directory` has the marker of `mark_unfinished`."""
    if (directory / UNFINISHED).exists():
        raise InputError(f"{directory}: its preparation did not finish; run the same command again to complete it")


def find_files(directory: Path, pattern: str) -> list[Path]:
    """Returns the sorted files under `directory` that match the lower-case glob `pattern`, ignoring case.

    The search follows symbolic links and skips hidden entries.
    """
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    matches: list[Path] = []
    visited = set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        matches += [path for path in paths if Path(str(path).lower()).match(pattern)]
    return sorted(matches)
