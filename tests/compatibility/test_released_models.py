"""Model files and ONNX exports of release 0.1.0 give the predictions that it gave."""

import numpy as np
import pytest

import pointseg


def assert_released_predictions(model_path, network):
    model = pointseg.load(model_path, gpu=-1, precision="float32")
    if network == "ppcan":
        room = np.load("rooms/Area_6_office_1.npy")
        labels, confidence = model.predict(room[:, :3], room[:, 3:6])
    else:
        labels, confidence = model.predict(pointseg.read("scans/tile.laz"))
    with np.load(f"expected/{network}.npz") as expected:
        # Rounding differs between processors, and can break a tie between classes or neighbours.
        assert np.mean(labels == expected["labels"]) > 0.99
        assert np.mean(np.abs(confidence - expected["confidence"]) < 0.005) > 0.99


@pytest.mark.parametrize("network", ["pointnet", "ppcan", "pointnet2", "pointsift", "keypoint", "leannet"])
def test_model_file_predictions_match_release(network):
    assert_released_predictions(f"models/{network}.keras", network)


@pytest.mark.parametrize("network", ["pointnet", "leannet"])
def test_onnx_export_predictions_match_release(network):
    assert_released_predictions(f"exports/{network}.onnx", network)
