"""`Segmenter`, the interface to a trained model for both the commands and Python."""

import dataclasses
import functools
import os
import threading
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pointseg.inference.block_predictor import BlockPredictor
from pointseg.inference.engines.base import Engine, InferenceRunner
from pointseg.inference.engines.onnx_engine import open_onnx
from pointseg.inference.engines.selection import create_engine
from pointseg.inference.options import ClassPolicy, LabelingOptions, convert_scan
from pointseg.inference.pipeline import Pipeline
from pointseg.inference.postprocessing import Postprocessor
from pointseg.inference.predictor import Predictor
from pointseg.inference.preprocessing import PipelineInput
from pointseg.inference.tile_predictor import TilePredictor
from pointseg.models.families import SampleLayout
from pointseg.models.ops import runtime
from pointseg.models.spec import ModelSpec
from pointseg.models.storage.model_file import Model, is_onnx, is_tf1_checkpoint, load_model, locate_model, read_spec
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.formats.color import convert_to_8bit_color
from pointseg.utils.formats.registry import read
from pointseg.utils.formats.scan import Scan
from pointseg.utils.system.files import compute_checksum
from pointseg.utils.system.parallel import get_cpu_count

if TYPE_CHECKING:
    import laspy

# An alias is evaluated lazily, so `inspect.signature` works although laspy is not imported.
type PointSource = ArrayLike | Cloud | Scan | str | os.PathLike[str] | laspy.LasData

_PREDICTOR_CLASSES: dict[SampleLayout, type[Predictor]] = {
    SampleLayout.BLOCKS: BlockPredictor,
    SampleLayout.VOXELS: TilePredictor,
}
_UNNAMED_INPUT = "the cloud"
_MAX_CONCURRENT_INFERENCES = 16
_inference_slots = threading.Semaphore(min(get_cpu_count() + 1, _MAX_CONCURRENT_INFERENCES))


class _LabelsAndConfidence(NamedTuple):
    labels: Array
    confidence: Array


class Labelling(_LabelsAndConfidence):
    """The result of `Segmenter.predict`. It unpacks into `labels` and `confidence`.

    Attributes:
        labels: int32 (N,) class codes; -1 for a point without a finite position.
        confidence: float32 (N,) the probability of that class; 1 for a class that was kept.
        dimensions: The other (N,) results by name, as `write` takes them.
    """

    dimensions: Mapping[str, Array] = types.MappingProxyType({})


class Segmenter:
    """A trained model, as `pointseg.load` returns it. The inference engine starts with the first valid input.

    Attributes:
        path: The model file.
        stored_spec: The specification in the model file.
        spec: `stored_spec` with the sample size to use for inference.
    """

    def __init__(
        self,
        path: Path,
        gpu: int = 0,
        precision: str = "auto",
        num_point: int | None = None,
        queue_size: int = 1,
        votes: int | None = None,
    ) -> None:
        """As `load`. `num_point` overrides the sample size; `queue_size` samples are prefetched for each thread."""
        if precision not in runtime.PRECISIONS:
            raise InputError(f"precision must be one of {', '.join(runtime.PRECISIONS)}; received {precision!r}")
        self.path = path if is_onnx(path) else locate_model(path)
        self._gpu = gpu
        self._precision = precision
        self._queue_size = queue_size
        self._vote_count = votes
        self._engine_lock = threading.Lock()
        if is_onnx(path):
            spec, self.engine = open_onnx(path)
            if spec.architecture.family.has_fixed_point_count and num_point not in (None, spec.sampling.num_point):
                raise InputError(
                    f"{path}: was exported for {spec.sampling.num_point} points; received --num_point={num_point}"
                )
        else:
            spec = self.model.spec if is_tf1_checkpoint(self.path) else read_spec(self.path)
        self._predictor_class = _PREDICTOR_CLASSES[spec.architecture.family.layout]
        max_vote_count = self._predictor_class.max_vote_count
        if votes is not None and not 1 <= votes <= max_vote_count:
            raise InputError(
                f"{self.path}: votes must be in [1, {max_vote_count}] for network={spec.network!r}; "
                f"received votes={votes}"
            )
        point_count = num_point or self._predictor_class.default_point_count or spec.sampling.num_point
        self.stored_spec: ModelSpec = spec
        self.spec = dataclasses.replace(spec, sampling=dataclasses.replace(spec.sampling, num_point=point_count))

    def __repr__(self) -> str:
        return f"Segmenter(path={str(self.path)!r}, network={self.spec.network!r}, classes={self.classes})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the arguments, so that a worker process opens the model once for all its tasks."""
        options = self._gpu, self._precision, self.spec.sampling.num_point, self._queue_size, self._vote_count
        return _reopen_segmenter, (self.fingerprint, self.path.absolute(), *options)

    @property
    def classes(self) -> dict[int, str]:
        """The class names by code."""
        return self.spec.output_schema.names

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the weights and each option that affects labels. Completion markers store this exact text."""
        checksum = compute_checksum(Path(f"{self.path}.index") if is_tf1_checkpoint(self.path) else self.path)
        return f"({checksum}, '{self._precision}', {self.spec.sampling.num_point}, {self._vote_count})"

    @functools.cached_property
    def model(self) -> Model:
        """The Keras model. The first access starts TensorFlow."""
        return load_model(self.path, runtime.initialize_tensorflow(self._gpu, self._precision))

    @functools.cached_property
    def engine(self) -> Engine:
        return create_engine(self.path, self.spec, lambda: self.model)

    @property
    def must_start_tensorflow(self) -> bool:
        """Whether the next prediction will load the model into TensorFlow."""
        return "engine" not in vars(self) and not self.spec.architecture.numpy_constructor

    def predict(
        self,
        points: PointSource,
        rgb: ArrayLike | None = None,
        intensity: ArrayLike | None = None,
        returns: ArrayLike | None = None,
        *,
        units: str | None = None,
        up_axis: str | None = None,
        preserve_classes: Iterable[int] | None = None,
        output_classes: Iterable[int] | None = None,
        vegetation_heights: Iterable[float] | None = None,
        height_above_ground: bool = False,
    ) -> Labelling:
        """Labels every point, in order.

        Args:
            points: A file's path, a `Scan`, a `laspy.LasData`, a `Cloud`, or (N, 3) coordinates. It is not modified.
            rgb: With coordinates only: (N, 3) colours in 0-1, 0-255 or 0-65535.
            intensity: With coordinates only: (N,) on any scale.
            returns: With coordinates only: (N, 2) the return number, and the pulse's number of returns.
            units: "m", "cm", "mm", "ft" or "us_ft". Default: those of the CRS, or metres.
            up_axis: "z" (default) or "y".
            preserve_classes: The input codes to keep, besides noise. Default, under ASPRS codes: all but 0 and 1 that
                the model cannot output. If it is empty, only withheld points keep their class.
            output_classes: The codes to predict; other points keep their input code. Default: all.
            vegetation_heights: The lower bounds of codes 4 and 5, in metres above the ground. Default: the model's.
            height_above_ground: Adds "HeightAboveGround", in the input's vertical unit, to `Labelling.dimensions`.

        Raises:
            InputError: An argument is invalid; or `units` or `up_axis` is omitted, and the default is implausible.
        """
        options = LabelingOptions.create(
            self.spec, preserve_classes, output_classes, vegetation_heights, height_above_ground
        )
        policy = ClassPolicy(self.spec.output_schema, options)
        scan = _open_scan(points)
        has_attributes = any(values is not None for values in (rgb, intensity, returns))
        if has_attributes and (scan is not None or isinstance(points, Cloud)):
            raise InputError(
                f"rgb, intensity and returns need an array of coordinates; received a {type(points).__name__}"
            )
        if scan is not None:
            classes = policy.read_classes(scan)
            source = PipelineInput(str(scan.path), convert_scan(scan, classes), units, up_axis)
        else:
            if isinstance(points, Cloud):
                cloud = _build_cloud(points.xyz, points.rgb, points.intensity, points.returns)
                cloud = dataclasses.replace(cloud, labels=points.labels, units=points.units)
            else:
                cloud = _build_cloud(points, rgb, intensity, returns)
            classes = policy.read_classes(cloud)
            source = PipelineInput(_UNNAMED_INPUT, classes.attach_to(cloud), units, up_axis)
        dimensions = self.create_pipeline(options.create_postprocessor(self.spec)).predict_dimensions(source)
        policy.restore_unwritten_classes(classes, dimensions)
        labelling = Labelling(dimensions.pop("label"), dimensions.pop("confidence"))
        labelling.dimensions = dimensions
        return labelling

    def create_pipeline(self, postprocessor: Postprocessor | None = None) -> Pipeline:
        """Returns the prediction sequence for this model. `postprocessor` replaces the model's default one."""
        postprocessor = postprocessor or LabelingOptions().create_postprocessor(self.spec)
        return Pipeline(self.spec, self._create_shared_predictor, postprocessor)

    def create_predictor(self, engine: Engine) -> Predictor:
        """Returns the pipeline's inference stage, running on `engine`."""
        runner = InferenceRunner(self.spec, engine, self._queue_size)
        return self._predictor_class(runner, self._vote_count or self.spec.default_vote_count)

    def _create_shared_predictor(self) -> Predictor:
        """Concurrent pipelines share one engine, and a limit on its calls that bounds their memory."""
        with self._engine_lock:
            engine = self.engine

        def infer(inputs: dict[str, Array]) -> Array:
            with _inference_slots:
                return engine.infer(inputs)

        return self.create_predictor(dataclasses.replace(engine, infer=infer))


def load(path: str | os.PathLike[str], *, gpu: int = 0, precision: str = "auto", votes: int | None = None) -> Segmenter:
    """Opens a model.

    Args:
        path: A preset's name, a `model.keras`, an original PointNet checkpoint, the directory of either, or ONNX.
        gpu: The index of the GPU to use, if there is one; -1 for the CPU.
        precision: "auto", "float32" or "bfloat16".
        votes: For LeanNet, the number of rotated passes to average. Default: the model's own; or 6, down to 1 for
            a large cloud.
    """
    return Segmenter(Path(path), gpu, precision, votes=votes)


@functools.lru_cache(1)
def _reopen_segmenter(fingerprint: str, path: Path, *options: Any) -> Segmenter:
    segmenter = Segmenter(path, *options)
    if segmenter.fingerprint != fingerprint:
        raise InputError(f"{path}: changed while it was in use")
    return segmenter


def _open_scan(points: object) -> Scan | None:
    """Returns `points` as a `Scan`, or None if it is a `Cloud` or an array."""
    if isinstance(points, Scan):
        return points
    if isinstance(points, str | os.PathLike):
        return read(points)
    if hasattr(points, "point_format"):  # A `laspy.LasData`, recognised without importing laspy.
        from pointseg.utils.formats.las.scan import LasScan

        return LasScan.from_las_data(points)
    return None


def _build_cloud(xyz: Any, rgb: ArrayLike | None, intensity: ArrayLike | None, returns: ArrayLike | None) -> Cloud:
    """Validates the shapes of the arrays, and scales `rgb` to 0-255."""
    try:
        positions = np.asarray(xyz, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the coordinates must be an (N, 3) numeric array; received a {type(xyz).__name__}") from error
    if positions.ndim != 2 or positions.shape[1] != 3:
        raise InputError(f"the coordinates must have the shape (N, 3); received {positions.shape}")

    def validate_shape(name: str, values: ArrayLike | None, *row_shape: int) -> Array | None:
        expected_shape = len(positions), *row_shape
        if values is not None and np.shape(values) != expected_shape:
            raise InputError(f"{name} must have the shape {expected_shape}; received {np.shape(values)}")
        return None if values is None else np.asarray(values)

    color = validate_shape("rgb", rgb, 3)
    return Cloud(
        positions,
        None if color is None else convert_to_8bit_color(color, _UNNAMED_INPUT),
        intensity=validate_shape("intensity", intensity),
        returns=validate_shape("returns", returns, 2),
    )
