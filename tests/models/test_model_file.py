"""Reading model files."""

import json
import zipfile

import keras
import numpy as np
import pytest

from pointseg.data_prep.features.groups import BASE_CHANNELS
from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.data_prep.sampling import SamplingConfig
from pointseg.models.spec import ModelSpec
from pointseg.models.storage.model_file import Model, load_model, save_model
from pointseg.utils.errors import InputError

FEATURES = np.random.default_rng(0).random((2, 100, len(BASE_CHANNELS)), np.float32)


@pytest.fixture(scope="module")
def model():
    model = Model.from_spec(ModelSpec("pointnet", S3DIS, BASE_CHANNELS, SamplingConfig()))
    model.network(FEATURES, training=True, bn_decay=0.0)  # Initialises the moving statistics.
    return model


@pytest.fixture(scope="module")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.keras"
    save_model(model, path)
    return path


def copy_with_changes(source, target, member_name, changes):
    """Copies an archive, updating the JSON object `member_name` with `changes`."""
    with zipfile.ZipFile(source) as source_archive, zipfile.ZipFile(target, "w") as target_archive:
        for name in source_archive.namelist():
            content = source_archive.read(name)
            target_archive.writestr(name, json.dumps(json.loads(content) | changes) if name == member_name else content)
    return target


def test_keras_loads_model_file(model, model_path):
    np.testing.assert_array_equal(keras.saving.load_model(model_path)(FEATURES), model.network(FEATURES))


def test_load_model_ignores_keras_config(model, model_path, tmp_path):
    changes = {"module": "no_such_module", "class_name": "Other", "registered_name": "Other"}
    loaded_model = load_model(copy_with_changes(model_path, tmp_path / "model.keras", "config.json", changes))
    assert loaded_model.spec == model.spec
    np.testing.assert_array_equal(loaded_model.network(FEATURES), model.network(FEATURES))


def test_invalid_model_files_are_rejected(model_path, tmp_path):
    copy_with_changes(model_path, tmp_path / "newer.keras", "pointseg.json", {"format_version": 99})
    copy_with_changes(model_path, tmp_path / "malformed.keras", "pointseg.json", {"training": None})
    copy_with_changes(model_path, tmp_path / "mismatched.keras", "pointseg.json", {"channels": BASE_CHANNELS[:6]})
    (tmp_path / "truncated.keras").write_bytes(model_path.read_bytes()[:9999])
    (tmp_path / "old.ckpt.index").write_bytes(b"not an index")
    causes = {
        "newer.keras": "version 99",
        "malformed.keras": "training must be a JSON object",
        "mismatched.keras": "not a readable",
        "truncated.keras": "not a readable",
        "old.ckpt": "not a readable",
        "missing": "no such",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            load_model(tmp_path / name)
