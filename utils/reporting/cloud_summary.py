"""What the report keeps of one labelled file. Completion markers store these objects as JSON."""

import base64
import dataclasses
from typing import Any, TypedDict

import numpy as np

from pointseg.utils.cloud import Array, Cloud, Units
from pointseg.utils.geometry.cloud_statistics import find_outliers
from pointseg.utils.reporting.grid_statistics import find_ceiling_height, find_uncertain_cells
from pointseg.utils.reporting.point_sample import PointSample, encode_sample, select_even_sample

UNLABELED_BYTE = 255
GEOGRAPHIC_CRS = "longitude and latitude"
DETAIL_RADIUS_CELLS = 1.5  # An area's detail covers its cell and the eight around it.
_MAX_DETAIL_POINTS = 12_000
_MAX_RANKED_POINTS = 2_000_000  # Bounds the time and memory of the search for uncertain areas.
_MIN_DETAIL_GAIN = 1.5  # A detail is kept only if it is this many times denser than the file's sample.


class UncertainArea(TypedDict):
    """A square with a low mean confidence.

    Attributes:
        center: Its x, y and z, in the file's coordinates.
        size: Its side in metres.
        confidence: The mean over its points.
        class_index: The predicted class that contributes most to its uncertainty.
        detail: The points in and around it, or None if the file's sample shows nearly as many.
    """

    center: list[float]
    size: float
    confidence: float
    class_index: int
    detail: PointSample | None


class CloudSummary(TypedDict):
    """One file of a report.

    Attributes:
        name: The file's name in the page.
        counts: The predicted points of each of C classes, followed by the number of all other points.
        crs: The name of the file's projected CRS, `GEOGRAPHIC_CRS`, or None if it is unknown.
        has_position: False if the coordinates are relative to the cloud's minimum corner, rather than the file's own.
        to_meters: The (3, 3) linear map from an offset in the file's coordinates to one in metres, with z up.
        ceiling_height: For a room, the height in metres above `sample["origin"]` from which its ceiling is hidden.
        sample: The points to draw.
        areas: The least confident areas, in ascending order of confidence.
    """

    name: str
    counts: list[int]
    crs: str | None
    has_position: bool
    to_meters: list[list[float]]
    ceiling_height: float | None
    sample: PointSample
    areas: list[UncertainArea]


@dataclasses.dataclass(frozen=True)
class LabeledPoints:
    """N points and their labels.

    Attributes:
        cloud: The points in metres, with z up.
        source: The same points in their file's coordinates and units.
        predicted: (N,) class indices, -1 where unlabelled.
        confidence: (N,) probabilities.
        ground_truth: (N,) class indices, -1 where unlabelled.
    """

    cloud: Cloud
    source: Cloud
    predicted: Array
    confidence: Array
    ground_truth: Array | None

    def encode_points(self, point_indices: Array) -> PointSample:
        """Encodes the points at `point_indices` (M,), which are in Morton order."""
        attributes = {
            "prediction": _encode_class_indices(self.predicted[point_indices]),
            "confidence": np.rint(100 * np.nan_to_num(self.confidence[point_indices])),
        }
        if self.ground_truth is not None:
            attributes["truth"] = _encode_class_indices(self.ground_truth[point_indices])
        if self.cloud.rgb is not None and (rgb := self.cloud.rgb[point_indices]).any():
            attributes |= dict(zip(("red", "green", "blue"), rgb.T, strict=True))
        return encode_sample(self.source.xyz[point_indices], self.cloud.xyz[point_indices], attributes)


def summarize_cloud(name: str, points: LabeledPoints, counts: Array, max_points: int, max_areas: int) -> CloudSummary:
    """Summarizes the `points` that have a position and are not distant outliers.

    Args:
        name: The file's name in the page.
        points: All the points of the file, or a random sample.
        counts: (C + 1,) point counts of the whole file.
        max_points: The maximum size of the sample to draw.
        max_areas: The maximum number of least confident areas.
    """
    point_indices = np.flatnonzero(np.isfinite(points.cloud.xyz).all(axis=1))
    point_indices = point_indices[~find_outliers(points.cloud.xyz[point_indices])]
    xyz = points.cloud.xyz[point_indices]
    sample_indices = point_indices[select_even_sample(xyz, max_points)]
    sample = points.encode_points(sample_indices)
    file_offsets = points.source.xyz[sample_indices] - sample["origin"]
    to_meters, metric_origin = _fit_affine_map(file_offsets, points.cloud.xyz[sample_indices])

    labeled_indices = point_indices[points.predicted[point_indices] >= 0]
    if len(labeled_indices) > _MAX_RANKED_POINTS:
        labeled_indices = np.random.default_rng(0).choice(labeled_indices, _MAX_RANKED_POINTS, replace=False)
    cells = find_uncertain_cells(
        points.cloud.xyz[labeled_indices],
        points.predicted[labeled_indices],
        points.confidence[labeled_indices],
        max_areas,
    )
    areas = []
    for cell in cells:
        detail = None
        if len(xyz) > _MIN_DETAIL_GAIN * len(sample_indices):
            radius = DETAIL_RADIUS_CELLS * cell.size
            nearby = np.flatnonzero(np.abs(xyz[:, 0] - cell.center[0]) <= radius)
            nearby = nearby[np.abs(xyz[nearby, 1] - cell.center[1]) <= radius]
            if _MIN_DETAIL_GAIN * len(nearby) * len(sample_indices) / len(xyz) < _MAX_DETAIL_POINTS:
                detail = points.encode_points(
                    point_indices[nearby[select_even_sample(xyz[nearby], _MAX_DETAIL_POINTS)]]
                )
        center = np.linalg.pinv(to_meters) @ (cell.center - metric_origin) + sample["origin"]
        areas.append(
            UncertainArea(
                center=center.tolist(),
                size=cell.size,
                confidence=cell.mean_confidence,
                class_index=cell.class_index,
                detail=detail,
            )
        )
    ceiling_z = find_ceiling_height(xyz)
    return CloudSummary(
        name=name,
        counts=counts.tolist(),
        crs=_get_crs_name(points.source.units),
        has_position=True,
        to_meters=to_meters.tolist(),
        ceiling_height=None if ceiling_z is None else ceiling_z - float(metric_origin[2]),
        sample=sample,
        areas=areas,
    )


def upgrade_cloud_summary(stored: dict[str, Any], class_counts: list[int], max_areas: int) -> CloudSummary:
    """Converts a cloud of a version-1 summary, which has a random sample without the file's position.

    Args:
        stored: The cloud's name and point count, and its base64-encoded arrays.
        class_counts: The predicted points of each class in the whole file.
        max_areas: The maximum number of least confident areas.
    """

    def decode_array(key: str, dtype: str = "u1") -> Array:
        return np.frombuffer(base64.b64decode(stored[key]), dtype)

    xyz = decode_array("xyz", "<f4").reshape(3, -1).T.astype(np.float64)
    cloud = Cloud(xyz, decode_array("rgb").reshape(-1, 3) if "rgb" in stored else None)
    predicted = decode_array("prediction").astype(np.int32)
    predicted[predicted == UNLABELED_BYTE] = -1
    points = LabeledPoints(cloud, cloud, predicted, decode_array("confidence") / 100, None)
    counts = np.array([*class_counts, stored["points"] - sum(class_counts)])
    return summarize_cloud(stored["name"], points, counts, len(xyz), max_areas) | {"has_position": False}


def _fit_affine_map(file_offsets: Array, metric_xyz: Array) -> tuple[Array, Array]:
    """Returns the (3, 3) `matrix` and (3,) `origin` for which `metric_xyz = file_offsets @ matrix.T + origin`.

    The fit is exact except for degrees. A direction in which the (M, 3) points have no extent is left unscaled.
    """
    if not len(file_offsets):
        return np.eye(3), np.zeros(3)
    file_mean, metric_mean = file_offsets.mean(axis=0), metric_xyz.mean(axis=0)
    centered = file_offsets - file_mean
    matrix = np.eye(3) + np.linalg.lstsq(centered, metric_xyz - metric_mean - centered, rcond=1e-9)[0].T
    return matrix, metric_mean - matrix @ file_mean


def _get_crs_name(units: Units | None) -> str | None:
    if units is None:
        return None
    if units.horizontal is None:
        return GEOGRAPHIC_CRS
    return None if units.projection is None else str(units.projection.name)


def _encode_class_indices(class_indices: Array) -> Array:
    return np.where(class_indices < 0, UNLABELED_BYTE, class_indices).astype(np.uint8)
