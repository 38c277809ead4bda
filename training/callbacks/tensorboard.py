"""TensorBoard event files. Requires `runtime.initialize_tensorflow` before import."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import override

import tensorflow as tf

from pointseg.training.callbacks.base import Callback, EpochResult, StepResult
from pointseg.training.state import TrainingState
from pointseg.utils.errors import InputError


class SummaryWriter:
    """Writes scalars to an event file in `directory`, and raises `InputError` if a write fails."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        with self._translate_errors():
            self._writer = tf.summary.create_file_writer(str(directory))

    def write_scalars(self, step: int, **scalars: float) -> None:
        with self._translate_errors(), self._writer.as_default(step=step):
            for name, value in scalars.items():
                tf.summary.scalar(name, value)

    def flush(self) -> None:
        with self._translate_errors():
            self._writer.flush()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            raise InputError(f"{self._directory}: could not be written; the disk may be full") from error


class TensorBoardLogger(Callback):
    """Records each step under `log_dir/train`, and each validation under `log_dir/test`."""

    def __init__(self, log_dir: Path) -> None:
        self._training_writer = SummaryWriter(log_dir / "train")
        self._validation_writer = SummaryWriter(log_dir / "test")

    @override
    def on_step_end(self, state: TrainingState, result: StepResult) -> None:
        self._training_writer.write_scalars(
            state.progress.step,
            loss=result.loss,
            accuracy=result.accuracy,
            learning_rate=result.learning_rate,
            bn_decay=result.bn_decay,
        )

    @override
    def on_epoch_end(self, state: TrainingState, result: EpochResult) -> None:
        if validation := result.validation:
            self._validation_writer.write_scalars(
                state.progress.step, loss=validation.mean_loss, accuracy=validation.scores.overall_accuracy
            )
        self._training_writer.flush()
        self._validation_writer.flush()
