import pytest

from pointseg.training.config import TrainingConfig
from pointseg.training.schedules import compute_schedule


def test_staircase_matches_original_pointnet():
    values = [compute_schedule(TrainingConfig(), step, 1, 0) for step in (0, 299_999, 300_000, 600_000, 10**7)]
    assert values == [(0.001, 0.5), (0.001, 0.5), (0.0005, 0.75), (0.00025, 0.875), (1e-5, 0.99)]


def test_staircase_is_fitted_to_budget():
    config = TrainingConfig(decay_step=None)
    rates = [compute_schedule(config, 0, 1, fraction_done).learning_rate for fraction_done in (0.49, 0.5, 0.99)]
    assert rates == [0.001, 0.0005, 0.001 / 32]


@pytest.mark.parametrize(
    ("step", "fraction_done", "expected_rate"), [(0, 0, 0.0005), (19, 0.02, 0.01), (650, 0.65, 0.005), (999, 1, 1e-5)]
)
def test_linear_schedule_warms_up_then_decays(step, fraction_done, expected_rate):
    config = TrainingConfig("leannet", learning_rate=0.01, decay_step=None)
    assert compute_schedule(config, step, 4, fraction_done).learning_rate == pytest.approx(expected_rate)
