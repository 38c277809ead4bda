"""Data parallelism over ranges of rows, for functions that release the GIL."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from pointseg.utils.system.parallel import get_cpu_count, raise_if_cancelled

POINTS_PER_CHUNK = 2**16  # For a pass that takes a few nanoseconds per point.
MAX_THREAD_COUNT = 32


def map_chunks[Result](function: Callable[..., Result], row_count: int, chunk_size: int, *args: Any) -> list[Result]:
    """Returns `function(start, stop, *args)` for each range of `chunk_size` rows, computed on all cores.

    The ranges do not depend on the core count. The calling thread takes part, so calls may be nested or concurrent.
    """
    raise_if_cancelled()
    starts = range(0, row_count, chunk_size)
    results: list[Any] = [None] * len(starts)
    pending_chunks = enumerate(starts)

    def process_chunks() -> None:
        for index, start in pending_chunks:
            results[index] = function(start, min(start + chunk_size, row_count), *args)

    thread_count = min(get_cpu_count(), MAX_THREAD_COUNT, len(starts))
    futures = [_get_executor().submit(process_chunks) for _ in range(thread_count - 1)]
    try:
        process_chunks()
    finally:
        started_futures = [future for future in futures if not future.cancel()]
        wait(started_futures)
    for future in started_futures:
        future.result()
    return results


def call_in_parallel(*functions: Callable[[], Any]) -> list[Any]:
    """Returns the result of each of `functions`, computed on all cores."""
    return map_chunks(lambda index, _: functions[index](), len(functions), 1)


@functools.cache
def _get_executor() -> ThreadPoolExecutor:
    """The pool is shared, because starting threads takes longer than many of the passes."""
    return ThreadPoolExecutor(max(min(get_cpu_count(), MAX_THREAD_COUNT) - 1, 1))


if hasattr(os, "register_at_fork"):  # Windows does not fork.
    os.register_at_fork(after_in_child=_get_executor.cache_clear)  # A child process has none of the pool's threads.
