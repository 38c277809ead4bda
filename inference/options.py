"""The options that select what prediction writes, and the rules for the classes that an input already has."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Iterable

import numpy as np

from pointseg.data_prep.labels.class_schema import ClassSchema
from pointseg.inference.postprocessing import Dimensions, Postprocessor
from pointseg.inference.preprocessing import MaskedCloud
from pointseg.models.spec import ModelSpec
from pointseg.utils.asprs import NOISE_CODES, AsprsClass
from pointseg.utils.cloud import UNLABELLED, Array, Cloud
from pointseg.utils.errors import InputError, NoLabelsError
from pointseg.utils.formats.roles import COLORS
from pointseg.utils.formats.scan import Scan

_MAX_CODE = 2**31 - 1  # Labels are int32.
_LAS_CODE_COUNT = 256

type ColorRange = tuple[int, int]  # The minimum and maximum over all three channels.


@dataclasses.dataclass(frozen=True)
class LabelingOptions:
    """Each field has the name of its flag. `create` validates them.

    Attributes:
        preserve_classes: The input codes that are kept. None: the default; empty: only withheld points keep theirs.
        output_classes: The predicted codes that are written. None: all.
        vegetation_heights: The lower bounds of codes 4 and 5, in metres above the ground. None: the model's.
        height_above_ground: Whether to add the dimension `HeightAboveGround`.
    """

    preserve_classes: tuple[int, ...] | None = None
    output_classes: tuple[int, ...] | None = None
    vegetation_heights: tuple[float, float] | None = None
    height_above_ground: bool = False

    @classmethod
    def create(
        cls,
        spec: ModelSpec,
        preserve_classes: Iterable[int] | None = None,
        output_classes: Iterable[int] | None = None,
        vegetation_heights: Iterable[float] | None = None,
        height_above_ground: bool = False,
    ) -> LabelingOptions:
        """Returns the options in canonical form. Raises `InputError` if one is invalid for the model of `spec`."""
        schema = spec.output_schema
        output_codes = _validate_codes("output_classes", output_classes)
        if output_codes is not None and not (output_codes and set(output_codes) <= set(schema.codes)):
            raise InputError(f"output_classes must be among the model's codes {schema.codes}; received {output_codes}")
        if height_above_ground and not (schema.asprs and AsprsClass.GROUND in schema.codes):
            raise InputError(f"height_above_ground needs a model with ASPRS code 2; its classes are {schema.names}")
        heights = _validate_heights(vegetation_heights, spec)
        return cls(_validate_codes("preserve_classes", preserve_classes), output_codes, heights, height_above_ground)

    def create_postprocessor(self, spec: ModelSpec) -> Postprocessor:
        heights = self.vegetation_heights or spec.vegetation_heights
        return Postprocessor(spec.dataset, None, heights, self.height_above_ground)


@dataclasses.dataclass(frozen=True)
class InputClasses:
    """The classes that N points have before prediction.

    Attributes:
        codes: (N,) class codes, UNLABELLED for none.
        preserved_mask: (N,) the points that keep their code, whatever the prediction.
        excluded_mask: (N,) the withheld and noise points, which no feature reads. All of them are preserved.
    """

    codes: Array
    preserved_mask: Array
    excluded_mask: Array

    def attach_to(self, cloud: Cloud) -> MaskedCloud:
        """Returns the N points of `cloud` as the pipeline's input."""
        labels = np.where(self.preserved_mask, self.codes, np.int16(UNLABELLED))
        return MaskedCloud(
            cloud.xyz, cloud.rgb, labels, cloud.intensity, cloud.returns, cloud.units, self.excluded_mask
        )


@dataclasses.dataclass(frozen=True)
class ClassPolicy:
    """Applies `options` to the input's classes, for a model whose output has the classes `schema`."""

    schema: ClassSchema
    options: LabelingOptions = LabelingOptions()

    def read_classes(self, points: Scan | Cloud) -> InputClasses:
        """Returns the classes of `points`. Those of a format other than LAS count only if an option names codes."""
        preserved_codes = self.options.preserve_classes
        if isinstance(points, Scan) and (codes_and_withheld := points.get_classes_and_withheld()):
            codes, withheld_mask = codes_and_withheld
            if not self._las_code_tables[0][: int(codes.max(initial=0)) + 1].any():  # As in an unclassified file.
                return InputClasses(codes, withheld_mask, withheld_mask)
            return InputClasses(codes, *(table.take(codes) | withheld_mask for table in self._las_code_tables))
        labels = _read_labels(points) if preserved_codes or self.options.output_classes else None
        if labels is None:
            empty_mask = np.zeros(len(points), bool)
            return InputClasses(np.full(len(points), UNLABELLED, np.int16), empty_mask, empty_mask)
        return InputClasses(labels, *self._match_codes(labels))

    def restore_unwritten_classes(self, classes: InputClasses, dimensions: Dimensions) -> int:
        """Reverts each label outside `output_classes` in place. Returns the number of points that kept their class."""
        kept_mask = classes.preserved_mask
        if self.options.output_classes is not None:
            kept_mask = kept_mask | ~np.isin(dimensions["label"], self.options.output_classes)
            np.copyto(dimensions["label"], classes.codes, where=kept_mask)
            np.copyto(dimensions["confidence"], classes.codes != UNLABELLED, where=kept_mask)
        return int(np.count_nonzero(kept_mask))

    def find_max_code(self, labels: Array) -> int:
        """Returns the highest of the pipeline's `labels` that `restore_unwritten_classes` does not revert, or 0."""
        output_codes = self.options.output_classes
        return int(labels.max(initial=0, where=True if output_codes is None else np.isin(labels, output_codes)))

    @functools.cached_property
    def _las_code_tables(self) -> tuple[Array, Array]:
        return self._match_codes(np.arange(_LAS_CODE_COUNT))

    def _match_codes(self, codes: Array) -> tuple[Array, Array]:
        """Returns the masks of the `codes` that are preserved, and of those that are excluded as noise."""
        preserved_codes = self.options.preserve_classes
        noise_mask = np.isin(codes, NOISE_CODES if self.schema.asprs and preserved_codes != () else ())
        if preserved_codes is None and self.schema.asprs:
            return noise_mask | ((codes > AsprsClass.OTHER) & ~np.isin(codes, self.schema.codes)), noise_mask
        return noise_mask | np.isin(codes, preserved_codes or ()), noise_mask


def convert_scan(scan: Scan, classes: InputClasses) -> MaskedCloud:
    """Returns the pipeline's input for a whole file. Excluded points do not affect the detected colour depth."""
    color_range = compute_color_range(scan, ~classes.excluded_mask) if classes.excluded_mask.any() else None
    return classes.attach_to(scan.cloud(color_range))


def compute_color_range(scan: Scan, point_mask: Array) -> ColorRange | None:
    """Returns the colour range of the points in `point_mask` (N,), or None if there is none or it is not integral."""
    channels = [scan[scan.roles[role]][point_mask] for role in COLORS if role in scan.roles]
    if not channels or not len(channels[0]) or channels[0].dtype.kind != "u":
        return None
    return min(int(channel.min()) for channel in channels), max(int(channel.max()) for channel in channels)


def _read_labels(points: Scan | Cloud) -> Array | None:
    if isinstance(points, Cloud):
        if points.labels is not None and np.shape(points.labels) != (len(points),):
            raise InputError(f"labels must have the shape ({len(points)},); received {np.shape(points.labels)}")
        return None if points.labels is None else np.asarray(points.labels, np.int32)
    try:
        return points.labels()
    except NoLabelsError:
        return None


def _validate_codes(name: str, codes: Iterable[int] | None) -> tuple[int, ...] | None:
    if codes is None:
        return None
    values = list(codes) if isinstance(codes, Iterable) else [None]
    if not all(isinstance(value, numbers.Integral) and 0 <= int(value) <= _MAX_CODE for value in values):
        raise InputError(f"{name} must be a list of non-negative integer codes; received {codes!r}")
    return tuple(sorted({int(value) for value in values if value is not None}))


def _validate_heights(heights: Iterable[float] | None, spec: ModelSpec) -> tuple[float, float] | None:
    """Returns `heights` as a pair, or None if they are the model's own."""
    if heights is None:
        return None
    if spec.vegetation_heights is None:
        raise InputError(
            "vegetation_heights needs a model that splits vegetation by height above the ground; "
            f"this one predicts its classes directly: {', '.join(spec.dataset.classes)}"
        )
    values = list(heights) if isinstance(heights, Iterable) else []
    is_pair = len(values) == 2 and all(isinstance(value, numbers.Real) for value in values)
    if not is_pair or not 0 <= values[0] <= values[1] < math.inf:
        raise InputError(f"vegetation_heights must be two ascending, non-negative metres; received {heights!r}")
    pair = float(values[0]), float(values[1])
    return None if pair == spec.vegetation_heights else pair
