"""PointNet++, PointSIFT and the keypoint network."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from textbook import ReferenceNetwork

from benchmarks.accuracy.keypoint_distance import measure_keypoint_distance
from pointseg.data_prep.augmentation.transforms import apply_point_dropout
from pointseg.models.keypoint import compute_keypoint_loss
from pointseg.models.layers import StopGradient
from pointseg.models.options import KEYPOINT_HEADS
from pointseg.models.registry import ARCHITECTURES
from pointseg.training.config import TrainingConfig
from pointseg.training.train_step import Trainer
from pointseg.utils.geometry.hierarchy import build_hierarchy


def build_network(name, channel_count=5, class_count=4, **options):
    keras.utils.set_random_seed(0)
    network = ARCHITECTURES[name].build_network(channel_count, class_count, "float32", options)
    network.dropout_rate = 0.0
    return network


def build_batch(name, features):
    """Builds the inputs for (B, N, C) `features`, with fewer centres and larger radii than the network's own."""
    family = ARCHITECTURES[name].family
    levels = [(count, 3 * radius) for count, (_, radius) in zip((48, 24, 12, 6), family.levels, strict=False)]
    octant_radii = [3 * radius for radius in family.octant_radii]
    blocks = [{"features": block} | build_hierarchy(block[:, :3], levels, octant_radii) for block in features]
    return {key: np.stack([block[key] for block in blocks]) for key in blocks[0]}


def split_batch(inputs):
    return [dict(zip(inputs, values, strict=True)) for values in zip(*inputs.values(), strict=True)]


@pytest.mark.parametrize(
    ("name", "options", "expected_count"),
    [
        ("pointnet2", {}, 969_013),
        ("pointsift", {}, 13_528_085),
        ("keypoint", {"orientation_encoding": False, "num_keypoints": 0}, 969_013),  # Equal to PointNet++.
    ],
)
def test_parameter_count_matches_original(name, options, expected_count):
    network = build_network(name, 3, 21, **options)
    assert sum(np.prod(weight.shape) for weight in network.trainable_weights) == expected_count


@pytest.mark.parametrize(
    ("name", "head"), [("pointnet2", None), ("pointsift", None), *(("keypoint", head) for head in KEYPOINT_HEADS)]
)
def test_logits_and_gradients_match_reference(name, head, eager_execution):
    """The local heads' weights are compared too, so the segmentation loss must reach them."""
    generator = np.random.default_rng(0)
    network = build_network(name, **({"num_keypoints": 24, "keypoint_head": head} if head else {}))
    # With the initial values, these deep networks amplify float32 rounding into gradients that differ by a quarter.
    ranges = {"gamma": (0.04, 0.06), "beta": (0.06, 0.12), "bias": (-0.1, 0.1)}
    for weight in network.weights:
        if weight.name in ranges:
            weight.assign(generator.uniform(*ranges[weight.name], weight.shape))
    inputs = build_batch(name, generator.random((2, 200, 5), np.float32))
    upstream_gradient = generator.normal(size=(2, 200, 4))
    reference_arguments = []
    if head == "global":
        output_kernel = network.get_layer("keypoints_3").kernel
        output_kernel.assign(0 * output_kernel)  # Makes the keypoints equal in training and in inference.
        reference_arguments = [np.stack([network.predict_keypoints(block)[1] for block in split_batch(inputs)])]

    weights = [
        weight
        for weight in network.trainable_weights
        if weight.name in ("kernel", "gamma") and "keypoints" not in weight.path
    ]
    with tf.GradientTape(persistent=True) as tape:
        actual = network(inputs, training=True, bn_decay=0.0)
        expected = getattr(ReferenceNetwork(network, inputs), f"run_{name}")(*reference_arguments)
        losses = [tf.reduce_sum(logits * upstream_gradient) for logits in (actual, expected)]
    # With bn_decay=0 the moving statistics are this batch's, so inference must give the same logits.
    for logits in (actual, network(inputs)):
        assert np.abs(logits - expected).max() < 0.003 * np.std(expected, axis=1).mean()
    gradients = (tape.gradient(loss, [weight.value for weight in weights]) for loss in losses)
    for weight, gradient, expected_gradient in zip(weights, *gradients, strict=True):
        assert np.linalg.norm(gradient - expected_gradient) < 0.02 * np.linalg.norm(expected_gradient), weight.path


def test_keypoint_loss_sums_separation_and_closeness():
    keypoints = np.array([[0, 0, 0], [0.1, 0, 0], [5, 0, 0]], np.float32)
    neighbors = keypoints + np.array([[[0, 0, 0.1]], [[0, 0, 0.5]]], np.float32)
    separation = 2 * (0.2**2 - 0.1**2) / (2 * 3)
    closeness = (0 + 0.5**2 - 0.3**2) / 2
    loss = compute_keypoint_loss(keypoints, StopGradient(neighbors), 0.2, 0.3)
    assert float(loss) == pytest.approx(separation + closeness)


def prepare_keypoint_training(**options):
    """Returns a network, a batch and a step function for two planes, with the initial keypoints between them."""
    features = np.random.default_rng(0).uniform(-1, 1, (1, 600, 5)).astype(np.float32)
    features[..., 2] = np.sign(features[..., 2]) / 2
    inputs = build_batch("keypoint", features)
    labels = (features[..., 2] > 0).astype(np.int32)
    network = build_network("keypoint", num_keypoints=32, orientation_encoding=False, **options)
    trainer = Trainer(network, TrainingConfig())
    return network, inputs, lambda learning_rate: trainer.step(inputs, labels, learning_rate, 0.0)


def test_keypoint_losses_move_keypoints_to_surfaces(eager_execution):
    network, inputs, run_step = prepare_keypoint_training(separation_distance=0.1, closeness_distance=0.05)

    def measure_surface_distance():
        points, keypoints = network.predict_keypoints(split_batch(inputs)[0])
        return np.abs(np.abs(keypoints[:, 2]) - np.abs(points[:, 2]).mean()).mean()

    run_step(0.0)  # Initialises the moving statistics.
    initial_distance = measure_surface_distance()
    for _ in range(8):
        run_step(0.005)
    assert measure_surface_distance() < 0.6 * initial_distance


def test_segmentation_loss_does_not_train_global_head(eager_execution):
    network, _, run_step = prepare_keypoint_training(separation_distance=0.0, closeness_distance=2.0)  # Both are 0.
    initial_kernels = {name: network.get_layer(name).kernel.numpy() for name in ("keypoints_1", "fusion_1")}
    run_step(0.005)
    assert np.array_equal(network.get_layer("keypoints_1").kernel, initial_kernels["keypoints_1"])
    assert not np.array_equal(network.get_layer("fusion_1").kernel, initial_kernels["fusion_1"])


@pytest.mark.parametrize(("head", "is_on_surfaces"), [("offset", True), ("weighting", True), ("global", False)])
def test_local_heads_start_on_surfaces(head, is_on_surfaces, eager_execution):
    network, inputs, run_step = prepare_keypoint_training(keypoint_head=head)
    run_step(0.0)  # Initialises the moving statistics.
    points, keypoints = map(np.asarray, network.predict_keypoints(split_batch(inputs)[0]))
    assert len(np.unique(keypoints, axis=0)) == 32
    assert (measure_keypoint_distance(points, keypoints) < 1) == is_on_surfaces


def test_keypoint_distance_is_in_spacings_of_distinct_points():
    grid = np.indices((10, 10, 1)).reshape(3, -1).T * 2.0
    assert measure_keypoint_distance(np.tile(grid, (3, 1)), grid[:7] + np.array([0, 0, 5])) == 2.5


def test_point_dropout_keeps_labels_aligned():
    labels = np.tile(np.arange(400), (50, 1))
    features = labels[..., None] * [1.0, 2.0]
    apply_point_dropout(features, labels, np.random.default_rng(0))
    distinct_counts = [len(set(block)) for block in labels]
    assert np.array_equal(features[..., 1], 2 * labels)
    assert 50 <= min(distinct_counts) < 100
    assert max(distinct_counts) > 350
