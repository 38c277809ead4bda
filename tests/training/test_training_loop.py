"""Resumption, budgets, signals and failures of complete training runs."""

import dataclasses
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.models.storage.model_file import load_model, read_spec
from pointseg.training.callbacks.validation import Validator
from pointseg.training.checkpoint import Checkpoint
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.data.block_source import select_test_blocks
from pointseg.training.launcher import train
from pointseg.utils.errors import InputError
from pointseg.utils.reporting.logs import read_training_log

CONFIG = TrainingConfig("ppcan", batch_size=4, precision="float32")  # That of the `trained` fixture.


def assert_saved_state_equal(log_dir, expected_log_dir):
    for name in ("model.keras", "checkpoint.npz"):
        assert (log_dir / name).read_bytes() == (expected_log_dir / name).read_bytes()


@pytest.mark.parametrize(("optimizer", "slot_name"), [("adam", "adam_v"), ("momentum", "velocity")])
def test_resumed_training_matches_uninterrupted_training(blocks, tmp_path, optimizer, slot_name):
    """An epoch has two steps, so `max_steps=3` stops inside one."""
    config = dataclasses.replace(CONFIG, optimizer=optimizer, decay_step=12, batch_size=3)
    train(blocks, tmp_path / "uninterrupted", 6, config, StoppingCriteria(4))
    assert train(blocks, tmp_path / "resumed", 6, config, StoppingCriteria(None, max_steps=3)).step == 3
    assert train(blocks, tmp_path / "resumed", 6, config, StoppingCriteria(4)).step == 8

    expected = Checkpoint.load(tmp_path / "uninterrupted").variables
    actual = Checkpoint.load(tmp_path / "resumed").variables
    assert f"conv1/kernel/{slot_name}" in expected
    for name, values in expected.items():
        assert np.array_equal(values, actual[name]), name
    expected_log = read_training_log(tmp_path / "uninterrupted" / "log_train.txt")
    assert read_training_log(tmp_path / "resumed" / "log_train.txt") == expected_log


def test_complete_run_only_rewrites_model(blocks, trained, tmp_path, capsys, caplog):
    log_dir = shutil.copytree(trained, tmp_path / "log")
    (log_dir / "model.keras").unlink()
    assert train(blocks, log_dir, 6, CONFIG, StoppingCriteria(None, max_steps=50)).step == 50
    assert "this run is complete" in capsys.readouterr().out
    assert "untrained" not in caplog.text
    assert read_spec(log_dir / "model.keras").training == read_spec(trained / "model.keras").training


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_signal_saves_checkpoint_and_model(blocks, tmp_path, signal_number, status):
    with subprocess.Popen(
        [sys.executable, "-u", ROOT / "train.py", f"--data_dir={blocks}", "--batch_size=2", "--max_epoch=9999"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background jobs start with it ignored.
    ) as process:
        next(line for line in process.stdout if "EPOCH 000" in line)
        process.send_signal(signal_number)
        output = process.stdout.read()
    assert process.returncode == status
    assert "Traceback" not in output
    log_dir = tmp_path / "log"
    assert read_spec(log_dir / "model.keras").training["steps"] == Checkpoint.load(log_dir).progress.step > 0


def test_short_time_budget_reports_untrained_model_and_can_be_raised(blocks, tmp_path, caplog):
    config = dataclasses.replace(CONFIG, num_point=64, batch_size=2, decay_step=None)
    for max_minutes, step_count, text in ((1e-4, 1, "1 step;"), (1e-4, 1, "1 step;"), (2e-4, 2, "2 steps;")):
        caplog.clear()
        assert train(blocks, tmp_path, 6, config, StoppingCriteria(None, max_minutes)).step == step_count
        assert f"the model is untrained: --max_minutes={max_minutes:g}" in caplog.text
        assert f"after {text}" in caplog.text


def test_time_budget_after_many_steps_does_not_warn(blocks, trained, tmp_path, caplog):
    log_dir = shutil.copytree(trained, tmp_path / "log")
    assert train(blocks, log_dir, 6, CONFIG, StoppingCriteria(None, 1e-4)).step == 51
    assert "untrained" not in caplog.text


def test_long_epoch_is_saved_before_it_ends(blocks, trained, tmp_path, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("simulated crash")

    log_dir = shutil.copytree(trained, tmp_path / "log")
    monkeypatch.setattr("pointseg.training.callbacks.checkpointing.SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(Validator, "on_validation", raise_error)
    with pytest.raises(RuntimeError, match="simulated crash"):
        train(blocks, log_dir, 6, CONFIG, StoppingCriteria(26))
    progress = Checkpoint.load(log_dir).progress
    assert (progress.step, progress.epoch, progress.batch_index) == (52, 25, 2)

    monkeypatch.undo()
    progress = train(blocks, log_dir, 6, CONFIG, StoppingCriteria(26))
    assert (progress.step, progress.epoch) == (52, 26)
    assert "eval accuracy" in read_training_log(log_dir / "log_train.txt")[25]


def test_bfloat16_run_with_reduced_batch_and_point_count(blocks, tmp_path):
    assert train(blocks, tmp_path, 6, TrainingConfig(num_point=48, precision="bfloat16"), StoppingCriteria(2)).step == 2
    spec = read_spec(tmp_path / "model.keras")
    assert (len(spec.channels), spec.sampling.num_point, spec.training["precision"]) == (9, 48, "bfloat16")


def test_divergence_keeps_last_good_model(blocks, trained, tmp_path, monkeypatch):
    log_dir = shutil.copytree(trained, tmp_path / "log")
    monkeypatch.setattr("pointseg.training.loop.compute_schedule", lambda *_: (1e38, 0.5))
    with pytest.raises(InputError, match=r"diverged.*last good model"):
        train(blocks, log_dir, 6, CONFIG, StoppingCriteria(30))
    assert_saved_state_equal(log_dir, trained)


def test_full_disk_keeps_last_good_model(blocks, trained, tmp_path):
    log_dir = shutil.copytree(trained, tmp_path / "log")
    flags = "--model=ppcan", "--batch_size=4", "--precision=float32", "--max_epoch=26", f"--data_dir={blocks}"
    result = subprocess.run(
        [sys.executable, ROOT / "train.py", *flags],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
    )
    assert result.returncode == 1
    assert "checkpoint.npz: could not be written" in result.stderr.splitlines()[-1]
    assert not list(log_dir.glob(".partial*"))
    assert_saved_state_equal(log_dir, trained)


def test_inference_accuracy_matches_training_accuracy(blocks, trained):
    store = BlockStore(blocks)
    features, labels = store.read(np.flatnonzero(~select_test_blocks(store, 6)), 128, 12)
    accuracy = np.mean(np.argmax(load_model(trained).network(features), axis=2) == labels)
    assert accuracy > 0.95
    assert abs(accuracy - read_training_log(trained / "log_train.txt")[24]["accuracy"]) < 0.03
