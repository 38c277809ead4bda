"""LeanNet's forward pass in Keras and NumPy."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from pointseg import InputError
from pointseg.data_prep.augmentation.transforms import build_rotation_matrix
from pointseg.inference.engines.selection import create_engine
from pointseg.inference.point_scores import TileLogits, add_probabilities
from pointseg.models.presets import PRESETS
from pointseg.models.registry import ARCHITECTURES
from pointseg.models.storage.model_file import Model, load_model, read_spec, save_model
from pointseg.training.config import TrainingConfig
from pointseg.training.train_step import CropTrainer, Trainer
from pointseg.utils.geometry.voxels import voxelize

pytestmark = pytest.mark.usefixtures("eager_execution")

CUSTOM_OPTIONS = {
    "widths": [8, 12, 16],
    "depths": [1, 0, 2],
    "decoder_widths": [8, 20],
    "neighbor_counts": [8, 12, 4],
    "length_channel_count": 7,
}
DEFAULT_SPEC = read_spec(PRESETS["aerial"].path)
CUSTOM_SPEC = dataclasses.replace(DEFAULT_SPEC, options=CUSTOM_OPTIONS)
CHANNEL_COUNT = len(DEFAULT_SPEC.channels)
CLASS_COUNT = DEFAULT_SPEC.dataset.num_classes


@pytest.fixture(scope="module")
def custom_model():
    keras.utils.set_random_seed(0)
    return Model.from_spec(CUSTOM_SPEC)


@pytest.fixture(scope="module")
def model_paths(custom_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("leannet") / "model.keras"
    save_model(custom_model, path)
    return {"default": PRESETS["aerial"].path, "custom": path}


def generate_features(point_count, side, seed=0):
    """Returns a crop's features, with positions in a cube of `side` voxels and three final columns of offsets."""
    features = np.random.default_rng(seed).random((point_count, CHANNEL_COUNT + 3), np.float32)
    features[:, :3] *= side
    return features


def test_options_determine_layers_and_pyramid(custom_model):
    inputs = CUSTOM_SPEC.build_inputs(generate_features(64, 5))
    neighbor_shapes = [values.shape for name, values in inputs.items() if name.startswith("neighbours")]
    assert neighbor_shapes == [(64, 8), (16, 12), (4, 4)]
    kernel_shapes = {layer.name: layer.kernel.shape for layer in custom_model.network.layers}
    assert {name for name in kernel_shapes if "edges" in name} == {"level0_1_edges", "level2_1_edges", "level2_2_edges"}
    assert kernel_shapes["above1"] == (16, 20)


def test_length_channel_count_limits_signed_logarithm(custom_model):
    features = generate_features(4, 1)
    lengths, attributes = custom_model.network._scale_features(features)
    np.testing.assert_allclose(lengths, np.log1p(4 * features[:, 3:10]) / 2, atol=1e-6)
    np.testing.assert_allclose(attributes, 4 * features[:, 10:CHANNEL_COUNT] - 2, atol=1e-6)


@pytest.mark.parametrize("sizes", ["default", "custom"])
def test_numpy_engine_matches_model_loaded_by_keras(model_paths, sizes):
    path = model_paths[sizes]
    spec = read_spec(path)
    engine = create_engine(path, spec, lambda: pytest.fail("the NumPy engine must not load the Keras model"))
    network = keras.saving.load_model(path)
    for point_count in (1, 1001):
        inputs = spec.build_inputs(generate_features(point_count, 12)[:, :CHANNEL_COUNT])
        expected = network.compute_voxel_logits(tf.nest.map_structure(tf.constant, inputs))
        np.testing.assert_allclose(engine.infer(inputs), expected, atol=1e-3)


def test_voxel_network_without_numpy_implementation_uses_tensorflow(model_paths, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "other", dataclasses.replace(ARCHITECTURES["leannet"], numpy_constructor=None))
    model = load_model(model_paths["custom"])
    spec = dataclasses.replace(model.spec, network="other")
    engine = create_engine(model_paths["default"], spec, lambda: Model(spec, model.network))
    inputs = spec.build_inputs(generate_features(64, 5))
    np.testing.assert_allclose(engine.infer(inputs), model.network.compute_voxel_logits(inputs), atol=1e-4)


def test_numpy_engine_rejects_weights_of_other_sizes(model_paths):
    with pytest.raises(InputError, match=r"dense_entry0/vars/kernel must have .* received \(\d+, 8\)"):
        create_engine(model_paths["custom"], DEFAULT_SPEC, pytest.fail)


def test_per_crop_gradients_match_batch_gradients(custom_model):
    crops = [CUSTOM_SPEC.build_inputs(generate_features(256, 9, seed)) for seed in range(2)]
    inputs = tf.nest.map_structure(lambda *values: tf.stack(values), *crops)
    labels = np.random.default_rng(0).integers(0, CLASS_COUNT, (2, 256))
    labels[0, 30:] = -1  # Makes the mean over points differ from the mean of the crops' means.
    config = TrainingConfig("leannet", optimizer="muon", precision="float32")
    per_crop_results, batch_results = (
        tf.nest.flatten(
            trainer_class(custom_model.network, config).compute_loss_and_gradients(inputs, tf.constant(labels), 0)
        )
        for trainer_class in (CropTrainer, Trainer)
    )
    for actual, expected in zip(per_crop_results, batch_results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_distant_points_do_not_change_logits():
    keras.utils.set_random_seed(0)
    network = Model.from_spec(DEFAULT_SPEC).network
    features = generate_features(1024, 30)
    features[768:, 2] += 2000
    logits = [network.forward(DEFAULT_SPEC.build_inputs(features[:count]))[:768] for count in (768, 1024)]
    np.testing.assert_allclose(*logits, atol=1e-4)


def test_point_probabilities_match_training_logits_at_offset(custom_model):
    generator = np.random.default_rng(0)
    xyz = generator.random((900, 3)) * 3
    to_grid = build_rotation_matrix(1) / 0.7
    voxels = voxelize(xyz, to_grid, np.zeros(3))
    voxel_count = len(voxels.kept)
    query_indices = voxels.members[voxels.starts[:-1]]
    positions = xyz[voxels.kept] @ to_grid
    offsets = xyz[query_indices] @ to_grid - positions
    features = np.hstack([positions, generator.random((voxel_count, CHANNEL_COUNT - 3)), offsets], dtype=np.float32)
    inputs = CUSTOM_SPEC.build_inputs(features)

    sums = np.zeros((len(xyz), CLASS_COUNT), np.float32)
    voxel_indices, weights = np.arange(voxel_count, dtype=np.int32), np.full(voxel_count, 0.5, np.float32)
    logits = custom_model.network.compute_voxel_logits(inputs).numpy()
    add_probabilities(TileLogits(xyz, to_grid, voxels, voxel_indices, weights, logits), sums)
    np.testing.assert_allclose(sums.sum(axis=1), 0.5, rtol=1e-5)
    np.testing.assert_allclose(
        sums[query_indices], 0.5 * tf.nn.softmax(custom_model.network.forward(inputs)), atol=1e-5
    )
