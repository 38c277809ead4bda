"""Selecting the engine for a Keras archive or a TensorFlow 1 checkpoint."""

from collections.abc import Callable
from pathlib import Path

from pointseg.inference.engines.base import Engine
from pointseg.models.spec import ModelSpec
from pointseg.models.storage.model_file import Model


def create_engine(path: Path, spec: ModelSpec, get_model: Callable[[], Model]) -> Engine:
    """Returns the NumPy engine if the architecture has a NumPy implementation, and otherwise the TensorFlow engine.

    Args:
        path: The result of `locate_model`.
        spec: The model's specification.
        get_model: Initialises TensorFlow and loads the model. The NumPy engine does not call it.
    """
    if spec.architecture.numpy_constructor:
        from pointseg.inference.engines.numpy_engine import create_numpy_engine

        return create_numpy_engine(path, spec)
    model = get_model()  # TensorFlow must be initialised before the next import.
    from pointseg.inference.engines.tensorflow_engine import create_inference_engine

    return create_inference_engine(model)
