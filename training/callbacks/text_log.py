"""`log_train.txt`, in the format of the original PointNet code."""

from pathlib import Path
from typing import Any, override

from pointseg.models.storage.model_file import MODEL_NAME
from pointseg.training.callbacks.base import Callback, EpochResult
from pointseg.training.state import TrainingState
from pointseg.utils.reporting.logs import TRAINING_LOG, LogWriter


class TextLogger(Callback):
    """Logs `flag_values`, then each epoch. It must follow `CheckpointSaver`, so that it reports only saved work."""

    def __init__(self, log_dir: Path, flag_values: dict[str, Any]) -> None:
        self._log = LogWriter(log_dir / TRAINING_LOG)
        self._model_path = log_dir / MODEL_NAME
        self._flag_values = flag_values

    @override
    def on_train_begin(self, state: TrainingState) -> None:
        self._log.log_flags(self._flag_values)

    @override
    def on_epoch_begin(self, state: TrainingState) -> None:
        self._log(f"**** EPOCH {state.progress.epoch:03d} ****")

    @override
    def on_epoch_end(self, state: TrainingState, result: EpochResult) -> None:
        lines = []
        if validation := result.validation:
            lines = [
                "----",
                f"mean loss: {result.mean_loss:f}",
                f"accuracy: {result.accuracy:f}",
                "----",
                f"eval mean loss: {validation.mean_loss:f}",
                f"eval accuracy: {validation.scores.overall_accuracy:f}",
                f"eval avg class acc: {validation.scores.mean_accuracy:f}",
            ]
        self._log(*lines, f"Model saved in file: {self._model_path}")
