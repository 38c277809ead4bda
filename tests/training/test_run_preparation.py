"""Validation of a run's log directory and initial model. None of these tests trains."""

import dataclasses
from pathlib import Path

import pytest
from support import read_directory_contents

from pointseg.data_prep.labels.class_mapping import ClassMappingConfig
from pointseg.data_prep.planning.plan import CloudOptions
from pointseg.training.checkpoint import Checkpoint, TrainingProgress
from pointseg.training.config import TrainingConfig
from pointseg.training.preparation import InitialModel, prepare_run
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import lock_directory

CONFIG = TrainingConfig("ppcan", batch_size=4)


def get_run(data_dir, log_dir, config=CONFIG, held_out=None, initial_model=None, **options):
    with prepare_run(data_dir, log_dir, held_out, config, CloudOptions(**options), initial_model) as run:
        return run


def save_checkpoint(data_dir, log_dir):
    Checkpoint(get_run(data_dir, log_dir).identity, TrainingProgress(step=7), {}).save(log_dir)


def create_initial_model(data_dir, log_dir, config):
    return InitialModel(Path("initial.keras"), get_run(data_dir, log_dir, config).spec)


def test_log_directory_of_other_run_is_rejected_unchanged(blocks, tmp_path):
    save_checkpoint(blocks, tmp_path)
    contents = read_directory_contents(tmp_path)
    assert get_run(blocks, tmp_path).checkpoint.progress.step == 7
    with pytest.raises(InputError, match=r"--learning_rate=0\.001, not 0\.01"):
        get_run(blocks, tmp_path, dataclasses.replace(CONFIG, learning_rate=0.01))
    with pytest.raises(InputError, match="other test rooms"):
        get_run(blocks, tmp_path, held_out=1)
    with lock_directory(tmp_path), pytest.raises(InputError, match="another"):
        get_run(blocks, tmp_path)
    assert read_directory_contents(tmp_path) == contents


def test_changed_classes_are_rejected(tiles, tmp_path):
    save_checkpoint(tiles, tmp_path)
    contents = read_directory_contents(tmp_path)
    with pytest.raises(InputError, match="other data"):
        get_run(tiles, tmp_path, classes=ClassMappingConfig(ignore_codes=(5,)))
    assert read_directory_contents(tmp_path) == contents


@pytest.mark.parametrize("file_name", ["model.ckpt.index", "model.keras"])
def test_model_without_checkpoint_is_rejected(blocks, tmp_path, file_name):
    (tmp_path / file_name).touch()
    with pytest.raises(InputError, match="choose another --log_dir"):
        get_run(blocks, tmp_path)


def test_truncated_checkpoint_is_rejected(blocks, tmp_path):
    save_checkpoint(blocks, tmp_path)
    path = tmp_path / "checkpoint.npz"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r"checkpoint\.npz: not a readable checkpoint"):
        get_run(blocks, tmp_path)


def test_initial_model_must_match_network_and_channels(blocks, tiles, tmp_path):
    initial_model = create_initial_model(tiles, tmp_path, TrainingConfig("pointnet"))
    with pytest.raises(InputError, match="is a pointnet, so it cannot initialise --model=ppcan"):
        get_run(tiles, tmp_path, initial_model=initial_model)
    with pytest.raises(InputError, match="reads the channels local_x"):
        get_run(blocks, tmp_path, TrainingConfig(), initial_model=initial_model)


@pytest.mark.parametrize(
    ("network", "options", "other_options"),
    [
        ("keypoint", {"num_keypoints": 8}, {"num_keypoints": 256}),
        ("leannet", {"depths": [1, 1, 1, 1, 1]}, {"depths": [1, 2, 2, 2, 1]}),
    ],
)
def test_network_options_are_inherited_from_initial_model(tiles, tmp_path, network, options, other_options):
    initial_model = create_initial_model(tiles, tmp_path, TrainingConfig(network, options=options))
    run = get_run(tiles, tmp_path, TrainingConfig(), initial_model=initial_model)
    assert run.spec.network == network
    assert options.items() <= run.spec.options.items()
    assert run.identity["options"] == run.spec.options
    with pytest.raises(InputError, match="fine-tuning cannot change"):
        get_run(tiles, tmp_path, TrainingConfig(options=other_options), initial_model=initial_model)
