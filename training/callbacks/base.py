"""The interface between the training loop and its callbacks."""

import dataclasses

from pointseg.training.state import TrainingState
from pointseg.utils.reporting.metrics import Scores


class DivergenceError(ArithmeticError):
    """The loss or a variable is not finite."""


@dataclasses.dataclass(frozen=True)
class StepResult:
    loss: float
    accuracy: float
    learning_rate: float
    bn_decay: float


@dataclasses.dataclass(frozen=True)
class ValidationResult:
    mean_loss: float  # Per labelled point.
    scores: Scores


@dataclasses.dataclass
class EpochResult:
    mean_loss: float  # Per training step.
    accuracy: float
    validation: ValidationResult | None = None  # None if validation was interrupted.


class Callback:
    """Hooks of `TrainingLoop`, in the order in which they run. Each does nothing by default."""

    def on_train_begin(self, state: TrainingState) -> None:
        """Runs before the first epoch of this process."""

    def on_epoch_begin(self, state: TrainingState) -> None:
        """Runs before the first step of an epoch, including a resumed one."""

    def on_step_end(self, state: TrainingState, result: StepResult) -> None:
        """Runs after `state.progress` has counted the step."""

    def on_validation(self, state: TrainingState, result: EpochResult) -> None:
        """Runs after the last step of a complete or truncated epoch, and may set `result.validation`."""

    def on_epoch_end(self, state: TrainingState, result: EpochResult) -> None:
        """Runs after `state.progress` has advanced to the position that the run would resume from."""

    def on_train_end(self, state: TrainingState) -> None:
        """Runs last, even if training raised an exception."""
