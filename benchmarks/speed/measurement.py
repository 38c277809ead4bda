"""Measures the run time and peak memory of functions, processes and peer scripts."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import psutil

PEERS_DIRECTORY = Path(__file__).resolve().parent.parent / "peers"


class ProcessMeasurement(NamedTuple):
    seconds: float
    peak_gigabytes: float  # Resident memory, summed over the process and its children.
    output_lines: list[tuple[float, str]]  # Each line of output, with its time in seconds since the start.


def measure_median_seconds(function: Callable[[], object], run_count: int = 1) -> float:
    """Calls `function` `run_count` times and returns the median wall time."""
    durations = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def measure_python(work_dir: Path, *arguments: str) -> ProcessMeasurement:
    """Runs `python *arguments` in `work_dir`; exits with the process's output if it fails."""
    command = [sys.executable, "-u", *arguments]
    peak_bytes = 0
    start_time = time.perf_counter()
    with (
        subprocess.Popen(command, cwd=work_dir, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process,
        ThreadPoolExecutor(1) as executor,
    ):
        root = psutil.Process(process.pid)
        output = executor.submit(lambda: [(time.perf_counter() - start_time, line) for line in process.stdout or ()])
        while wait([output], timeout=0.2).not_done:
            with contextlib.suppress(psutil.Error):
                process_tree = (root, *root.children(recursive=True))
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
        _, exit_status, usage = os.wait4(process.pid, 0)
    if exit_status:
        sys.exit("".join(line for _, line in output.result()))
    # Polling can miss a short peak; ru_maxrss cannot, but covers only the largest single process.
    peak_bytes = max(peak_bytes, usage.ru_maxrss * 1024)
    return ProcessMeasurement(time.perf_counter() - start_time, peak_bytes / 1e9, output.result())


def measure_pointseg(work_dir: Path, *arguments: str) -> ProcessMeasurement:
    """Runs `pointseg *arguments` in `work_dir`."""
    return measure_python(work_dir, "-m", "pointseg", *arguments)


def run_peer(script_name: str, *arguments: str | Path, python: str = sys.executable) -> Any:
    """Runs a script of benchmarks/peers under the interpreter `python` and returns its parsed JSON output."""
    process = subprocess.run([python, "-E", PEERS_DIRECTORY / script_name, *arguments], stdout=subprocess.PIPE)
    if process.returncode:
        sys.exit(f"{script_name}: exited with status {process.returncode}; see docs/reference/benchmarks.md#setup")
    return json.loads(process.stdout)


def print_table_row(*cells: str) -> None:
    """Prints `cells` as one row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table_header(*titles: str) -> None:
    print_table_row(*titles)
    print("|---" * len(titles) + "|")
