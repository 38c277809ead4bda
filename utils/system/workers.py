"""Running one job for each file: in threads, in local processes, or on a Dask cluster."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pointseg.utils.errors import InputError
from pointseg.utils.system.parallel import create_progress_bar, disable_progress_bars

_CONNECT_TIMEOUT_SECONDS = 10
_FIRST_WORKER_TIMEOUT_SECONDS = 120

_logger = logging.getLogger("pointseg")

type _MapFunction = Callable[..., Iterator[Any]]  # With the signature of the built-in `map`.


@dataclasses.dataclass(frozen=True)
class WorkerPool:
    """Selects where jobs run. The workers start anew for each call of `map` or `imap`.

    Attributes:
        count: The maximum number of local workers.
        in_processes: Use processes, not threads. They take a second to start, and need picklable jobs.
        scheduler: The address of a Dask scheduler, whose workers replace the local ones.
    """

    count: int = 1
    use_processes: bool = False
    scheduler: str | None = None

    def map[Item, Result](self, job: Callable[[Item], Result], items: Sequence[Item], title: str) -> list[Result]:
        """Returns `job(item)` for each of `items`, showing a progress bar named `title`."""
        return list(self.imap(job, items, title, show_in_logs=True))

    def imap[Item, Result](
        self, job: Callable[[Item], Result], items: Sequence[Item], title: str, show_in_logs: bool = False
    ) -> Iterator[Result]:
        """Yields `job(item)` for each of `items`, and logs its warnings, in order. An exception cancels the rest."""
        with (
            self.start_workers(len(items)) as map_function,
            create_progress_bar(title, len(items), "file", show_in_logs) as progress_bar,
        ):
            for result in map_function(job, items):
                yield result
                progress_bar.update()

    def start_workers(self, job_count: int) -> contextlib.AbstractContextManager[_MapFunction]:
        """Returns a context that yields an ordered `map`, which runs up to `job_count` jobs on the workers."""
        if self.scheduler:
            return _connect_to_cluster(self.scheduler)
        worker_count = min(self.count, job_count)
        if worker_count <= 1:
            return contextlib.nullcontext(map)
        return _start_processes(worker_count) if self.use_processes else _start_threads(worker_count)


@contextlib.contextmanager
def _start_threads(count: int) -> Iterator[_MapFunction]:
    executor = concurrent.futures.ThreadPoolExecutor(count)
    try:
        yield executor.map
    finally:
        executor.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _start_processes(count: int) -> Iterator[_MapFunction]:
    # A fork would inherit the locks of TensorFlow's and lazrs's threads without the threads.
    executor = concurrent.futures.ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _initialize_worker)
    try:
        yield functools.partial(_map_remotely, executor)
    except concurrent.futures.BrokenExecutor:
        raise InputError(
            f"a worker was killed, perhaps for lack of memory; rerun with fewer than --workers={count} to resume"
        ) from None
    finally:
        executor.terminate_workers()  # Jobs write atomically, so no output is corrupted.


def _initialize_worker() -> None:
    """Leaves SIGINT to the parent process, and exits when it does, so that no orphan writes during the next run."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextlib.contextmanager
def _connect_to_cluster(address: str) -> Iterator[_MapFunction]:
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import resolve_address
    except ImportError:
        raise InputError("--scheduler needs Dask; install the dask extra: pip install '.[dask]' in a clone") from None
    try:
        client = Client(resolve_address(address), timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise InputError(f"{address}: no Dask scheduler answers there; start one with: dask scheduler") from None
    with client:
        try:
            client.wait_for_workers(1, _FIRST_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(f"{address}: has no workers; start some with: dask worker {address}") from None
        try:
            yield functools.partial(_map_remotely, client.get_executor(pure=False))
        except KilledWorker:
            raise InputError(f"{address}: one file killed several workers, perhaps for lack of memory") from None
        except concurrent.futures.CancelledError:
            raise InputError(
                f"{address}: the connection to the scheduler was lost; rerun the command to resume"
            ) from None


class _JobResult[Result](NamedTuple):
    result: Result
    warnings: list[str]


def _map_remotely[Item, Result](
    executor: concurrent.futures.Executor, job: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Yields the results from the processes of `executor` in order, and logs their warnings in this process."""
    for future in [executor.submit(_run_and_capture_warnings, job, item) for item in items]:
        result, warnings = future.result()
        for warning in warnings:
            _logger.warning("%s", warning)
        yield result


class _WarningCollector(logging.Handler):
    """Collects the messages of the thread that created it, since a Dask worker may run several jobs at once."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []
        self._thread_id = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread_id:
            self.messages.append(record.getMessage())


def _run_and_capture_warnings[Item, Result](job: Callable[[Item], Result], item: Item) -> _JobResult[Result]:
    disable_progress_bars()
    _logger.addHandler(collector := _WarningCollector())
    _logger.propagate = False
    try:
        return _JobResult(job(item), collector.messages)
    finally:
        _logger.removeHandler(collector)
