"""Exporting every network, and predicting with the exports."""

import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from support import make_airborne_tile, make_banded_room

import pointseg
from pointseg import InputError, write
from pointseg.data_prep.features.groups import Intensity, LocalPosition
from pointseg.data_prep.labels.class_schema import US3D
from pointseg.data_prep.sampling import SamplingConfig
from pointseg.inference.export import converters
from pointseg.inference.export.exporter import export
from pointseg.inference.segmenter import Segmenter
from pointseg.models.options import DEFAULT_KEYPOINT_HEAD
from pointseg.models.spec import ModelSpec
from pointseg.models.storage.model_file import Model, save_model
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.launcher import train


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "ppcan.onnx"
    export(trained, path)
    return path


def test_preset_onnx_predicts_without_tensorflow(tmp_path):
    export(pointseg.load("aerial").path, tmp_path / "aerial.onnx")
    write(tmp_path / "tile.laz", make_airborne_tile(seed=2))
    arguments = "-X importtime -m pointseg predict --model_path=aerial.onnx --input=tile.laz --output=out.laz --votes=2"
    process = subprocess.run(
        [sys.executable, *arguments.split()], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "| tensorflow" not in " ".join(process.stderr.split())
    assert "| onnxruntime" in " ".join(process.stderr.split())
    expected = pointseg.load("aerial", votes=2).predict(pointseg.read(tmp_path / "tile.laz")).labels
    assert np.mean(pointseg.read(tmp_path / "out.laz").labels() == expected) >= 0.999


@pytest.mark.parametrize("network", ["pointnet2", "pointsift", "keypoint"])
def test_hierarchical_network_exports_standard_operators(network, tmp_path):
    keras.utils.set_random_seed(0)
    channels = LocalPosition.channels + Intensity.channels
    options = {"keypoint_head": DEFAULT_KEYPOINT_HEAD} if network == "keypoint" else {}
    model = Model.from_spec(ModelSpec(network, US3D, channels, SamplingConfig(30, 1024, 30), options=options))
    for weight in model.network.weights:
        if weight.name == "moving_variance":  # With the initial value of 0, a deep network overflows.
            weight.assign(np.ones(weight.shape))
    save_model(model, tmp_path / "m.keras")
    assert export(tmp_path / "m.keras", tmp_path / "m.onnx") > 0.99
    assert {node.domain for node in onnx.load(tmp_path / "m.onnx").graph.node} == {""}
    with pytest.raises(InputError, match="1024"):
        Segmenter(tmp_path / "m.onnx", num_point=512)


def test_int8_export_is_smaller_and_preserves_labels(trained, exported, tmp_path):
    export(trained, tmp_path / "int8.onnx", int8=True)
    room = make_banded_room(seed=9)
    float_result, int8_result = (
        pointseg.load(path).predict(room[:, :3], room[:, 3:6]) for path in (exported, tmp_path / "int8.onnx")
    )
    assert np.mean(float_result.labels == int8_result.labels) > 0.99
    assert (tmp_path / "int8.onnx").stat().st_size < exported.stat().st_size / 2


def test_saved_model_accepts_any_point_count(trained, tmp_path):
    directory = tmp_path / "saved"
    original = Segmenter(trained, precision="float32")
    export(trained, directory)
    export(trained, directory, overwrite=True)
    features = np.random.default_rng(0).random((77, 12), np.float32)
    actual = tf.saved_model.load(str(directory)).signatures["serving_default"](features=features)["log_probabilities"]
    np.testing.assert_allclose(actual, original.engine.infer({"features": features}), atol=1e-4)
    assert json.loads((directory / "assets.extra" / "pointseg.json").read_text())["network"] == "ppcan"
    with pytest.raises(InputError, match="is an export"):
        pointseg.load(directory)


def test_leannet_saved_model_preserves_labels(tmp_path):
    assert export(Path("aerial"), tmp_path / "saved") > 0.999


def test_mismatching_export_is_not_written(trained, tmp_path, monkeypatch):
    build_function = converters.build_inference_function
    monkeypatch.setattr(
        converters, "build_inference_function", lambda model: lambda block: 0.5 * build_function(model)(block)
    )
    with pytest.raises(InputError, match="not written"):
        export(trained, tmp_path / "wrong.onnx")
    assert not list(tmp_path.iterdir())


def test_invalid_output_is_rejected(trained, exported, tmp_path):
    (tmp_path / "user_directory").mkdir()
    for output, options, cause in [
        (exported, {}, "exists already"),
        (tmp_path / "user_directory", {"overwrite": True}, "not an earlier export"),
        (tmp_path / "model.tflite", {}, "must be a .onnx file"),
        (tmp_path / "saved", {"int8": True}, "--int8 requires"),
    ]:
        with pytest.raises(InputError, match=cause):
            export(trained, output, **options)


def test_training_from_export_is_rejected(exported, tiles, tmp_path):
    with pytest.raises(InputError, match="is an export"):
        train(tiles, tmp_path / "log", None, TrainingConfig(init_from=str(exported)), StoppingCriteria(1))


def test_invalid_onnx_file_is_rejected(exported, tmp_path):
    (tmp_path / "truncated.onnx").write_bytes(exported.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"truncated\.onnx: not a readable ONNX model"):
        pointseg.load(tmp_path / "truncated.onnx")
    foreign = onnx.load(exported)
    del foreign.metadata_props[:]
    onnx.save(foreign, tmp_path / "foreign.onnx")
    with pytest.raises(InputError, match="no pointseg specification"):
        pointseg.load(tmp_path / "foreign.onnx")
