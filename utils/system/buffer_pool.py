"""Reusing the memory of large temporary arrays. The operating system zeroes each fresh page, which is slow."""

import contextlib
import contextvars
import math
import weakref
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from pointseg.utils.cloud import Array

_CACHE_LINE_BYTES = 64
_GROWTH_FACTOR = 1.25  # Lets the next, slightly larger array fit. Untouched pages take no memory.
_MAX_SIZE_RATIO = 4  # Keeps a small array from occupying a buffer that a large one needs.
_free_buffers = contextvars.ContextVar[list[Array] | None]("free_buffers", default=None)


@contextlib.contextmanager
def reuse_buffers() -> Iterator[None]:
    """Within this context and thread, `allocate_array` reuses the memory of its unreferenced arrays."""
    free_buffers: list[Array] = []
    token = _free_buffers.set(free_buffers)
    try:
        yield
    finally:
        _free_buffers.reset(token)
        free_buffers.clear()


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """As `np.empty`, but the array starts at a cache line, so that no aligned vector straddles two."""
    count = math.prod(shape)
    byte_count = count * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES
    free_buffers = _free_buffers.get()
    buffer = np.empty(byte_count, np.uint8) if free_buffers is None else _take_buffer(free_buffers, byte_count)
    array = np.frombuffer(buffer.data, dtype, count, -buffer.ctypes.data % _CACHE_LINE_BYTES)
    if free_buffers is not None:
        weakref.finalize(array, free_buffers.append, buffer)  # Every view has `array` as its base.
    return array.reshape(shape)


def _take_buffer(free_buffers: list[Array], byte_count: int) -> Array:
    """Removes and returns the smallest suitable of `free_buffers`, or else returns a new buffer."""
    sizes = enumerate(map(len, free_buffers))
    candidates = [(size, index) for index, size in sizes if byte_count <= size <= _MAX_SIZE_RATIO * byte_count]
    return free_buffers.pop(min(candidates)[1]) if candidates else np.empty(int(_GROWTH_FACTOR * byte_count), np.uint8)
