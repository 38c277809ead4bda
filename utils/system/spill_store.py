"""Temporary storage on disk for columns that do not fit in memory."""

import collections
import contextlib
import tempfile
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from pointseg.utils.cloud import Array


class _Segment(NamedTuple):
    byte_offset: int
    row_count: int


class SpillStore:
    """Named columns, grouped by key. A column has the same dtype and row shape under every key. Not thread-safe."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._byte_count = 0
        self._segments: dict[tuple[Hashable, str], list[_Segment]] = collections.defaultdict(list)
        self._layouts: dict[str, tuple[Any, tuple[int, ...]]] = {}

    def add(self, key: Hashable, columns: Mapping[str, Array]) -> None:
        """Appends the rows of `columns` to those stored under `key`."""
        self._file.seek(self._byte_count)
        for name, column in columns.items():
            self._layouts[name] = column.dtype, column.shape[1:]
            self._segments[key, name].append(_Segment(self._byte_count, len(column)))
            self._byte_count += self._file.write(np.ascontiguousarray(column).ravel().data)

    def read_columns(self, *keys: Hashable) -> dict[str, Array]:
        """Returns each column's rows under `keys`, concatenated in the order of `keys` and then of insertion."""
        columns = {}
        for name, (dtype, row_shape) in self._layouts.items():
            segments = [segment for key in keys for segment in self._segments[key, name]]
            column = np.empty((sum(segment.row_count for segment in segments), *row_shape), dtype)
            start = 0
            for byte_offset, row_count in segments:
                self._file.seek(byte_offset)
                self._file.readinto(column[start : start + row_count].ravel().data)  # type: ignore[attr-defined]
                start += row_count
            columns[name] = column
        return columns


@contextlib.contextmanager
def open_spill_store(directory: Path | None) -> Iterator[SpillStore]:
    """Yields a store in `directory` (None: TMPDIR). Its file is unlinked, so even a killed process leaves nothing."""
    with tempfile.TemporaryFile(dir=directory) as file:
        yield SpillStore(file)
