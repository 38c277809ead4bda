"""Training, fine-tuning and scoring on labelled clouds, end to end."""

import dataclasses

import numpy as np
import pytest
from support import make_airborne_tile, make_banded_room

import pointseg
from pointseg import Cloud, write
from pointseg.data_prep.datasets.reader import discover_clouds
from pointseg.evaluation.config import EvaluationConfig
from pointseg.evaluation.evaluator import evaluate
from pointseg.models.storage.model_file import load_model, read_spec
from pointseg.training.checkpoint import Checkpoint
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.launcher import train

HELD_OUT_EVALUATION = EvaluationConfig(views=False, held_out=True)


def test_custom_codes_survive_training_prediction_and_scoring(command, tmp_path):
    for seed, suffix in enumerate([".ply", ".laz", ".csv", ".pcd", ".las"]):
        room = make_banded_room(4000, seed=seed)
        codes = np.array([0, 2, 5, 6, 9, 17, 65, 64])[(room[:, 2] / 3 * 8).astype(int)]
        write(tmp_path / "scans" / f"scan{seed}{suffix}", Cloud(room[:, :3], room[:, 3:6], codes))
    (tmp_path / "scans" / "notes.txt").write_text("Labelled in March.\n")
    class_flags = "--ignore_codes=0,65", "--merge_codes=64:17", "--class_names=2:kerb,17:<top>", "--weight_rare_classes"
    size_flags = "--max_epoch=3", "--batch_size=4", "--num_point=128", "--model=ppcan"
    process = command("train.py", "--data_dir=scans", *class_flags, *size_flags, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    for text in ("(ignored)", "(merged into 17)", "position, colour, normals", "Held out: scan"):
        assert text in process.stdout

    log_dir = tmp_path / "log"
    model = pointseg.load(log_dir)
    assert model.classes == {2: "kerb", 5: "class 5", 6: "class 6", 9: "class 9", 17: "<top>"}
    assert set(model.predict(room[:, :3], room[:, 3:6]).labels) == {2, 5, 6, 9, 17}
    assert {path.name for path in log_dir.glob(".*")} <= {".lock"}

    result = evaluate(log_dir, discover_clouds(tmp_path / "scans"), tmp_path / "dump", HELD_OUT_EVALUATION)
    assert len(result.rooms) == 1
    assert result.rooms[0] not in read_spec(log_dir / "model.keras").training["rooms"]
    assert result.mean("points") == pytest.approx([500, 500, 500, 500, 1000], rel=0.2)


def test_single_file_is_scored_only_in_held_out_region(tiles, airborne_log_dir, tmp_path):
    result = evaluate(airborne_log_dir, discover_clouds(tiles), tmp_path, HELD_OUT_EVALUATION)
    assert result.classes == ("ground", "high vegetation", "building")
    assert result.confusions.sum() == pytest.approx(12_000 / 5, rel=0.01)
    assert result.mean("mean_iou") > 0.9
    is_scored = np.loadtxt(tmp_path / "town_gt.txt") >= 0
    x = make_airborne_tile().xyz[:, 0]
    assert x[is_scored].min() > x[~is_scored].max()
    result = evaluate(airborne_log_dir, discover_clouds(tiles), tmp_path, EvaluationConfig(views=False))
    assert "trained on 1 of the scored files" in result.format_table()


def test_scoring_model_output_logs_warning(airborne_log_dir, tmp_path, caplog):
    tile = make_airborne_tile()
    path = tmp_path / "out.ply"
    write(path, tile, *pointseg.load(airborne_log_dir).predict(tile))
    result = evaluate(airborne_log_dir, discover_clouds(path), tmp_path / "dump", EvaluationConfig(views=False))
    assert result.mean("overall_accuracy") == 1  # Evaluation and prediction agree on every point.
    assert "scalar_label is the" in caplog.text


def test_resumed_cloud_training_matches_uninterrupted_training(tiles, airborne_log_dir, tmp_path):
    config = TrainingConfig(num_point=256, batch_size=4, precision="float32")
    for max_epoch in (1, 4):
        train(tiles, tmp_path, None, config, StoppingCriteria(max_epoch))
    resumed = Checkpoint.load(tmp_path).variables
    for name, values in Checkpoint.load(airborne_log_dir).variables.items():
        assert np.array_equal(values, resumed[name]), name


def test_fine_tuning_keeps_parent_classes_and_initializes_new_ones(airborne_log_dir, tmp_path):
    tile = make_airborne_tile(seed=2)
    write(tmp_path / "new" / "tile.laz", dataclasses.replace(tile, labels=np.where(tile.labels == 5, 4, tile.labels)))
    config = TrainingConfig(batch_size=4, learning_rate=1e-5, init_from=str(airborne_log_dir), precision="float32")
    train(tmp_path / "new", tmp_path / "log", None, config, StoppingCriteria(1))
    initial = load_model(airborne_log_dir)
    tuned = load_model(tmp_path / "log")
    assert (tuned.spec.dataset.codes, tuned.spec.sampling) == ((2, 5, 6, 4), initial.spec.sampling)
    np.testing.assert_allclose(tuned.network.conv7.kernel, initial.network.conv7.kernel, atol=2e-3)
    np.testing.assert_allclose(tuned.network.head.kernel.numpy()[:, :3], initial.network.head.kernel, atol=2e-3)
