"""Directories on worker processes and on Dask, and interrupted runs."""

import contextlib
import json
import resource
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from support import assert_cli_error, make_banded_room, read_directory_contents

import pointseg
from pointseg import Cloud, write
from pointseg.inference.export.exporter import export

FILE_COUNT = 8


@pytest.fixture(scope="module")
def workspace(trained, tmp_path_factory):
    """A directory with scans, an ONNX model, which starts quickly, and the expected output of a single process."""
    directory = tmp_path_factory.mktemp("workspace")
    for seed in range(FILE_COUNT):
        room = make_banded_room(8000, (6.0, 3.0, 3.0), seed)
        # Adjoining files. They overlap by 1.2 m, so each is a job of its own.
        xyz = np.add(room[:, :3].round(3), (400_000 + 4.8 * seed, 5_900_000, 0))
        write(directory / "scans" / f"{seed}.laz", Cloud(xyz, room[:, 3:6] if seed else None))
    export(trained, directory / "model.onnx")
    pointseg.label_files(pointseg.load(directory / "model.onnx"), directory / "scans", directory / "expected", buffer=1)
    return directory


def start_module(*arguments, cwd, **options):
    command_line = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.Popen(command_line, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def start_labelling(workspace, output, *flags, **options):
    arguments = "--model_path=model.onnx", "--input=scans", "--buffer=1", f"--output={output}"
    return start_module("pointseg", "predict", *arguments, *flags, cwd=workspace, **options)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_rerun_after_sigkill_labels_only_remaining_files(workspace, tmp_path):
    first_run = start_labelling(workspace, tmp_path, "--workers=2")
    wait_until(lambda: any(tmp_path.glob("?.laz")))
    workers = psutil.Process(first_run.pid).children()
    first_run.kill()
    first_run.communicate()  # Returns once the workers have closed its pipes too.
    assert len(workers) >= 2
    finished_times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("?.laz")}
    assert 0 < len(finished_times) < FILE_COUNT
    (tmp_path / ".partial-1-7.laz").write_text("half")

    second_run = start_labelling(workspace, tmp_path, "--workers=2", "--report")
    stdout, _ = second_run.communicate()
    assert (second_run.returncode, stdout.count("done already")) == (0, len(finished_times))
    assert {path: path.stat().st_mtime_ns for path in finished_times} == finished_times
    assert all(f"{seed}.laz" in (tmp_path / "report.html").read_text() for seed in range(FILE_COUNT))
    (tmp_path / "report.html").unlink()
    assert read_directory_contents(tmp_path) == read_directory_contents(workspace / "expected")
    assert not list(tmp_path.glob(".partial-*"))


def test_full_disk_leaves_no_files(workspace, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    run = start_labelling(workspace, tmp_path, "--workers=1", preexec_fn=limit_file_size)
    _, stderr = run.communicate()
    assert run.returncode == 1
    assert "Traceback" not in stderr
    assert stderr.count(": could not be written") == FILE_COUNT
    assert not list(tmp_path.iterdir())


def test_dask_output_equals_local_output_despite_killed_worker(workspace, rooms, blocks, tmp_path):
    with contextlib.ExitStack() as stack:

        def start_dask(*arguments):
            process = stack.enter_context(
                start_module("dask", *arguments, "--host=127.0.0.1", "--no-dashboard", cwd=tmp_path)
            )
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--port=0", "--dashboard-address=127.0.0.1:0", "--scheduler-file=scheduler.json")
        wait_until(lambda: (tmp_path / "scheduler.json").exists() and (tmp_path / "scheduler.json").stat().st_size)
        address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
        killed_worker, _ = (start_dask("worker", address, "--nthreads=1", "--no-nanny") for _ in range(2))

        run = start_labelling(workspace, tmp_path / "out", f"--scheduler={address}")
        assert "0.laz: has no colour" in run.stderr.readline()
        killed_worker.kill()
        _, stderr = run.communicate()
        assert run.returncode == 0, stderr
        assert read_directory_contents(tmp_path / "out") == read_directory_contents(workspace / "expected")

        arguments = f"--data_dir={rooms}", f"--output_dir={blocks.name}", "--stride=1", "--num_point=128"
        start_module(
            "pointseg", "gen_indoor3d_h5", *arguments, f"--scheduler={address}", cwd=tmp_path / "out"
        ).communicate()
        assert read_directory_contents(tmp_path / "out" / blocks.name) == read_directory_contents(blocks)


def test_invalid_scheduler_address_is_refused(command, rooms, tmp_path):
    arguments = f"--data_dir={rooms}", f"--output_dir={tmp_path}", "--scheduler=nonsense://x"
    assert "no Dask scheduler" in assert_cli_error(command("data_prep/gen_indoor3d_h5.py", *arguments))
