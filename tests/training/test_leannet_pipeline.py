"""Training a small LeanNet, and predicting and evaluating with it."""

import dataclasses

import numpy as np
import pytest
from support import assert_cli_error, make_airborne_tile

import pointseg
from pointseg import Cloud, InputError, write
from pointseg.data_prep.datasets.reader import discover_clouds
from pointseg.data_prep.planning.plan import CloudOptions
from pointseg.evaluation.config import EvaluationConfig
from pointseg.evaluation.evaluator import evaluate
from pointseg.inference.segmenter import Segmenter
from pointseg.training.checkpoint import Checkpoint
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.launcher import train

# Tracing and compiling the training step take most of a short run, in proportion to the number of layers.
SMALL_OPTIONS = {"widths": [32, 48], "depths": [1, 1], "decoder_widths": [32], "neighbor_counts": [16, 8]}
CONFIG = TrainingConfig(
    "leannet",
    num_point=2048,
    batch_size=2,
    learning_rate=0.01,
    optimizer="muon",
    decay_step=None,
    augment=True,
    precision="float32",
    options=SMALL_OPTIONS,
)


@pytest.fixture(scope="module")
def log_dir(tiles, tmp_path_factory):
    directory = tmp_path_factory.mktemp("leannet")
    train(tiles, directory, None, CONFIG, StoppingCriteria(None, max_steps=80))
    return directory


@pytest.fixture(scope="module")
def segmenter(log_dir):
    return Segmenter(log_dir, num_point=8192, votes=1)


@pytest.mark.parametrize("protocol", ["all_points", "sampled"])
def test_trained_model_scores_high_iou(tiles, log_dir, tmp_path, protocol):
    config = EvaluationConfig(protocol, num_point=8192, views=False, held_out=True, votes=2)
    assert evaluate(log_dir, discover_clouds(tiles), tmp_path, config).mean("mean_iou") > 0.9


def test_tiled_prediction_matches_single_tile(log_dir, segmenter):
    cloud = make_airborne_tile(40_000, 110, seed=5)
    tiled_labels = segmenter.predict(cloud).labels
    untiled_labels = Segmenter(log_dir, num_point=65536, votes=1).predict(cloud).labels
    assert np.mean(tiled_labels == untiled_labels) > 0.995
    assert np.mean(tiled_labels == cloud.labels) > 0.95


def test_prediction_is_translation_invariant(segmenter):
    cloud = make_airborne_tile(seed=3)
    translated = dataclasses.replace(cloud, xyz=cloud.xyz - cloud.xyz[0])
    assert np.array_equal(segmenter.predict(translated).labels, segmenter.predict(cloud).labels)


def test_outliers_and_nan_do_not_affect_other_points(segmenter):
    cloud = make_airborne_tile(seed=3)
    xyz = cloud.xyz.copy()
    xyz[:5] += [(np.nan, 0, 0), (5000, 0, 0), (0, 0, -80), (0, 0, 400), (1e30, 1e300, 0)]
    expected = segmenter.predict(cloud)
    actual = segmenter.predict(dataclasses.replace(cloud, xyz=xyz))
    assert actual.labels[0] == -1
    assert np.isin(actual.labels[1:5], (2, 5, 6)).all()
    assert np.isfinite(actual.confidence[1:]).all()
    assert np.mean(actual.labels == expected.labels) > 0.99
    assert np.mean(np.abs(actual.confidence - expected.confidence)[5:]) < 0.02


@pytest.mark.parametrize("point_count", [0, 1, 2, 17])
def test_tiny_cloud_is_labeled(segmenter, point_count):
    labels = segmenter.predict(make_airborne_tile().xyz[:point_count]).labels
    assert np.isin(labels, (2, 5, 6)).sum() == point_count


def test_fine_tuning_inherits_weights_options_and_crop_size(tiles, log_dir, tmp_path):
    config = dataclasses.replace(CONFIG, num_point=None, learning_rate=1e-5, init_from=str(log_dir), options={})
    train(tiles, tmp_path, None, config, StoppingCriteria(None, max_steps=1))
    initial, fine_tuned = map(Checkpoint.load, (log_dir, tmp_path))
    assert fine_tuned.identity["num_point"] == CONFIG.num_point
    assert fine_tuned.identity["options"] == SMALL_OPTIONS
    for name in ("entry0/kernel", "logits/kernel"):
        np.testing.assert_allclose(fine_tuned.variables[name], initial.variables[name], atol=1e-3)


def test_fine_tuning_learns_new_class_and_retains_absent_class(log_dir, tmp_path):
    tile = make_airborne_tile(seed=4)
    code_mapping = {2: 2, 5: 64, 6: 5}  # Trees get a new code, and roofs that of vegetation.
    write(tmp_path / "tile.laz", tile, np.vectorize(code_mapping.get)(tile.labels))
    config = dataclasses.replace(CONFIG, init_from=str(log_dir), has_default_learning_rate=True, augment=False)
    train(tmp_path / "tile.laz", tmp_path / "log", None, config, StoppingCriteria(None, max_steps=60))
    cloud = make_airborne_tile(seed=5)
    labels = Segmenter(tmp_path / "log", num_point=8192, votes=1).predict(cloud).labels
    for code, expected in ((2, 2), (5, 64), (6, 6)):
        assert np.mean(labels[cloud.labels == code] == expected) > 0.9, code


def test_held_out_evaluation_recognizes_renamed_training_file(tiles, log_dir, tmp_path):
    tile = make_airborne_tile()
    reordered = tile.select(np.random.default_rng(0).permutation(len(tile)))
    for name in ("copy.las", "renamed.laz"):
        write(tmp_path / "data" / name, reordered)
    write(tmp_path / "data" / "test" / "raw.ply", Cloud(make_airborne_tile(seed=8).xyz))
    config = EvaluationConfig(num_point=8192, views=False, held_out=True, votes=1)
    result = evaluate(log_dir, discover_clouds(tmp_path / "data"), tmp_path / "dump", config)
    assert result.confusions.sum() == pytest.approx(len(tile) / 5, rel=0.01)


def test_resumed_training_matches_uninterrupted_training(tiles, tmp_path):
    config = dataclasses.replace(CONFIG, decay_step=1000)  # Makes the learning rate independent of max_steps.
    for name, step_count in (("uninterrupted", 5), ("resumed", 2), ("resumed", 5)):
        train(tiles, tmp_path / name, None, config, StoppingCriteria(None, max_steps=step_count))
    resumed_variables = Checkpoint.load(tmp_path / "resumed").variables
    for name, expected in Checkpoint.load(tmp_path / "uninterrupted").variables.items():
        assert np.array_equal(resumed_variables[name], expected), name


def test_leannet_is_default_network_for_clouds(command, tmp_path):
    write(tmp_path / "scans" / "small.ply", make_airborne_tile(500, 20))
    process = command("train.py", "--data_dir=scans", "--max_steps=2", "--batch_size=1", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    spec = pointseg.load(tmp_path / "log").spec
    assert (spec.network, spec.options) == ("leannet", {})


@pytest.mark.parametrize(
    ("network", "options", "cause"),
    [("leannet", {"block_size": 5}, "give --voxel_size"), ("pointnet", {"voxel_size": 1}, "--model=leannet")],
)
def test_size_option_of_other_layout_is_rejected(tiles, tmp_path, network, options, cause):
    with pytest.raises(InputError, match=cause):
        train(tiles, tmp_path, None, TrainingConfig(network), StoppingCriteria(1), options=CloudOptions(**options))


def test_hdf5_blocks_are_rejected(blocks, tmp_path):
    with pytest.raises(InputError, match="the clouds"):
        train(blocks, tmp_path, None, CONFIG, StoppingCriteria(1))


def test_malformed_ambiguous_codes_flag_is_rejected(command, tiles, tmp_path):
    process = command("train.py", f"--data_dir={tiles}", "--ambiguous_codes=5", cwd=tmp_path)
    assert "1:1+5" in assert_cli_error(process)
