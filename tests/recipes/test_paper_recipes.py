"""The papers' commands end to end, on generated data in the layouts in which their data sets are distributed."""

import itertools
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from support import ROOT, assert_cli_error, make_airborne_tile, make_banded_room

from pointseg import Cloud
from pointseg.data_prep.synthetic.s3dis_writer import write_s3dis_room
from pointseg.evaluation.config import EvaluationConfig
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.utils.reporting.results import EvaluationResult, format_percent
from recipes.papers import us3d_stand_in
from recipes.papers.experiments import Experiment

SMALL_FLAGS = ("--precision=float32", "--workers=1")


def run_recipe(name, *flags):
    command = [sys.executable, "-m", f"recipes.papers.{name}", *flags]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


def format_miou(dump_dir):
    return format_percent(EvaluationResult.load(dump_dir).mean("mean_iou"))


@pytest.fixture(scope="module")
def us3d_experiment(tmp_path_factory):
    """The flags, work directory and output of one step of the keypoint paper's command."""
    directory = tmp_path_factory.mktemp("us3d")
    for name in ("Train-Track4", "Train-Track4-Truth"):
        (directory / name).mkdir()
    for seed in range(5):
        tile = make_airborne_tile(1500, 60, seed)
        table = np.column_stack([tile.xyz, tile.intensity, np.ones(1500)])
        np.savetxt(directory / "Train-Track4" / f"JAX_00{seed}_PC3.txt", table, "%.3f,%.3f,%.3f,%d,%d")
        np.savetxt(directory / "Train-Track4-Truth" / f"JAX_00{seed}_CLS.txt", tile.labels, "%d")
    work_dir = directory / "runs"
    flags = "--dataset=us3d", f"--data_dir={directory}", f"--work_dir={work_dir}", "--num_point=256", *SMALL_FLAGS
    flags += "--runs=pointnet2_seed0", "--max_steps=1"
    process = run_recipe("keypoint", *flags)
    assert process.returncode == 0, process.stderr
    return flags, work_dir, process.stdout


def test_keypoint_command_estimates_time_and_tabulates_held_out_tile(us3d_experiment):
    _, work_dir, output = us3d_experiment
    dump_dir = work_dir / "pointnet2_seed0" / "all_points"
    assert output.index("Estimated time to finish 1 run: 0:0") < output.index("EPOCH 000")
    assert EvaluationResult.load(dump_dir).confusions.sum() == 1500
    assert f"PointNet++ | {format_miou(dump_dir)} |" in output
    assert "Keypoint network (published) | 93.3" in output
    assert "stand-in" not in str(nbformat.read(work_dir / "keypoint.ipynb", as_version=4).cells)


def test_finished_experiment_has_no_remaining_time(us3d_experiment):
    flags, _, _ = us3d_experiment
    assert run_recipe("keypoint", *flags, "--estimate_only").stdout.endswith(": 0:00:00\n")


def test_keypoint_command_scores_vaihingen_test_file(tmp_path):
    for seed, name in enumerate(("Vaihingen3D_Traininig.pts", "Vaihingen3D_EVAL_WITH_REF.pts")):
        tile = make_airborne_tile(500 - 200 * seed, 30, seed)
        table = np.column_stack([tile.xyz, tile.intensity, np.ones((len(tile), 2)), tile.labels])
        np.savetxt(tmp_path / name, table, "%.3f %.3f %.3f %d %d %d %d")
    flags = "--dataset=isprs", f"--data_dir={tmp_path}", f"--work_dir={tmp_path / 'runs'}", "--num_point=256"
    process = run_recipe("keypoint", *flags, "--runs=pointnet2_seed0", "--max_steps=1", *SMALL_FLAGS)
    assert process.returncode == 0, process.stderr
    dump_dir = tmp_path / "runs" / "pointnet2_seed0" / "all_points"
    assert EvaluationResult.load(dump_dir).confusions.sum() == 300
    assert f"PointNet++ | {format_miou(dump_dir)} |" in process.stdout.partition("Table 3: Vaihingen")[2]


def test_unknown_run_is_rejected_before_any_output(tmp_path):
    process = run_recipe("keypoint", "--dataset=us3d", "--data_dir=tiles", f"--work_dir={tmp_path}", "--runs=sift")
    assert "received sift" in assert_cli_error(process)
    assert not list(tmp_path.iterdir())


def test_ppcan_command_pools_six_folds(tmp_path):
    for area in range(1, 7):
        table = make_banded_room(300, (0.9, 0.9, 3.0), area)
        labels = table[:, 6].astype(int)
        cloud = Cloud(table[:, :3], table[:, 3:6].astype(np.uint8), labels=labels)
        write_s3dis_room(tmp_path / "raw" / f"Area_{area}" / "office_1", cloud, labels)
    flags = f"--data_dir={tmp_path / 'raw'}", f"--work_dir={tmp_path}", "--num_point=64", "--max_epoch=1", *SMALL_FLAGS
    process = run_recipe("ppcan", *flags)
    assert process.returncode == 0, process.stderr
    for model, title in (("pointnet", "PointNet"), ("ppcan", "PPCAN")):
        pooled = EvaluationResult.load(tmp_path / f"{model}_pooled" / "all_points")
        assert (pooled.confusions.sum(), len(pooled.rooms)) == (6 * 300, 6)
        assert not any(fold["scored_rooms_seen_in_training"] for fold in pooled.models)
        assert f"{title} | all_points | 6 | {format_percent(pooled.mean('overall_accuracy'))}" in process.stdout
        assert f"| {format_miou(tmp_path / f'{model}_area6' / 'sampled')}\n" in process.stdout


def test_experiment_is_scored_again_only_after_more_training(blocks, rooms, trained, tmp_path, capsys):
    log_dir = shutil.copytree(trained, tmp_path / "log")
    config = TrainingConfig("ppcan", batch_size=4, precision="float32")
    test_paths = {"room": rooms / "Area_6_office_2.npy"}
    experiment = Experiment(blocks, log_dir, 6, config, {"dump": EvaluationConfig(views=False)}, test_paths, 1)
    for max_steps, expected_counts in ((50, (0, 1)), (50, (0, 0)), (51, (1, 1))):
        experiment.train_and_score(StoppingCriteria(None, max_steps=max_steps), gpu=-1)
        output = capsys.readouterr().out
        assert (output.count("EPOCH"), output.count("Model restored")) == expected_counts


def test_stand_in_tiles_do_not_overlap():
    splits = us3d_stand_in.TRAINING_TILES, us3d_stand_in.VALIDATION_TILES, us3d_stand_in.TEST_TILES
    for first, second in itertools.combinations([tile for split in splits for tile in split.values()], 2):
        if first.source == second.source:
            lower, upper = np.transpose([first[1:], second[1:]], (2, 0, 1))
            assert (lower.max(axis=0) >= upper.min(axis=0)).any(), (first, second)


@pytest.mark.parametrize(("density", "expected_count"), [(2, 2000), (10, 4000)])
def test_stand_in_tile_is_thinned_only_above_density_limit(density, expected_count):
    xy = np.indices((100, 20 * density)).reshape(2, -1).T / (1, density)
    indices = us3d_stand_in.select_points(xy + 5000, us3d_stand_in.Tile("", (50, 100)), np.random.default_rng(0))
    assert len(set(indices)) == expected_count
    assert xy[indices, 0].min() == 50
