"""Schedules of the learning rate and of batch normalisation's decay."""

from typing import NamedTuple

from pointseg.training.config import TrainingConfig

MIN_LEARNING_RATE = 1e-5
_MAX_BN_DECAY = 0.99
_WARMUP_STEP_COUNT = 20
_LINEAR_DECAY_FRACTION = 0.7  # The final fraction of the budget, over which the rate falls to zero.


class ScheduleValues(NamedTuple):
    learning_rate: float
    bn_decay: float  # The weight of the previous value in batch normalisation's moving statistics.


def compute_schedule(config: TrainingConfig, step: int, batch_size: int, fraction_done: float) -> ScheduleValues:
    """Returns the values for one optimisation step.

    Args:
        config: With a `decay_step`, the original PointNet's staircase applies; otherwise the schedule is fitted to
            the budget.
        step: The number of completed steps.
        batch_size: Samples per step.
        fraction_done: The consumed fraction of the budget, in [0, 1].
    """
    if config.decay_step:
        return _compute_staircase(config, step * batch_size // config.decay_step, min_bn_decay=0.0)

    # Averages over about the last tenth of the completed steps, so that small batches and interrupted runs still get
    # statistics of many batches.
    averaging_bn_decay = step / (step + 10)
    if config.architecture.has_linear_decay:
        factor = min((step + 1) / _WARMUP_STEP_COUNT, 1, (1 - fraction_done) / _LINEAR_DECAY_FRACTION)
        learning_rate = max(config.learning_rate * factor, MIN_LEARNING_RATE)
        return ScheduleValues(learning_rate, min(averaging_bn_decay, _MAX_BN_DECAY))

    # Constant for the first half of the budget, then one decay at each tenth.
    decay_count = min(max(int(10 * fraction_done) - 4, 0), 5)
    return _compute_staircase(config, decay_count, min_bn_decay=min(averaging_bn_decay, 0.9))


def _compute_staircase(config: TrainingConfig, decay_count: int, min_bn_decay: float) -> ScheduleValues:
    learning_rate = max(config.learning_rate * config.decay_rate**decay_count, MIN_LEARNING_RATE)
    bn_decay = min(_MAX_BN_DECAY, 1 - 0.5 * 0.5**decay_count)
    return ScheduleValues(learning_rate, max(bn_decay, min_bn_decay))
