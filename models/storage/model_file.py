"""`model.keras`: a Keras archive with one more member, the specification."""

import contextlib
import dataclasses
import json
import zipfile
import zlib
from pathlib import Path

from pointseg.data_prep.features.groups import BASE_CHANNELS, get_s3dis_channels
from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.data_prep.sampling import SamplingConfig
from pointseg.models.families import SegmentationNetwork
from pointseg.models.presets import PRESETS
from pointseg.models.spec import SPEC_NAME, ModelSpec, parse_spec
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import open_atomic_path, translate_read_errors

MODEL_NAME = "model.keras"
_TF1_CHECKPOINT_NAME = "model.ckpt"
_TF1_NORMALS_K = 10  # PPCAN's neighbour count, which its checkpoints do not record.


@dataclasses.dataclass(frozen=True)
class Model:
    """A Keras network with its specification."""

    spec: ModelSpec
    network: SegmentationNetwork

    @classmethod
    def from_spec(cls, spec: ModelSpec, dtype_policy: str = "float32") -> Model:
        """Constructs the network of `spec` with initial weights."""
        network = spec.architecture.build_network(
            len(spec.channels), spec.dataset.num_classes, dtype_policy, spec.options
        )
        return cls(spec, network)

    def copy_weights_from(self, source: Model) -> int:
        """Copies the weights of `source`, which has the same architecture and options.

        In the output layer, only the classes with the same code and name in both models are copied.

        Returns:
            The number of those classes.
        """
        target_classes = list(self.spec.dataset.names.items())
        source_classes = list(source.spec.dataset.names.items())
        common_classes = [item for item in target_classes if item in source_classes]
        target_indices = [target_classes.index(item) for item in common_classes]
        source_indices = [source_classes.index(item) for item in common_classes]
        for layer in self.network.layers:
            for weight, source_weight in zip(layer.weights, source.network.get_layer(layer.name).weights, strict=True):
                if layer is self.network.head:
                    values = weight.numpy()
                    values[..., target_indices] = source_weight.numpy()[..., source_indices]
                else:
                    values = source_weight.numpy()
                weight.assign(values)
        return len(common_classes)


def save_model(model: Model, path: Path) -> None:
    """Writes `model` to the `.keras` file `path` atomically."""
    with open_atomic_path(path) as temporary_path:
        model.network.save(temporary_path)
        with zipfile.ZipFile(temporary_path, "a") as archive:
            archive.writestr(SPEC_NAME, json.dumps(model.spec.to_json(), indent=1))


def locate_model(path: Path) -> Path:
    """Returns the path of a Keras archive with a valid specification, or the prefix of a TensorFlow 1 checkpoint.

    Args:
        path: An archive, a checkpoint's prefix or any of its files, the directory of either, or a preset's name.
            A user's model at `path` takes precedence over the preset of that name.
    """
    if is_onnx(path) or (path / "saved_model.pb").exists():
        raise InputError(f"{path}: is an export, which cannot be used here; pass the model.keras that it was made from")
    preset = PRESETS.get(str(path).lower())
    if path.is_dir():
        path /= _TF1_CHECKPOINT_NAME if is_tf1_checkpoint(path / _TF1_CHECKPOINT_NAME) else MODEL_NAME
    if path.suffix in (".index", ".meta") or path.suffix.startswith(".data-"):
        path = path.with_suffix("")
    if is_tf1_checkpoint(path):
        return path
    if preset and not path.is_file():
        path = preset.path
    read_spec(path)
    return path


def load_model(path: Path, dtype_policy: str = "float32") -> Model:
    """Loads the model that `locate_model` finds at `path`.

    The network's class comes from `ARCHITECTURES`, never from the archive's Keras config, so the file runs no code.
    """
    path = locate_model(path)
    if is_tf1_checkpoint(path):
        return _load_tf1_model(path, dtype_policy)
    model = Model.from_spec(read_spec(path), dtype_policy)
    with translate_model_errors(path):
        model.network.load_weights(path)
    return model


def read_network_name(path: Path) -> str:
    """Does not load TensorFlow, so a TensorFlow 1 checkpoint is reported as pointnet even if it reads normals."""
    path = locate_model(path)
    return "pointnet" if is_tf1_checkpoint(path) else read_spec(path).network


def read_spec(path: Path) -> ModelSpec:
    """Reads the specification of the Keras archive `path`."""
    with translate_model_errors(path), zipfile.ZipFile(path) as archive:
        if SPEC_NAME not in archive.namelist():
            raise KeyError(SPEC_NAME)
        return parse_spec(archive.read(SPEC_NAME), path)


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def is_tf1_checkpoint(path: Path) -> bool:
    """Returns whether `path` is the prefix of a TensorFlow 1 checkpoint, as the original PointNet code writes."""
    return path.with_name(f"{path.name}.index").exists()


def translate_model_errors(path: Path) -> contextlib.AbstractContextManager[None]:
    """Converts the errors of reading the damaged archive `path` to `InputError`."""
    return translate_read_errors(path, "pointseg model", zipfile.BadZipFile, zlib.error)


def _load_tf1_model(prefix: Path, dtype_policy: str) -> Model:
    from pointseg.models.storage.tf1_checkpoint import load_tf1_checkpoint

    network = load_tf1_checkpoint(prefix, dtype_policy)
    has_normals = network.num_channels > len(BASE_CHANNELS)
    name, normals_k = ("ppcan", _TF1_NORMALS_K) if has_normals else ("pointnet", None)
    spec = ModelSpec(name, S3DIS, get_s3dis_channels(has_normals), SamplingConfig(), normals_k)
    if (network.num_channels, network.num_classes) != (len(spec.channels), S3DIS.num_classes):
        raise InputError(
            f"{prefix}: an S3DIS checkpoint must have 9 or 12 channels and 13 classes; "
            f"received {network.num_channels} channels and {network.num_classes} classes"
        )
    return Model(spec, network)
