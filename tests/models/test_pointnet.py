"""PointNet's layers. test_original_parity.py compares its outputs with the original code's."""

import numpy as np
import pytest

from pointseg.models.pointnet import PointNet


@pytest.mark.parametrize(("channel_count", "expected_count"), [(9, 1_174_669), (12, 1_174_861)])
def test_parameter_count_matches_original(channel_count, expected_count):
    assert sum(np.prod(weight.shape) for weight in PointNet(channel_count, 13).trainable_weights) == expected_count


def test_first_layer_uses_original_glorot_limit():
    assert 0.095 < np.abs(PointNet(9, 13).conv1.kernel.numpy()).max() <= np.sqrt(6 / (9 + 576))
