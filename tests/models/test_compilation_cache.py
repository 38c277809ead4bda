"""The cache of traced graphs, and its directory."""

import os

import numpy as np
import pytest
import tensorflow as tf

from pointseg.models.ops import cache_directory
from pointseg.models.ops.cache_directory import CACHE_VARIABLE, get_cache_directory, remove_oldest_files
from pointseg.models.ops.graph_cache import CachedFunction


@pytest.fixture(autouse=True)
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def run_accumulator(factor, values):
    """Adds `factor * values` to a new variable twice. Returns its value, and whether the function was traced."""
    unused, total = tf.Variable(100.0), tf.Variable(1.0)
    traces = []

    @tf.function(autograph=False)
    def accumulate(inputs):
        traces.append(inputs)
        scale = tf.function(lambda x: factor * tf.reduce_sum(x), autograph=False)
        return [total.assign_add(scale(inputs["values"])) + 0]

    function = CachedFunction(accumulate, 1, [unused, total], key=str(factor))
    for _ in range(2):
        (result,) = function({"values": np.float32(values)})
    assert (float(result), float(unused)) == (float(total), 100)
    return float(total), bool(traces)


def test_graph_is_traced_once_for_each_key_and_shape():
    assert run_accumulator(2, [1, 2]) == (13, True)
    assert run_accumulator(2, [3, 4]) == (29, False)
    assert run_accumulator(3, [1, 2]) == (19, True)
    assert run_accumulator(2, [1, 2, 3]) == (25, True)


def test_changed_source_is_traced_again(monkeypatch):
    run_accumulator(2, [1])
    monkeypatch.setattr("pointseg.models.ops.graph_cache._hash_source", lambda: "other")
    assert run_accumulator(2, [1]) == (5, True)


@pytest.mark.parametrize("byte_count", [0, 100])
def test_truncated_graph_is_replaced(cache_root, byte_count):
    run_accumulator(2, [1])
    (path,) = cache_root.glob("*/*.pb")
    os.truncate(path, byte_count)
    assert [run_accumulator(2, [1]) for _ in range(2)] == [(5, True), (5, False)]


def test_directory_that_others_can_write_is_not_used(cache_root):
    run_accumulator(2, [1])
    cache_root.chmod(0o777)
    assert get_cache_directory() is None
    assert run_accumulator(2, [1]) == (5, True)


def test_empty_variable_or_unusable_path_disables_cache(monkeypatch):
    for value in ("", f"{__file__}/cache"):
        monkeypatch.setenv(CACHE_VARIABLE, value)
        assert get_cache_directory() is None


def test_oldest_files_are_removed_beyond_size_limit(cache_root, monkeypatch):
    directory = get_cache_directory()
    (cache_root / "notes.pb").write_bytes(bytes(100))
    for index in range(4):
        (directory / f"{index}.pb").write_bytes(bytes(10))
        os.utime(directory / f"{index}.pb", (index, index))
    monkeypatch.setattr(cache_directory, "_MAX_CACHE_BYTES", 25)
    remove_oldest_files(directory)
    assert sorted(path.name for path in cache_root.rglob("*.pb")) == ["2.pb", "3.pb", "notes.pb"]
