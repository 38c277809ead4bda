"""Reading a text file, with the repair of the corrupt bytes that S3DIS v1.2 contains."""

import logging
from pathlib import Path

import numpy as np

_FLIPPED_BIT = 0x20  # Each corrupt byte is a character of a number, or a space, with this bit cleared.
_CORRUPT_BYTES = bytes(byte & ~_FLIPPED_BIT for byte in b" .0123456789")
_NEIGHBOR_BYTES = b" \t\r\n,;+-.0123456789" + _CORRUPT_BYTES
_IS_CORRUPT = np.isin(np.arange(256), list(_CORRUPT_BYTES))
_MAX_REPAIR_COUNT = 20  # The data set has a few in total; a file with more has some other damage.
_CHUNK_SIZE = 2**18  # Bytes; small enough to stay in the cache.
_CARRIAGE_RETURN = 13  # Also a minus sign with the bit cleared.

_logger = logging.getLogger(__name__)


def read_text(path: Path) -> bytes:
    """Returns the content of `path` with LF or CRLF line ends. Each repaired byte is logged with its line."""
    text = path.read_bytes()
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    offsets = _find_corrupt_bytes(text)
    if not offsets:
        return text
    repaired = bytearray(text)
    for offset in offsets:
        repaired[offset] |= _FLIPPED_BIT
        line_number = text.count(b"\n", 0, offset) + 1
        _logger.warning(
            "%s, line %d: read control byte 0x%02x as %r", path, line_number, text[offset], chr(repaired[offset])
        )
    return bytes(repaired)


def _find_corrupt_bytes(text: bytes) -> list[int]:
    """Returns the offsets to repair; none if `text` is binary, UTF-16 or damaged outside its numbers."""
    content = np.frombuffer(text, np.uint8)
    offsets: list[int] = []
    for start in range(0, len(content), _CHUNK_SIZE):
        chunk = content[start : start + _CHUNK_SIZE]
        # Two vectorised minima rule out 0x00 and 0x0e-0x19 many times faster than a table lookup.
        if chunk.min() == 0 or (chunk - np.uint8(0x0E)).min() <= 0x19 - 0x0E:
            offsets += (start + np.flatnonzero(_IS_CORRUPT[chunk])).tolist()
        if text.find(b"\r", start, start + _CHUNK_SIZE) >= 0:
            following = content[start + 1 : start + _CHUNK_SIZE + 1]
            before_digit = (chunk[: len(following)] == _CARRIAGE_RETURN) & (following - np.uint8(ord("0")) < 10)
            candidates = (start + np.flatnonzero(before_digit)).tolist()
            offsets += [offset for offset in candidates if text[offset - 1 : offset] in b" \t\n,;"]
        if len(offsets) > _MAX_REPAIR_COUNT:
            return []
    if not offsets or len(offsets) > len(text) / 4 or 2 * text.count(b"\n\r") > text.count(b"\n"):
        return []
    neighbors = b"".join(text[max(offset - 1, 0) : offset + 2] for offset in offsets)
    return [] if neighbors.translate(None, _NEIGHBOR_BYTES) else sorted(offsets)
