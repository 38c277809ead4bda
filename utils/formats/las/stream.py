"""Reading a LAS or LAZ file in chunks, with bounded memory."""

from collections.abc import Iterator
from pathlib import Path

from pointseg.utils.formats.las.reader import read_metadata, read_records
from pointseg.utils.formats.las.scan import LasScan
from pointseg.utils.system.spill_store import SpillStore


class LasStream:
    """A validated LAS or LAZ file whose points have not been read.

    Attributes:
        path: The file.
        chunk_points: The number of points in every chunk but the last.
        metadata: The header and record layout of the file.
        count: The number of points in the file.
    """

    def __init__(self, path: Path, chunk_point_count: int) -> None:
        self.path = path
        self.chunk_point_count = chunk_point_count
        with LasScan.translate_read_errors(path):
            self.metadata = read_metadata(path)
        self.count = self.metadata.point_count

    def read_chunks(self) -> Iterator[LasScan]:
        """Yields the chunks in file order. A file without points has one empty chunk."""
        with LasScan.translate_read_errors(self.path):
            for records in read_records(self.path, self.metadata, self.chunk_point_count):
                yield LasScan(self.path, self.metadata, records)


class CachedChunks:
    """The chunks of `stream`, for several passes.

    The first pass over a LAZ file saves its records in `store`, because reading them back is several times faster than
    decompressing them again.
    """

    def __init__(self, stream: LasStream, store: SpillStore) -> None:
        self._stream = stream
        self._store = store
        self._cached_count = 0
        self._is_complete = False

    def __iter__(self) -> Iterator[LasScan]:
        stream = self._stream
        if self._is_complete:
            for index in range(self._cached_count):
                yield LasScan(stream.path, stream.metadata, self._store.read_columns(index)["records"])
            return
        for index, chunk in enumerate(stream.read_chunks()):
            if stream.metadata.header.is_compressed and index == self._cached_count:
                self._store.add(index, {"records": chunk.records})
                self._cached_count += 1
            yield chunk
        self._is_complete = self._cached_count > 0
