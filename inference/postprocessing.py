"""The last stage of the pipeline: from a region's class probabilities to the dimensions to write."""

import dataclasses
import functools

import numpy as np

from pointseg.data_prep.labels.class_schema import ClassSchema
from pointseg.inference.partitioning import BufferedCloud
from pointseg.inference.predictor import Prediction
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import UNLABELLED, Array
from pointseg.utils.geometry.terrain.ground_surface import GroundSurface

HEIGHT_ABOVE_GROUND = "HeightAboveGround"  # As PDAL names it.

# Per-point output columns by name. There are always int32 "label" codes and float32 "confidence".
type Dimensions = dict[str, Array]


class LabeledRegion:
    """The points of a region, core and buffer, with their current classes. Postprocessing steps modify it in place.

    Attributes:
        xyz: (N, 3) positions in metres.
        codes: int32 (N,) class codes; UNLABELLED for a buffer point that was in no sample.
        confidence: float32 (N,).
        is_editable: (N,) the core points whose class is predicted rather than preserved.
    """

    def __init__(self, region: BufferedCloud, codes: Array, confidence: Array) -> None:
        """Replaces the predicted `codes` and `confidence` of each preserved point with its input class and 1."""
        self.xyz = region.cloud.xyz
        self.codes = codes
        self.confidence = confidence
        self.is_editable = np.zeros(len(codes), bool)
        self.is_editable[: region.core_count] = True
        if region.cloud.labels is not None:
            point_indices = np.flatnonzero(region.cloud.labels != UNLABELLED)
            codes[point_indices] = region.cloud.labels[point_indices]
            confidence[point_indices] = 1
            self.is_editable[point_indices] = False

    @property
    def ground_mask(self) -> Array:
        """(N,) the predicted and the preserved ground. Model key points are ground points too."""
        mask: Array = (self.codes == AsprsClass.GROUND) | (self.codes == AsprsClass.MODEL_KEY_POINT)
        return mask

    @functools.cached_property
    def ground_surface(self) -> GroundSurface | None:
        """The surface through `ground_mask`, or None if that is empty. A step that changes the ground deletes it."""
        ground_xyz = self.xyz.compress(self.ground_mask, axis=0)
        if not np.isfinite(ground_xyz).all():  # A preserved point may have no position.
            ground_xyz = ground_xyz[np.isfinite(ground_xyz).all(axis=1)]
        return GroundSurface(ground_xyz) if len(ground_xyz) else None

    def compute_heights(self, xyz: Array) -> Array:
        """Returns the float32 (M,) metres of `xyz` (M, 3) above the ground; NaN without a position or any ground."""
        heights = np.full(len(xyz), np.nan, np.float32)
        if len(xyz) and self.ground_surface:
            selection = slice(None) if np.isfinite(xyz).all() else np.isfinite(xyz).all(axis=1)
            heights[selection] = xyz[selection, 2] - self.ground_surface.compute_elevation(xyz[selection])
        return heights


@dataclasses.dataclass(frozen=True)
class Postprocessor:
    """Chooses the output of each point.

    Attributes:
        schema: The network's classes.
        excluded_class_index: A class that is never predicted; the next most probable one replaces it.
        vegetation_heights: The metres above the ground below which code 5 becomes 3 and 4. None: it is not split.
        height_above_ground: Whether to add HEIGHT_ABOVE_GROUND, as float32 metres.
    """

    schema: ClassSchema
    excluded_class_index: int | None = None
    vegetation_heights: tuple[float, float] | None = None
    height_above_ground: bool = False

    def __call__(self, region: BufferedCloud, prediction: Prediction) -> Dimensions:
        """Returns the dimensions of the core points of `region`, followed by those of its excluded points.

        Args:
            region: The points. Their `labels`, if any, are the classes to preserve.
            prediction: One row for each point of `region.cloud`, core and buffer.
        """
        return self.process_top_classes(region, *prediction.select_top_class(self.excluded_class_index))

    def process_top_classes(self, region: BufferedCloud, class_indices: Array, confidence: Array) -> Dimensions:
        """As a call, given the result of `Prediction.select_top_class`. `confidence` is modified."""
        points = LabeledRegion(region, self.schema.to_codes(class_indices), confidence)
        self._refine_classes(points)

        core = slice(region.core_count)
        dimensions = {"label": points.codes[core], "confidence": points.confidence[core]}
        if self.height_above_ground:
            point_indices = np.flatnonzero(~points.ground_mask[core])
            heights = dimensions[HEIGHT_ABOVE_GROUND] = np.zeros(region.core_count, np.float32)
            heights[point_indices] = points.compute_heights(points.xyz.take(point_indices, axis=0))
        if excluded := region.excluded:
            codes = np.full(len(excluded), UNLABELLED) if excluded.labels is None else excluded.labels
            rows = {"label": codes.astype(np.int32), "confidence": (codes != UNLABELLED).astype(np.float32)}
            if self.height_above_ground:
                rows[HEIGHT_ABOVE_GROUND] = points.compute_heights(excluded.xyz)
            dimensions = {name: np.concatenate([values, rows[name]]) for name, values in dimensions.items()}
        return dimensions

    def _refine_classes(self, points: LabeledRegion) -> None:
        """Runs the steps that change predicted classes, in order. Each sees the buffer, and edits only the core."""
        if self.vegetation_heights:
            _split_vegetation(points, *self.vegetation_heights)


def _split_vegetation(points: LabeledRegion, medium_height: float, high_height: float) -> None:
    """Gives code 4 to vegetation below `high_height`, and code 3 below `medium_height`. Without ground it stays 5."""
    point_indices = np.flatnonzero(points.is_editable & (points.codes == AsprsClass.HIGH_VEGETATION))
    heights = points.compute_heights(points.xyz.take(point_indices, axis=0))
    points.codes[point_indices[heights < high_height]] = AsprsClass.MEDIUM_VEGETATION
    points.codes[point_indices[heights < medium_height]] = AsprsClass.LOW_VEGETATION
