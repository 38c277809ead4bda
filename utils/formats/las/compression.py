"""Encoders of the point data section of a file: uncompressed, LAZ, or LAZ with the chunks of a COPC octree."""

import collections
import io
from collections.abc import Sequence
from typing import BinaryIO

import lazrs
import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.formats.las.copc import ChunkTable

_POINTER_SIZE = 8  # Compressed point data begins with the file offset of its chunk table.


class PointEncoder:
    """Writes uncompressed records at the current position of `file`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, records: Array) -> None:
        """Appends the contiguous `records` (N,)."""
        self._file.write(records.view(np.uint8).data)

    def finish_point_data(self) -> None:
        """Completes the point data section."""


class LazEncoder(PointEncoder):
    """Compresses records in chunks of a fixed size. The chunks of one `write` call are compressed in parallel."""

    def __init__(self, file: BinaryIO, laszip_vlr: lazrs.LazVlr) -> None:
        super().__init__(file)
        self._compressor = lazrs.ParLasZipCompressor(file, laszip_vlr)
        self._compressor.reserve_offset_to_chunk_table()

    def write(self, records: Array) -> None:
        self._compressor.compress_many(records.view(np.uint8))

    def finish_point_data(self) -> None:
        self._compressor.done()


class CopcEncoder(PointEncoder):
    """Compresses records in chunks of `point_counts`, however the records are divided between `write` calls.

    Attributes:
        chunk_table: The chunks written so far.
    """

    def __init__(self, file: BinaryIO, laszip_vlr: lazrs.LazVlr, point_counts: Sequence[int]) -> None:
        super().__init__(file)
        self.chunk_table: ChunkTable = []
        self._laszip_vlr = laszip_vlr
        self._pending_sizes = collections.deque(count * laszip_vlr.item_size() for count in point_counts)
        self._incomplete_chunk: Array = np.empty(0, np.uint8)
        self._pointer_offset = file.tell()
        file.write(bytes(_POINTER_SIZE))

    def write(self, records: Array) -> None:
        remaining = records.view(np.uint8)
        chunks = []
        while self._pending_sizes and len(self._incomplete_chunk) + len(remaining) >= self._pending_sizes[0]:
            chunk, remaining = np.split(remaining, [self._pending_sizes.popleft() - len(self._incomplete_chunk)])
            chunks.append(np.concatenate([self._incomplete_chunk, chunk]) if len(self._incomplete_chunk) else chunk)
            self._incomplete_chunk = np.empty(0, np.uint8)
        self._incomplete_chunk = np.concatenate([self._incomplete_chunk, remaining])
        if chunks:
            self._write_chunks(chunks)

    def finish_point_data(self) -> None:
        table_offset = self._file.tell()
        self._file.seek(self._pointer_offset)
        self._file.write(table_offset.to_bytes(_POINTER_SIZE, "little"))
        self._file.seek(table_offset)
        lazrs.write_chunk_table(self._file, self.chunk_table, self._laszip_vlr)

    def _write_chunks(self, chunks: list[Array]) -> None:
        """Compresses in memory, because lazrs reports chunk sizes only through the table that it writes."""
        buffer = io.BytesIO()
        compressor = lazrs.ParLasZipCompressor(buffer, self._laszip_vlr)
        compressor.compress_chunks(chunks)
        compressor.done()
        buffer.seek(0)
        chunk_table = lazrs.read_chunk_table(buffer, self._laszip_vlr)[: len(chunks)]
        buffer.seek(_POINTER_SIZE)
        self._file.write(buffer.read(sum(size for _, size in chunk_table)))
        self.chunk_table += chunk_table
