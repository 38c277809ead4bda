"""Data parallelism over ranges of rows."""

import threading

import pytest

from pointseg.utils.system import chunking
from pointseg.utils.system.chunking import call_in_parallel, map_chunks


@pytest.fixture(autouse=True)
def four_cpus(monkeypatch):
    monkeypatch.setattr(chunking, "get_cpu_count", lambda: 4)


@pytest.mark.parametrize(("row_count", "expected"), [(0, []), (3, [(0, 3)]), (7, [(0, 3), (3, 6), (6, 7)])])
def test_map_chunks_returns_ranges_in_order(row_count, expected):
    assert map_chunks(lambda *args: args, row_count, 3, "argument") == [(*pair, "argument") for pair in expected]


def test_nested_calls_complete():
    results = map_chunks(lambda start, _: sum(map_chunks(lambda index, _: start * index, 10, 1)), 20, 1)
    assert results == [45 * start for start in range(20)]


def test_error_in_pool_thread_is_raised():
    barrier, calling_thread = threading.Barrier(2, timeout=30), threading.current_thread()

    def fail_in_pool_thread():
        barrier.wait()
        if threading.current_thread() is not calling_thread:
            raise ValueError("pool thread")

    with pytest.raises(ValueError, match="pool thread"):
        call_in_parallel(fail_in_pool_thread, fail_in_pool_thread)
