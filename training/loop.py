"""The training loop of the chief worker. Requires `runtime.initialize_tensorflow` before import."""

import dataclasses
import math
import signal
import time
from collections.abc import Sequence

import numpy as np

from pointseg.training.callbacks.base import Callback, DivergenceError, EpochResult, StepResult
from pointseg.training.data.loader import mask_ambiguous_labels
from pointseg.training.schedules import compute_schedule
from pointseg.training.state import TrainingState
from pointseg.training.worker import StepCommand, TrainingWorker
from pointseg.utils.cloud import Array


@dataclasses.dataclass(frozen=True)
class TrainingLoop:
    """Runs optimisation steps and updates `state`. Validation, saving and reporting belong to `callbacks`."""

    worker: TrainingWorker
    state: TrainingState
    callbacks: Sequence[Callback]  # Each hook calls them in this order.

    def run(self) -> None:
        """Trains until a stopping criterion is met. SIGINT and SIGTERM end the epoch early and are then re-raised.

        Raises:
            DivergenceError: The loss or a variable is not finite.
        """
        state = self.state
        with state.stop_request:
            for callback in self.callbacks:
                callback.on_train_begin(state)
            try:
                while not state.is_finished() and not state.stop_request.requested:
                    self._train_epoch()
                    self._finish_epoch()
                self.worker.stop_followers()
            finally:
                for callback in self.callbacks:
                    callback.on_train_end(state)

    def _train_epoch(self) -> None:
        """Trains on the current epoch's remaining batches, or until the run must stop."""
        state = self.state
        for callback in self.callbacks:
            callback.on_epoch_begin(state)
        for inputs, labels in self.worker.iterate_batches(state.progress.epoch, state.progress.batch_index):
            result = self._train_batch(inputs, labels)
            for callback in self.callbacks:
                callback.on_step_end(state, result)
            if state.stop_request.requested or state.is_out_of_time() or state.progress.step >= state.final_step:
                return

    def _train_batch(self, inputs: dict[str, Array], labels: Array) -> StepResult:
        worker = self.worker
        state = self.state
        progress = state.progress

        step_start_time = time.monotonic()
        learning_rate, bn_decay = compute_schedule(worker.config, progress.step, len(labels), state.fraction_done)
        command = StepCommand(progress.epoch, progress.batch_index, learning_rate, bn_decay)
        _, is_stop_requested = worker.synchronize_step(command)
        if is_stop_requested and not state.stop_request.requested:
            state.stop_request.requested = signal.SIGTERM
        loss, correct_count = worker.trainer.step(inputs, labels, learning_rate, bn_decay)
        if not math.isfinite(loss):
            raise DivergenceError
        state.min_step_seconds = min(state.min_step_seconds, time.monotonic() - step_start_time)

        labeled_count = int(np.count_nonzero(mask_ambiguous_labels(labels, worker.spec.dataset.num_classes) >= 0))
        progress.step += 1
        progress.batch_index += 1
        progress.loss_sum += loss
        progress.correct_count += correct_count
        progress.labeled_count += labeled_count
        return StepResult(loss, correct_count / max(labeled_count, 1), learning_rate, bn_decay)

    def _finish_epoch(self) -> None:
        state = self.state
        progress = state.progress
        is_out_of_time = state.is_out_of_time()
        result = EpochResult(
            mean_loss=progress.loss_sum / progress.batch_index,
            accuracy=progress.correct_count / max(progress.labeled_count, 1),
        )
        for callback in self.callbacks:
            callback.on_validation(state, result)

        # After an interruption the epoch stays current, so that the resumed run validates it.
        if not state.stop_request.requested:
            if state.criteria.max_minutes and is_out_of_time:
                progress.exhausted_max_minutes = state.criteria.max_minutes
            if progress.batch_index == state.steps_per_epoch:
                state.progress = progress.start_next_epoch()
        for callback in self.callbacks:
            callback.on_epoch_end(state, result)
