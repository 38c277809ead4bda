"""LeanNet's fused kernels against the same steps in plain NumPy."""

import numpy as np
import pytest

from pointseg.models.leannet_numpy import FusedLeanNet, NumpyLeanNet
from pointseg.models.options import LeanNetOptions
from pointseg.utils.geometry.pyramid import build_pyramid


@pytest.mark.parametrize("point_count", [1, 53, 9001])
@pytest.mark.parametrize(("length_count", "attribute_count", "class_count"), [(0, 0, 1), (10, 11, 10), (17, 33, 4)])
def test_fused_network_matches_plain_network(point_count, length_count, attribute_count, class_count):
    generator = np.random.default_rng(0)
    options = LeanNetOptions((32, 48, 16), (1, 0, 2), (32, 64), (12, 4, 16), length_count)
    channel_count = 3 + length_count + attribute_count

    def draw_weight(_layer, _name, shape):
        return (generator.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)

    fused = NumpyLeanNet.from_weights(channel_count, class_count, options, draw_weight)
    assert isinstance(fused, FusedLeanNet)
    features = generator.random((point_count, channel_count + 3), np.float32)
    features[:, 3 : 3 + length_count] = generator.standard_cauchy((point_count, length_count))
    inputs = {"features": features, **build_pyramid(20 * features[:, :3], options.neighbor_counts)}
    expected = NumpyLeanNet(channel_count, options, fused._weights)(inputs)
    np.testing.assert_allclose(fused(inputs), expected, atol=5e-5)
