"""Exporting a model, and verifying the export against the original before it is moved to its path."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np

from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.synthetic.airborne import generate_airborne_scene
from pointseg.inference.engines.base import Engine
from pointseg.inference.segmenter import Segmenter
from pointseg.models.spec import SPEC_NAME, ModelSpec
from pointseg.models.storage.model_file import is_onnx, locate_model
from pointseg.utils.cloud import Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import require_unused_path
from pointseg.utils.system.files import open_atomic_path

# By precision: the maximum change of a point's probabilities, and the minimum fraction of points within it.
_TOLERANCES = {"float32": (0.01, 0.999), "int8": (0.2, 0.97)}
_SAVED_MODEL_ENTRIES = {"assets", "assets.extra", "variables", "saved_model.pb", "fingerprint.pb"}


def export(model_path: Path, output: Path, int8: bool = False, overwrite: bool = False) -> float:
    """Exports the model at `model_path`.

    Args:
        model_path: Anything that `locate_model` accepts.
        output: A `.onnx` file, or a path with no suffix for a SavedModel directory.
        int8: Quantise the large kernels. Only for ONNX.
        overwrite: Replace an earlier export at `output`.

    Returns:
        The fraction of a generated scene's points to which the export and the original give the same label.
    """
    original = Segmenter(locate_model(model_path), gpu=-1, precision="float32")
    if output.suffix and not is_onnx(output):
        raise InputError(f"{output}: --output must be a .onnx file, or a directory with no suffix for a SavedModel")
    if int8 and not is_onnx(output):
        raise InputError(f"{output}: --int8 requires --output to be a .onnx file")
    require_unused_path(output, [original.path], overwrite)
    if output.exists() and not (output.is_file() if is_onnx(output) else _contains_only_export(output)):
        raise InputError(f"{output}: is not an earlier export, so it is never replaced; choose another --output")
    model = original.model  # Initialises TensorFlow, which must precede the next import.
    from pointseg.inference.export.converters import write_onnx, write_saved_model

    with open_atomic_path(output) as temporary_path:
        if is_onnx(output):
            exported_engine = write_onnx(model, temporary_path, int8)
        else:
            exported_engine = write_saved_model(model, temporary_path)
        agreement = _verify_export(original, exported_engine, output)
        if output.is_dir():
            shutil.rmtree(output)
    return agreement


def _contains_only_export(directory: Path) -> bool:
    if not (directory / "assets.extra" / SPEC_NAME).exists():
        return False
    return {entry.name for entry in directory.iterdir()} <= _SAVED_MODEL_ENTRIES


def _verify_export(original: Segmenter, exported_engine: Engine, output: Path) -> float:
    """Returns the fraction of equal labels; raises `InputError` if the probabilities exceed `_TOLERANCES`."""
    scene = _generate_test_scene(original.spec)
    cloud = original.spec.prepare_cloud(PreparedCloud.from_scan(scene))
    expected, actual = (
        original.create_predictor(engine).predict_all_points(cloud, len(scene)).log_probabilities
        for engine in (original.engine, exported_engine)
    )
    tolerance, min_fraction = _TOLERANCES[exported_engine.precision]
    matching_fraction = np.mean(np.abs(np.exp(expected) - np.exp(actual)).max(axis=1) < tolerance)
    if matching_fraction < min_fraction:
        raise InputError(
            f"{output}: not written, because in {exported_engine.precision} it matches {original.path.name} on "
            f"{matching_fraction:.1%} of a test scene's points, below the required {min_fraction:.1%}"
        )
    return float(np.mean(expected.argmax(axis=1) == actual.argmax(axis=1)))


def _generate_test_scene(spec: ModelSpec) -> Cloud:
    """Returns a scene with every attribute, scaled to twice the block size of `spec`."""
    scene = generate_airborne_scene(plots=2, density=4)
    assert scene.intensity is not None
    rgb = (scene.intensity[:, None] * (0.15, 0.2, 0.1)).clip(0, 255).astype(np.uint8)
    scale = 2 * spec.sampling.block_size / np.ptp(scene.xyz[:, 0])
    return dataclasses.replace(scene, xyz=scene.xyz * scale, rgb=rgb)
