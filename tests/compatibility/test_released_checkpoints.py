"""Training runs of release 0.1.0 resume, and continue as that release continued them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pointseg.data_prep.labels.class_mapping import AmbiguousCode, ClassMappingConfig
from pointseg.data_prep.planning.plan import CloudOptions
from pointseg.models.storage.model_file import read_spec
from pointseg.training.checkpoint import Checkpoint
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.launcher import train
from pointseg.training.preparation import prepare_run
from pointseg.utils.reporting.logs import read_training_log

CLOUDS = Path("clouds")
BLOCK_OPTIONS = CloudOptions(block_size=20.0)
# The data directory, the configuration and the cloud options of each network's run.
RUNS = {
    "pointnet": (CLOUDS, TrainingConfig("pointnet", 256, 4, precision="float32"), BLOCK_OPTIONS),
    "ppcan": (Path("room_blocks"), TrainingConfig("ppcan", batch_size=4, precision="float32"), CloudOptions()),
    "pointnet2": (CLOUDS, TrainingConfig("pointnet2", 1024, 2, precision="float32"), BLOCK_OPTIONS),
    "pointsift": (CLOUDS, TrainingConfig("pointsift", 1024, 2, precision="float32"), BLOCK_OPTIONS),
    "keypoint": (
        CLOUDS,
        TrainingConfig("keypoint", 1024, 2, precision="float32", options={"num_keypoints": 32}),
        BLOCK_OPTIONS,
    ),
    "leannet": (
        CLOUDS,
        TrainingConfig("leannet", 512, 2, 0.012, optimizer="muon", decay_step=None, augment=False, precision="float32"),
        CloudOptions(classes=ClassMappingConfig(ambiguous_codes=(AmbiguousCode("north", 5, (5, 6)),))),
    ),
}


def read_expected(name):
    return json.loads(Path("expected", name).read_text())


@pytest.mark.parametrize("network", RUNS)
def test_run_identity_matches_release(network, tmp_path):
    data_dir, config, options = RUNS[network]
    with prepare_run(data_dir, tmp_path, None, config, options) as run:
        assert run.identity == read_expected(f"{network}_identity.json")


@pytest.mark.parametrize("network", ["ppcan", "leannet"])
def test_resumed_run_matches_release(network, tmp_path):
    data_dir, config, options = RUNS[network]
    expected = read_expected(f"{network}_resumed.json")
    log_dir = shutil.copytree(Path("runs", network), tmp_path / "log")
    initial = Checkpoint.load(log_dir)
    held_out = 6 if network == "ppcan" else None
    criteria = StoppingCriteria(None, max_steps=initial.progress.step + 2)
    train(data_dir, log_dir, held_out, config, criteria, gpu=-1, options=options)

    final = Checkpoint.load(log_dir)
    assert final.progress.to_json() | {"seconds": 0} == pytest.approx(expected["progress"] | {"seconds": 0}, rel=0.01)
    update_norms = {
        name: np.linalg.norm(np.float64(values) - initial.variables[name]) for name, values in final.variables.items()
    }
    assert update_norms == pytest.approx(expected["update_norms"], rel=0.02, abs=1e-5)
    assert read_spec(log_dir / "model.keras").training | {"minutes": 0} == expected["training"] | {"minutes": 0}

    log_path = log_dir / "log_train.txt"
    expected_log_path = Path("expected", f"{network}_log_train.txt")
    expected_epochs = read_training_log(expected_log_path)
    assert read_training_log(log_path) == {
        epoch: pytest.approx(values, abs=0.01) for epoch, values in expected_epochs.items()
    }
    assert find_last_flags(log_path).replace(str(log_dir), f"tmp/{network}") == find_last_flags(expected_log_path)


def find_last_flags(log_path):
    return [line for line in log_path.read_text().splitlines() if line.startswith("Namespace(")][-1]
