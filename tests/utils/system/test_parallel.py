"""Concurrent jobs within a budget."""

import threading
import time

from pointseg.utils.system.parallel import map_within_budget, raise_if_cancelled


def test_concurrent_loads_stay_within_budget():
    active_loads, observed_loads = [], []

    def record_load(load):
        active_loads.append(load)
        time.sleep(0.02)
        observed_loads.append(list(active_loads))
        active_loads.remove(load)
        return load

    loads = [0.5, 0.25, 0.25, 0.5, 3, 0.125, 0.125, 1, 0.5]
    assert list(map_within_budget(record_load, loads, float, 4)) == loads
    assert all(sum(observed) <= 1 or len(observed) == 1 for observed in observed_loads)


def test_closing_cancels_running_calls():
    has_started, completed = threading.Event(), []

    def run_job(index):
        if not index:
            return has_started.wait(30)
        has_started.set()
        for _ in range(3000):
            raise_if_cancelled()
            time.sleep(0.01)
        return completed.append(index)

    results = map_within_budget(run_job, range(2), lambda _: 0, 2)
    assert next(results)
    results.close()
    assert not completed
