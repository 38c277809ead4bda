"""Inference from an exported ONNX file, without TensorFlow."""

from pathlib import Path

from pointseg.inference.engines.base import Engine
from pointseg.models.spec import SPEC_NAME, ModelSpec, parse_spec
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import translate_read_errors

PRECISION_KEY = "precision"  # In the file's metadata.
_LOG_SEVERITY_FATAL = 4


def open_onnx(path: Path) -> tuple[ModelSpec, Engine]:
    """Loads the export `path`. No custom operators are registered, so the file cannot run its own code."""
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph, InvalidProtobuf

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # One sample per core stays in that core's cache.
    options.enable_mem_pattern = False  # It would cache an allocation plan for each point count.
    options.log_severity_level = _LOG_SEVERITY_FATAL
    with translate_read_errors(path, "ONNX model", Fail, InvalidArgument, InvalidGraph, InvalidProtobuf):
        session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
        metadata = session.get_modelmeta().custom_metadata_map
        if SPEC_NAME not in metadata:
            raise InputError(f"{path}: has no pointseg specification; create the file with pointseg export")
        spec = parse_spec(metadata[SPEC_NAME], path)
        precision = metadata[PRECISION_KEY]
    input_names = [node.name for node in session.get_inputs()]

    def infer_sample(inputs: dict[str, Array]) -> Array:
        outputs: Array = session.run(None, {name: inputs[name] for name in input_names})[0]
        return outputs

    return spec, Engine(infer_sample, precision)
