"""The mutable state of a run, which the training loop shares with its callbacks."""

import dataclasses
import math
import time

from pointseg.training.checkpoint import TrainingProgress
from pointseg.training.config import StoppingCriteria
from pointseg.utils.system.signals import StopRequest

VALIDATION_COST_RATIO = 0.4  # The time to validate on a sample, relative to training on it.
_SAVE_SECONDS = 1


@dataclasses.dataclass
class TrainingState:
    """A run's progress, measured against its stopping criteria."""

    progress: TrainingProgress
    criteria: StoppingCriteria
    steps_per_epoch: int
    validation_batch_count: float  # The validation sample count divided by the training batch size.
    start_time: float  # In `time.monotonic` seconds, moved back by the duration of earlier resumptions.
    min_step_seconds: float = math.inf
    stop_request: StopRequest = dataclasses.field(default_factory=StopRequest)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    @property
    def final_step(self) -> float:
        """The step at which `max_epoch` or `max_steps` is reached; infinite if neither is set."""
        epoch_limit = self.steps_per_epoch * (self.criteria.max_epoch or math.inf)
        return min(epoch_limit, self.criteria.max_steps or math.inf)

    @property
    def fraction_done(self) -> float:
        """The consumed fraction of whichever limit is nearest, in [0, 1]."""
        return min(max(self.progress.step / self.final_step, self.elapsed_seconds / self._max_seconds), 1.0)

    def is_out_of_time(self) -> bool:
        """Returns whether the remaining time is needed for one more step, validation and saving."""
        step_count = 1 + VALIDATION_COST_RATIO * self.validation_batch_count
        reserved_seconds = min(self.min_step_seconds * step_count + _SAVE_SECONDS, self._max_seconds / 5)
        return self.elapsed_seconds >= self._max_seconds - reserved_seconds

    def is_time_budget_exhausted(self) -> bool:
        """Returns whether the current `max_minutes`, or a larger one, has already stopped the run."""
        return self.progress.exhausted_max_minutes >= (self.criteria.max_minutes or math.inf)

    def is_finished(self) -> bool:
        return (
            self.progress.epoch >= (self.criteria.max_epoch or math.inf)
            or self.progress.step >= (self.criteria.max_steps or math.inf)
            or self.is_time_budget_exhausted()
        )

    @property
    def _max_seconds(self) -> float:
        return 60 * (self.criteria.max_minutes or math.inf)
