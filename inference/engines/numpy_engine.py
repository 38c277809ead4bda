"""Inference from a Keras archive with the architecture's NumPy implementation, without TensorFlow."""

import functools
import io
import pkgutil
import zipfile
from pathlib import Path

import h5py
import numpy as np

from pointseg.inference.engines.base import Engine
from pointseg.models.families import NumpyNetwork
from pointseg.models.spec import ModelSpec
from pointseg.models.storage.model_file import translate_model_errors
from pointseg.utils.cloud import Array

_KERAS_WEIGHTS_NAME = "model.weights.h5"


def create_numpy_engine(path: Path, spec: ModelSpec) -> Engine:
    """Loads the weights of the archive `path` into the class that `spec.architecture.numpy_constructor` names."""
    if not spec.architecture.numpy_constructor:
        raise ValueError(f"network {spec.network!r} has no NumPy implementation")
    network_class: type[NumpyNetwork] = pkgutil.resolve_name(spec.architecture.numpy_constructor)
    with (
        translate_model_errors(path),
        zipfile.ZipFile(path) as archive,
        h5py.File(io.BytesIO(archive.read(_KERAS_WEIGHTS_NAME))) as file,
    ):
        network = network_class.from_weights(
            len(spec.channels), spec.dataset.num_classes, spec.network_options, functools.partial(_read_weight, file)
        )
    return Engine(network, "float32", is_multithreaded=getattr(network, "is_multithreaded", False))


def _read_weight(file: h5py.File, layer_attribute: str, weight_name: str, shape: tuple[int, ...]) -> Array:
    key = f"{layer_attribute}/vars/{weight_name}"
    dataset = file[key]
    if not isinstance(dataset, h5py.Dataset) or dataset.external or dataset.is_virtual:
        raise ValueError(f"{key} must be an array stored inside the archive")
    if dataset.shape != shape:
        raise ValueError(f"{key} must have the specification's shape {shape}; received {dataset.shape}")
    return np.asarray(dataset, np.float32)
