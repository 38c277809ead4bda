"""`checkpoint.npz`: the state that a run resumes from, in one file so that it is replaced atomically."""

import contextlib
import dataclasses
import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointseg.data_prep.planning.plan import LEGACY_PLAN_VERSION, PLAN_VERSION
from pointseg.models.storage.model_file import MODEL_NAME
from pointseg.training.config import TrainingConfig
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.reporting.logs import TRAINING_LOG, read_training_log
from pointseg.utils.system.files import open_atomic_path, require_version, translate_read_errors

FORMAT_VERSION = 1
CHECKPOINT_NAME = "checkpoint.npz"
_NON_FLAG_IDENTITY_KEYS = ("data", "test rooms", "options")


@dataclasses.dataclass
class TrainingProgress:
    """Counters of a run, accumulated across resumptions."""

    step: int = 0
    elapsed_seconds: float = 0.0  # Wall-clock time at the last save.
    exhausted_max_minutes: float = 0.0  # The largest `max_minutes` that has stopped the run.
    epoch: int = 0
    # Counters of the current epoch:
    batch_index: int = 0
    loss_sum: float = 0.0
    correct_count: int = 0
    labeled_count: int = 0

    def start_next_epoch(self) -> TrainingProgress:
        """Returns a copy with `epoch` incremented and the epoch's counters reset."""
        return TrainingProgress(self.step, self.elapsed_seconds, self.exhausted_max_minutes, self.epoch + 1)

    def to_json(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "seconds": self.elapsed_seconds,
            "minutes_used_up": self.exhausted_max_minutes,
            "epoch": self.epoch,
            "batch": self.batch_index,
            "loss_sum": self.loss_sum,
            "correct": self.correct_count,
            "labelled": self.labeled_count,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> TrainingProgress:
        return cls(
            step=int(stored["step"]),
            elapsed_seconds=float(stored["seconds"]),
            exhausted_max_minutes=float(stored["minutes_used_up"]),
            epoch=int(stored["epoch"]),
            batch_index=int(stored["batch"]),
            loss_sum=float(stored["loss_sum"]),
            correct_count=int(stored["correct"]),
            labeled_count=int(stored["labelled"]),
        )


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    identity: dict[str, Any]  # From `serialize_identity`.
    progress: TrainingProgress
    variables: dict[str, Array]  # Weights, optimiser slots and dropout state, by name.
    plan_version: int = PLAN_VERSION

    def save(self, log_dir: Path) -> None:
        metadata = {
            "format_version": FORMAT_VERSION,
            "identity": self.identity,
            "progress": self.progress.to_json(),
            "plan_version": self.plan_version,
        }
        with open_atomic_path(log_dir / CHECKPOINT_NAME) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, run=json.dumps(metadata), **self.variables)

    @classmethod
    def load(cls, log_dir: Path) -> Checkpoint:
        with _open_checkpoint(log_dir) as (metadata, archive):
            variables = {name: archive[name] for name in archive if name != "run"}
            progress = TrainingProgress.from_json(metadata["progress"])
            return cls(dict(metadata["identity"]), progress, variables, metadata["plan_version"])


def read_plan_version(log_dir: Path) -> int:
    """Returns the plan version of the run in `log_dir`, or the current one if it has no checkpoint."""
    if not (log_dir / CHECKPOINT_NAME).exists():
        return PLAN_VERSION
    with _open_checkpoint(log_dir) as (metadata, _):
        return int(metadata["plan_version"])


def read_network_options(log_dir: Path) -> dict[str, Any] | None:
    """Returns the stored network options of the run in `log_dir`, or None if it has no checkpoint."""
    if not (log_dir / CHECKPOINT_NAME).exists():
        return None
    with _open_checkpoint(log_dir) as (metadata, _):
        return dict(metadata["identity"]["options"])


@contextlib.contextmanager
def _open_checkpoint(log_dir: Path) -> Iterator[tuple[dict[str, Any], np.lib.npyio.NpzFile]]:
    """Yields the checkpoint's metadata and its archive, and converts errors in reading them to `InputError`."""
    path = log_dir / CHECKPOINT_NAME
    with translate_read_errors(path, "checkpoint", zipfile.BadZipFile), path.open("rb") as file:
        archive: np.lib.npyio.NpzFile = np.lib.npyio.NpzFile(file)
        metadata = {"plan_version": LEGACY_PLAN_VERSION} | json.loads(archive["run"].item())
        require_version(path, metadata["format_version"], FORMAT_VERSION)
        require_version(path, metadata["plan_version"], PLAN_VERSION)
        yield metadata, archive


def serialize_identity(config: TrainingConfig, data_fingerprint: str, test_rooms: Sequence[str]) -> dict[str, Any]:
    """Returns the stored values that must be equal for a run to resume: hyperparameters, data and split."""
    return {**config.to_json(), "data": data_fingerprint, "test rooms": list(test_rooms)}


def load_resumable_checkpoint(log_dir: Path, identity: dict[str, Any]) -> Checkpoint | None:
    """Returns the checkpoint in `log_dir`, or None if the directory contains no run.

    Raises:
        InputError: `log_dir` contains a run that has no checkpoint, or whose identity differs from `identity`.
    """
    if not (log_dir / CHECKPOINT_NAME).exists():
        if _contains_run_outputs(log_dir):
            raise InputError(f"{log_dir}: contains a run with no {CHECKPOINT_NAME} to resume; choose another --log_dir")
        return None
    checkpoint = Checkpoint.load(log_dir)
    differences = [
        f"other {key}" if key in _NON_FLAG_IDENTITY_KEYS else f"--{key}={stored_value}, not {identity.get(key)}"
        for key, stored_value in checkpoint.identity.items()
        if stored_value != identity.get(key)
    ]
    if differences:
        raise InputError(f"{log_dir}: contains a run with {'; '.join(differences)}; choose another --log_dir")
    return checkpoint


def _contains_run_outputs(log_dir: Path) -> bool:
    """Detects a model, a checkpoint of the original PointNet code, or a log with a finished epoch."""
    if (log_dir / MODEL_NAME).exists() or any(log_dir.glob("*.ckpt*")):
        return True
    log_path = log_dir / TRAINING_LOG
    return log_path.exists() and bool(read_training_log(log_path))
