"""The operations with custom gradients, and the isolation of TensorFlow in their package."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT

from pointseg.models.ops.blockwise import LazyActivation
from pointseg.models.ops.neighbors import max_pool_neighbors, select_group_extrema


def test_dropout_drops_rate_and_preserves_mean():
    ones = keras.ops.ones((64, 4096))
    first, second = (
        LazyActivation(ones, ones[:, 0], 0 * ones[:, 0], 0.3, keras.ops.cast(seed, "uint32")).evaluate().numpy()
        for seed in (1, 2**30)
    )
    assert np.mean(first == 0) == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.09, abs=0.005)


def test_neighbor_max_pooling_matches_gather_and_reduce():
    generator = np.random.default_rng(0)
    values = tf.constant(generator.normal(size=(50, 20)), tf.float32)
    upstream_gradient = tf.constant(generator.normal(size=(30, 20)), tf.float32)
    neighbor_indices = generator.integers(0, 50, (30, 6)).astype(np.int32)  # A repeated index's gradient counts once.
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(values)
        actual = max_pool_neighbors(values, neighbor_indices)
        expected = tf.reduce_max(tf.gather(values, neighbor_indices), axis=1)
        losses = [tf.reduce_sum(maxima * upstream_gradient) for maxima in (actual, expected)]
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_allclose(*(tf.convert_to_tensor(tape.gradient(loss, values)) for loss in losses), atol=1e-5)


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
def test_group_extrema_match_maximum_of_scaled_values(dtype):
    generator = np.random.default_rng(0)
    values = tf.cast(generator.integers(-3, 4, (5 * 7, 4)), dtype)  # Many groups have ties.
    scale = tf.constant([2.0, -0.5, 1.0, -4.0])
    upstream_gradient = tf.constant(generator.normal(size=(7, 4)), tf.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(values)
        actual = select_group_extrema(values, 5, scale) * scale
        expected = tf.reduce_max(tf.reshape(tf.cast(values, tf.float32) * scale, (5, 7, 4)), axis=0)
    np.testing.assert_array_equal(actual, expected)
    gradients = (tf.cast(tape.gradient(y, values, upstream_gradient), tf.float32) for y in (actual, expected))
    np.testing.assert_allclose(*gradients, rtol=1e-2)


@pytest.mark.parametrize(
    ("path_pattern", "forbidden_imports"),
    [("*.py", r"tensorflow|pointseg\.models\.ops"), ("layers/*.py", "tensorflow")],
)
def test_networks_and_layers_do_not_import_tensorflow(path_pattern, forbidden_imports):
    paths = list((ROOT / "models").glob(path_pattern))
    statement = re.compile(rf"^\s*(import|from) ({forbidden_imports})", re.MULTILINE)
    assert paths
    assert [path.name for path in paths if statement.search(path.read_text())] == []
