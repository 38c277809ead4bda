"""Rejection of bad flags by `train.py`, and by `train` where the flag parser is not involved."""

import pytest
from support import assert_cli_error

from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.launcher import train
from pointseg.utils.errors import InputError


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--optimizer=sgd", "adam|momentum"),
        ("--max_minutes=nan", "--max_minutes=nan"),
        ("--class_names=ground", "like 2:ground"),
        ("--data_dir=nowhere", "nowhere"),
        ("--merge_codes=2:5,5:2", "--merge_codes"),
    ],
)
def test_bad_flag_is_rejected_before_writing(command, tiles, tmp_path, flag, message):
    assert message in assert_cli_error(command("train.py", f"--data_dir={tiles}", flag, cwd=tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("test_area", "num_point", "message"), [(4, None, "its areas: 1, 10, 6"), (6, 4096, "have 128 points")]
)
def test_flag_unsupported_by_blocks_is_rejected_before_writing(blocks, tmp_path, test_area, num_point, message):
    with pytest.raises(InputError, match=message):
        train(blocks, tmp_path / "log", test_area, TrainingConfig(num_point=num_point), StoppingCriteria())
    assert not list(tmp_path.iterdir())


def test_batch_smaller_than_device_count_is_rejected(blocks, tmp_path):
    with pytest.raises(InputError, match="a batch of 2 cannot be divided among 3 devices"):
        train(blocks, tmp_path, 6, TrainingConfig(batch_size=2), StoppingCriteria(), devices=3)
