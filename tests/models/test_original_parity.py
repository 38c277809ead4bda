"""Compares the float32 training and evaluation paths with the outputs of the original TensorFlow 1 code."""

import json
import re

import h5py
import numpy as np
import pytest
import tensorflow as tf

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.datasets.discovery import find_rooms_in_directory
from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.sampling import split_into_blocks
from pointseg.evaluation.config import EvaluationConfig
from pointseg.evaluation.cross_validation import pool_folds
from pointseg.evaluation.evaluator import evaluate
from pointseg.inference.engines.base import InferenceRunner
from pointseg.inference.segmenter import Segmenter
from pointseg.models.storage.tf1_checkpoint import find_variable_name, load_tf1_checkpoint
from pointseg.training.config import TrainingConfig
from pointseg.training.train_step import Trainer
from pointseg.utils.formats.room import read_room
from pointseg.utils.geometry.normals import estimate_normals
from pointseg.utils.geometry.pcl_normals import estimate_normals_with_pcl
from pointseg.utils.reporting.logs import read_training_log


def test_logits_match_original(original):
    network, expected = load_tf1_checkpoint(original / "model.ckpt"), np.load(original / "forward.npz")
    assert np.abs(network(expected["blocks"]) - expected["logits"]).max() < 1e-3
    segmenter = Segmenter(original / "model.ckpt", precision="float32")
    runner = InferenceRunner(segmenter.spec, segmenter.engine)
    log_probabilities = np.stack([runner(block) for block in expected["blocks"][:2]])
    assert np.abs(log_probabilities - tf.nn.log_softmax(expected["logits"][:2])).max() < 1e-3


@pytest.fixture(scope="module")
def training_pass(original):
    network, expected = load_tf1_checkpoint(original / "model.ckpt"), dict(np.load(original / "train_step.npz"))
    network.dropout_rate = 0.0
    compiled = tf.function(Trainer(network, TrainingConfig()).compute_loss_and_gradients, autograph=False)
    loss, gradients, _ = compiled(expected["blocks"], expected["labels"].astype(np.int32), tf.constant(0.5))
    return network, loss, gradients, expected


def get_recorded_array(expected, prefix, weight):
    arrays = {name.removeprefix(prefix): array for name, array in expected.items() if name.startswith(prefix)}
    return arrays[find_variable_name(weight.path.split("/")[-2], weight.name, list(arrays))].reshape(weight.shape)


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def test_training_loss_matches_original(training_pass):
    _, loss, _, expected = training_pass
    assert abs(float(loss) - expected["loss"]) < 1e-5


def test_moving_statistics_match_original(training_pass):
    network, *_, expected = training_pass
    assert len(network.non_trainable_weights) == 18
    for weight in network.non_trainable_weights:
        assert compute_relative_error(weight, get_recorded_array(expected, "after/", weight)) < 1e-4, weight.path


def test_gradients_match_original(training_pass):
    network, _, gradients, expected = training_pass
    assert len(gradients) == sum(name.startswith("gradient/") for name in expected)
    for weight, gradient in zip(network.trainable_variables, gradients, strict=True):
        expected_gradient = get_recorded_array(expected, "gradient/", weight)
        if weight.name == "bias" and "conv8" not in weight.path:
            assert np.abs(gradient - expected_gradient).max() < 1e-4, weight.path
        else:
            assert compute_relative_error(gradient, expected_gradient) < 1e-2, weight.path


def test_block_counts_match_original(original, real_rooms):
    counts = {}
    for path in real_rooms.glob("*/*.npy"):
        xyz = PreparedCloud.from_cloud(read_room(path), keep_origin_within=1).xyz
        counts[path.stem] = {f"stride_{stride}": len(split_into_blocks(xyz, 1, stride)) for stride in (0.5, 1.0)}
    assert counts == json.loads((original / "block_counts.json").read_text())


def test_real_room_normals_match_pcl(real_rooms, pcl_python):
    xyz = read_room(min(real_rooms.glob("val/*.npy"))).xyz
    cosines = (estimate_normals(xyz) * estimate_normals_with_pcl(xyz, 10, pcl_python)).sum(axis=1)
    assert np.mean(cosines > np.cos(np.radians(1))) >= 0.98


def test_sampled_score_matches_original(original, real_rooms, tmp_path):
    options = EvaluationConfig("sampled", views=False, gpu=-1, precision="float32")
    result = evaluate(original / "model.ckpt", find_rooms_in_directory(real_rooms / "val"), tmp_path, options)
    assert abs(100 * result.mean("mean_iou") - 55.0) < 1


def test_original_hdf5_directory_is_read_exactly(original):
    store = BlockStore(original / "hdf5")
    order = np.random.default_rng(0).permutation(len(store))
    features, labels = store.read(order, 4096, 9)
    with h5py.File(original / "hdf5" / "ply_data_all_0.h5") as file:
        assert np.array_equal(features, file["data"][:][order])
        assert np.array_equal(labels, file["label"][:][order])


def test_original_dump_accuracy_matches_original(original, tmp_path):
    (tmp_path / "list.txt").write_text(f"{original}/dump/Area_6_hallway_3_pred.txt\n")
    assert f"{pool_folds([tmp_path / 'list.txt'], tmp_path).mean('overall_accuracy'):f}" == "0.905640"


def test_log_format_matches_original(original, trained):
    def read_first_epoch_template(path):
        return [re.sub(r"\d+\.|\d", "0", line).partition("file:")[0] for line in path.read_text().splitlines()[1:10]]

    assert read_first_epoch_template(trained / "log_train.txt") == read_first_epoch_template(
        original / "logs" / "area6_log_train.txt"
    )
    assert list(read_training_log(original / "logs" / "area6_log_train.txt")) == list(range(50))
