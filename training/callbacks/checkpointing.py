"""Saving the checkpoint and the model. Requires `runtime.initialize_tensorflow` before import."""

import dataclasses
import time
from pathlib import Path
from typing import Any, override

import numpy as np

from pointseg.models.storage.model_file import MODEL_NAME, Model, save_model
from pointseg.training.callbacks.base import Callback, DivergenceError, EpochResult, StepResult
from pointseg.training.checkpoint import Checkpoint
from pointseg.training.state import TrainingState
from pointseg.training.worker import TrainingWorker

SAVE_INTERVAL_SECONDS = 300


class CheckpointSaver(Callback):
    """Writes to `log_dir` after each epoch, and every `SAVE_INTERVAL_SECONDS` within a long one."""

    def __init__(self, worker: TrainingWorker, log_dir: Path, identity: dict[str, Any], plan_version: int) -> None:
        self._worker = worker
        self._log_dir = log_dir
        self._identity = identity
        self._plan_version = plan_version
        self._last_save_time = time.monotonic()

    @override
    def on_step_end(self, state: TrainingState, result: StepResult) -> None:
        if time.monotonic() - self._last_save_time > SAVE_INTERVAL_SECONDS:
            self._save_checkpoint(state)

    @override
    def on_epoch_end(self, state: TrainingState, result: EpochResult) -> None:
        self._save_checkpoint(state)

    def write_model(self, state: TrainingState) -> None:
        """Writes `model.keras`, with the consumed budget added to its `training` record."""
        model = self._worker.model
        consumed_budget = {
            "steps": state.progress.step,
            "epochs": round(state.progress.step / state.steps_per_epoch, 2),
            "minutes": round(state.progress.elapsed_seconds / 60, 2),
            "precision": model.network.compute_dtype,
        }
        spec = dataclasses.replace(model.spec, training=model.spec.training | consumed_budget)
        save_model(Model(spec, model.network), self._log_dir / MODEL_NAME)

    def _save_checkpoint(self, state: TrainingState) -> None:
        variables = self._worker.trainer.read_variables()
        if not all(np.isfinite(values).all() for values in variables.values()):
            raise DivergenceError
        state.progress.elapsed_seconds = state.elapsed_seconds
        Checkpoint(self._identity, state.progress, variables, self._plan_version).save(self._log_dir)
        self.write_model(state)
        self._last_save_time = time.monotonic()
