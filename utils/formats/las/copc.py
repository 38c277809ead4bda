"""The octree of a Cloud Optimized Point Cloud (https://copc.io).

A COPC file is a LAZ file in which each compressed chunk is one octree node. Labelling changes the size of a chunk but
not its points, so the octree stays valid if the output has the same chunks and the stored offsets are updated.
"""

import dataclasses
import struct
from collections.abc import Iterator

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.formats.las.header import LasHeader, Vlr

_INFO_KEY = (b"copc", 1)
_HIERARCHY_KEY = (b"copc", 1000)
INDEX_KEYS = (_INFO_KEY, _HIERARCHY_KEY)

_ROOT_PAGE = struct.Struct("<QQ")  # The file offset and size of the root hierarchy page.
_ROOT_PAGE_POSITION = 40  # In the info VLR, after the centre, half size and spacing.
_ENTRY_DTYPE = np.dtype([("key", "<i4", 4), ("offset", "<u8"), ("size", "<i4"), ("point_count", "<i4")])
_CHILD_PAGE = -1  # The `point_count` of an entry that refers to another page.
_CHUNK_TABLE_POINTER_SIZE = 8  # It precedes the first chunk.

type ChunkTable = list[tuple[int, int]]  # The point count and the byte size of each chunk, in file order.


@dataclasses.dataclass(frozen=True)
class Octree:
    """The chunks of a COPC file that hold points.

    Attributes:
        point_counts: The number of points in each chunk, in file order.
        chunk_indices: The index of the chunk at each offset of the source file.
    """

    point_counts: list[int]
    chunk_indices: dict[int, int]


def read_octree(header: LasHeader, chunk_table: ChunkTable) -> Octree | None:
    """Returns None unless `header` has a COPC hierarchy that describes exactly the chunks in `chunk_table`.

    A program that rewrites COPC as ordinary LAZ may copy the COPC records, whose offsets are then stale.
    """
    if not header.vlrs or header.vlrs[0].key != _INFO_KEY:
        return None
    offsets = _compute_chunk_offsets(int(header.fields["point_data_offset"]), chunk_table)
    chunks = [(offset, count) for offset, (count, _) in zip(offsets, chunk_table, strict=True) if count]
    payloads = {record.source_offset: bytearray(record.payload) for record in header.find_records(_HIERARCHY_KEY)}
    try:
        entries = np.concatenate(list(_iterate_pages(header.vlrs[0], payloads)))
    except LookupError, ValueError, struct.error:
        return None
    if sorted(entries[entries["point_count"] > 0][["offset", "point_count"]].tolist()) != chunks:
        return None
    return Octree([count for _, count in chunks], {offset: index for index, (offset, _) in enumerate(chunks)})


def update_hierarchy(header: LasHeader, octree: Octree, chunk_table: ChunkTable) -> None:
    """Rewrites the offsets in the COPC records of `header`. No record changes its size.

    Args:
        header: The output's header, with its final VLRs and `evlr_offset`.
        octree: The octree of the source file.
        chunk_table: The chunks of the output, one for each of `octree.point_counts`.
    """
    chunk_offsets = _compute_chunk_offsets(len(header.encode_preamble()), chunk_table)
    records = zip((*header.vlrs, *header.evlrs), header.compute_payload_offsets(), strict=True)
    new_offsets = {record.source_offset: offset for record, offset in records if record.key == _HIERARCHY_KEY}
    payloads = {record.source_offset: bytearray(record.payload) for record in header.find_records(_HIERARCHY_KEY)}

    def relocate_page(page_offset: int) -> int:
        record_offset = _find_record_offset(payloads, page_offset)
        return page_offset - record_offset + new_offsets[record_offset]

    info = header.vlrs[0]
    for page in list(_iterate_pages(info, payloads)):
        for entry in page:
            if entry["point_count"] == _CHILD_PAGE:
                entry["offset"] = relocate_page(int(entry["offset"]))
            elif entry["point_count"] > 0:
                index = octree.chunk_indices[int(entry["offset"])]
                entry["offset"], entry["size"] = chunk_offsets[index], chunk_table[index][1]
            else:
                entry["offset"] = entry["size"] = 0

    info_payload = bytearray(info.payload)
    root_offset, root_size = _ROOT_PAGE.unpack_from(info_payload, _ROOT_PAGE_POSITION)
    _ROOT_PAGE.pack_into(info_payload, _ROOT_PAGE_POSITION, relocate_page(root_offset), root_size)
    header.vlrs[0] = dataclasses.replace(info, payload=bytes(info_payload))
    for record_list in (header.vlrs, header.evlrs):
        for index, record in enumerate(record_list):
            if record.key == _HIERARCHY_KEY:
                record_list[index] = dataclasses.replace(record, payload=bytes(payloads[record.source_offset]))


def _iterate_pages(info: Vlr, payloads: dict[int, bytearray]) -> Iterator[Array]:
    """Yields each hierarchy page as a writable view of `payloads`, which are keyed by their source offsets."""
    pending_pages = [_ROOT_PAGE.unpack_from(info.payload, _ROOT_PAGE_POSITION)]
    visited_offsets = set()
    while pending_pages:
        offset, size = pending_pages.pop()
        if offset in visited_offsets:
            raise ValueError(f"the hierarchy page at offset {offset} is referenced twice")
        visited_offsets.add(offset)
        record_offset = _find_record_offset(payloads, offset)
        entry_count = min(size // _ENTRY_DTYPE.itemsize, 2**32)
        page = np.frombuffer(payloads[record_offset], _ENTRY_DTYPE, entry_count, offset - record_offset)
        pending_pages += page[page["point_count"] == _CHILD_PAGE][["offset", "size"]].tolist()
        yield page


def _find_record_offset(payloads: dict[int, bytearray], page_offset: int) -> int:
    """Returns the source offset of the hierarchy record that contains `page_offset`."""
    for record_offset, payload in payloads.items():
        if record_offset <= page_offset <= record_offset + len(payload):
            return record_offset
    raise LookupError(f"no hierarchy record contains offset {page_offset}")


def _compute_chunk_offsets(point_data_offset: int, chunk_table: ChunkTable) -> list[int]:
    sizes = [point_data_offset + _CHUNK_TABLE_POINTER_SIZE, *(size for _, size in chunk_table)]
    return [int(offset) for offset in np.cumsum(sizes)[:-1]]
