import time

import pytest

from pointseg.training.checkpoint import TrainingProgress
from pointseg.training.config import StoppingCriteria
from pointseg.training.state import TrainingState


def create_state(criteria, elapsed_seconds=0, **progress):
    start_time = time.monotonic() - elapsed_seconds
    return TrainingState(TrainingProgress(**progress), criteria, 10, validation_batch_count=5, start_time=start_time)


@pytest.mark.parametrize(
    ("criteria", "expected"),
    [(StoppingCriteria(10), 0.2), (StoppingCriteria(10, max_steps=40), 0.5), (StoppingCriteria(10, 100), 0.6)],
)
def test_fraction_done_follows_nearest_limit(criteria, expected):
    assert create_state(criteria, 3600, step=20).fraction_done == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("min_step_seconds", "expected"), [(1, False), (40, True)])
def test_time_is_reserved_for_validation(min_step_seconds, expected):
    state = create_state(StoppingCriteria(None, 60), 3500)
    state.min_step_seconds = min_step_seconds
    assert state.is_out_of_time() == expected


@pytest.mark.parametrize(("max_minutes", "expected"), [(1, True), (2, True), (3, False), (None, False)])
def test_exhausted_time_budget_finishes_run_until_raised(max_minutes, expected):
    assert create_state(StoppingCriteria(5, max_minutes), exhausted_max_minutes=2).is_finished() == expected
