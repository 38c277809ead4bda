"""Ordered maps in threads, and progress bars."""

import collections
import contextvars
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any

from tqdm import tqdm

_PROGRESS_DELAY_SECONDS = 1.0  # A command that fails sooner prints only its error.
_TERMINAL_REFRESH_SECONDS = 0.1
_LOG_REFRESH_SECONDS = 30
_progress_disabled = threading.Event()
_cancellation: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("cancellation", default=None)


def get_cpu_count() -> int:
    """Returns the number of CPUs that this process may use."""
    return os.process_cpu_count() or 1


def create_progress_bar(title: str, total: int, unit: str, show_in_logs: bool = True) -> tqdm[Any]:
    """Returns a progress bar on stderr. Unless `show_in_logs` is set, it is shown only on a terminal."""
    is_terminal = sys.stderr.isatty()
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        unit_scale=total > 9999,
        delay=_PROGRESS_DELAY_SECONDS,
        mininterval=_TERMINAL_REFRESH_SECONDS if is_terminal else _LOG_REFRESH_SECONDS,
        disable=_progress_disabled.is_set() or not (show_in_logs or is_terminal),
    )


def disable_progress_bars() -> None:
    """Disables the progress bars of this process, so that a worker's output does not interleave with others'."""
    _progress_disabled.set()


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, ahead: int
) -> Iterator[Result]:
    """Yields `function(item)` for each of `items`, in order.

    Args:
        function: Runs in a thread pool.
        items: Consumed lazily, in the calling thread.
        workers: The number of threads.
        ahead: The number of calls submitted beyond the awaited one, at least 1. It bounds the memory in use.
    """
    with ThreadPoolExecutor(workers) as executor:
        for result in executor.map(function, items, buffersize=ahead):
            raise_if_cancelled()
            yield result


def map_within_budget[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], get_load: Callable[[Item], float], max_thread_count: int
) -> Generator[Result]:
    """Yields `function(item)` for each of `items`, in order. Closing the generator cancels the calls in progress.

    Args:
        function: Runs in a thread pool. It ends early only where it calls `raise_if_cancelled` or `map_with_prefetch`.
        items: They start in order.
        get_load: An item's fraction of a resource. Concurrent items sum to at most 1; one of 1 or more runs alone.
        max_thread_count: The maximum number of concurrent calls.
    """
    cancellation = threading.Event()
    unreported: collections.deque[Future[Result]] = collections.deque()
    loads: dict[Future[Result], float] = {}  # Of the calls in progress.
    with ThreadPoolExecutor(max_thread_count, initializer=_cancellation.set, initargs=(cancellation,)) as executor:
        try:
            for item in items:
                while loads and (len(loads) >= max_thread_count or sum(loads.values()) + get_load(item) > 1):
                    for future in wait(loads, return_when=FIRST_COMPLETED).done:
                        del loads[future]
                    while unreported and unreported[0].done():
                        yield unreported.popleft().result()
                load = get_load(item)
                unreported.append(executor.submit(function, item))
                loads[unreported[-1]] = load
            while unreported:
                yield unreported.popleft().result()
        finally:
            cancellation.set()


def raise_if_cancelled() -> None:
    """Raises `CancelledError` in a thread of `map_within_budget` whose result is no longer awaited."""
    if (cancellation := _cancellation.get()) and cancellation.is_set():
        raise CancelledError
