"""Training on several devices, and in several processes on the loopback interface."""

import contextlib
import dataclasses
import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

from pointseg.models.storage.model_file import read_spec
from pointseg.training.checkpoint import Checkpoint
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.launcher import train
from pointseg.utils.reporting.logs import read_training_log

# LeanNet's sizes have no flags, and each process would take four times as long to trace the default ones.
SMALL_LEANNET = {"widths": [8, 16], "depths": [1, 1], "decoder_widths": [8], "neighbor_counts": [8, 8]}
SMALL_LEANNET_SCRIPT = f"""
import dataclasses
from pointseg import train

build_config = train._build_config
train._build_config = lambda data_dir: dataclasses.replace(build_config(data_dir), options={SMALL_LEANNET})
train.run()
"""


@contextlib.contextmanager
def start_two_workers(*flags, second_worker_flags=(), script=(ROOT / "train.py",)):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    with contextlib.ExitStack() as stack:
        workers = []
        for index, extra_flags in enumerate(((), second_worker_flags)):
            tf_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            process = subprocess.Popen(
                [sys.executable, "-u", *script, *flags, *extra_flags],
                env=os.environ | {"TF_CONFIG": tf_config},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            workers.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield workers


def wait_for_exit(worker):
    """Returns the exit status and the standard error of `worker`."""
    _, stderr = worker.communicate(timeout=200)
    assert "Traceback" not in stderr
    return worker.returncode, stderr


def assert_checkpoints_close(log_dir, expected_log_dir):
    actual = Checkpoint.load(log_dir)
    expected = Checkpoint.load(expected_log_dir)
    assert actual.progress.step == expected.progress.step
    assert actual.progress.labeled_count == expected.progress.labeled_count
    assert actual.progress.loss_sum == pytest.approx(expected.progress.loss_sum, rel=1e-3)
    for name, values in expected.variables.items():
        if "edges/bias" not in name:  # This bias cancels out, so its gradient is rounding error.
            assert np.linalg.norm(values - actual.variables[name]) <= 0.01 * np.linalg.norm(values) + 1e-6, name


def test_distributed_training_matches_single_device(tiles, tmp_path):
    """LeanNet has no batch statistics, and a batch of three does not divide evenly."""
    config = TrainingConfig("leannet", 512, 3, 0.012, optimizer="muon", augment=False, precision="float32")
    config = dataclasses.replace(config, options=SMALL_LEANNET)
    train(tiles, tmp_path / "single", None, config, StoppingCriteria(None, max_steps=4))
    flags = f"--data_dir={tiles}", "--num_point=512", "--batch_size=3", "--precision=float32", "--decay_step=300000"
    flags += "--learning_rate=0.012", "--noaugment", f"--log_dir={tmp_path / 'distributed'}"
    script = "-c", SMALL_LEANNET_SCRIPT
    result = subprocess.run([sys.executable, *script, *flags, "--devices=2", "--max_steps=2"], capture_output=True)
    assert result.returncode == 0, result.stderr
    with start_two_workers(*flags, "--max_steps=4", script=script) as workers:
        assert [wait_for_exit(worker)[0] for worker in workers] == [0, 0]
    assert_checkpoints_close(tmp_path / "distributed", tmp_path / "single")


def test_workers_resume_after_either_is_killed(blocks, tmp_path):
    """The second pair resumes the first pair's run, and one process finishes it."""
    flags = f"--data_dir={blocks}", "--batch_size=4", "--precision=float32", "--max_epoch=12", f"--log_dir={tmp_path}"
    saved_steps = []
    for killed_rank, epoch in ((1, 2), (0, 6)):
        with start_two_workers(*flags) as workers:
            next(line for line in workers[0].stdout if f"EPOCH {epoch:03d}" in line)
            workers[killed_rank].send_signal(signal.SIGKILL)
            status, stderr = wait_for_exit(workers[1 - killed_rank])
        assert status == 1
        assert "another worker was lost" in stderr.splitlines()[-1]
        saved_steps.append(Checkpoint.load(tmp_path).progress.step)
    train(blocks, tmp_path, None, TrainingConfig(batch_size=4, precision="float32"), StoppingCriteria(12), gpu=-1)
    assert 0 < saved_steps[0] < saved_steps[1] < read_spec(tmp_path / "model.keras").training["steps"] == 24
    epochs = read_training_log(tmp_path / "log_train.txt")
    assert epochs[11]["mean loss"] < epochs[0]["mean loss"] / 2


def test_workers_with_different_flags_are_rejected(blocks, tmp_path):
    flags = f"--data_dir={blocks}", f"--log_dir={tmp_path}"
    with start_two_workers(*flags, second_worker_flags=["--seed=1"]) as workers:
        for status, stderr in map(wait_for_exit, workers):
            assert status == 1
            assert "the workers differ" in stderr
