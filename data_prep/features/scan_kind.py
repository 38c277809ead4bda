"""Distinguishes indoor scans, airborne LiDAR and photogrammetry, on positive evidence only."""

import dataclasses
import enum
import functools
import math

import numpy as np

from pointseg.data_prep.features.placeholders import find_placeholders
from pointseg.data_prep.features.scale_evidence import SurfacePatches, fit_surface_patches
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.geometry.cloud_statistics import CloudStatistics, compute_cloud_statistics, sample_point_indices

MIN_POINT_COUNT = 100  # The statistics of fewer points are unreliable.
MAX_INDOOR_HEIGHT = 6  # Metres, of one storey.
MIN_PARTIAL_ROOM_HEIGHT = 1.2  # A handheld scan may end well below the ceiling.
MIN_ROOM_DENSITY = 100  # Points per square metre.
_MIN_ROOM_WALL_FRACTION = 0.12  # Airborne and drone clouds have up to 0.06.
_MAX_SUBSAMPLE_POINTS = 40_000
_MIN_PATCHES = 30
_MIN_PHOTOGRAMMETRY_DENSITY = 3  # Points per square metre.
_MIN_MULTIPLE_RETURN_FRACTION = 0.002
_MIN_GRAY_CORRELATION = 0.95  # Photogrammetry software may write a pixel's brightness as the intensity.


class ScanKind(enum.StrEnum):
    """Each value is the name of the preset for that kind, and is stored in model files."""

    AERIAL = "aerial"
    DRONE = "drone"
    INDOOR = "indoor"

    @property
    def description(self) -> str:
        return {"aerial": "airborne LiDAR", "drone": "drone photogrammetry", "indoor": "an indoor scan"}[self]


@dataclasses.dataclass(frozen=True)
class CloudSample:
    """The points that a check reads.

    Attributes:
        xyz: (N, 3) coordinates, which may be non-finite or outliers.
        subsample: (M, 3) a random subset, without such points.
        statistics: Of `subsample`, with the density of the whole cloud.
    """

    xyz: Array
    subsample: Array
    statistics: CloudStatistics

    @functools.cached_property
    def patches(self) -> SurfacePatches:
        return fit_surface_patches(self.subsample)

    @property
    def has_patches(self) -> bool:
        return len(self.patches.centers) >= _MIN_PATCHES


def draw_sample(xyz: Array, total_count: int | None = None) -> CloudSample:
    """`total_count` is the cloud's point count, if the (N, 3) `xyz` are only a uniform sample of it."""
    total_count = total_count or len(xyz)
    point_indices = sample_point_indices(len(xyz))
    subsample = xyz = xyz if len(point_indices) == len(xyz) else xyz.take(point_indices, axis=0)
    if len(xyz) > _MAX_SUBSAMPLE_POINTS:
        subsample = xyz.take(np.random.default_rng(0).choice(len(xyz), _MAX_SUBSAMPLE_POINTS, replace=False), axis=0)
    statistics = compute_cloud_statistics(subsample, total_count)
    return CloudSample(xyz, subsample.take(statistics.point_indices, axis=0), statistics)


def find_other_kind(points: Cloud, sample: CloudSample, expected_kind: ScanKind) -> tuple[ScanKind, str] | None:
    """Returns the kind of a scan and the evidence for it, if that clearly is not `expected_kind`.

    Args:
        points: A uniform sample of the scan, taken to be in metres with z up.
        sample: Drawn from `points`.
    """
    if len(sample.subsample) < MIN_POINT_COUNT:
        return None
    density = sample.statistics.density
    if expected_kind == ScanKind.INDOOR:
        if not is_terrain(sample):
            return None
        default_kind = ScanKind.AERIAL if points.rgb is None else ScanKind.DRONE
        return _identify_sensor(points, density) or (default_kind, "it is wide, and has neither walls nor a ceiling")
    if density > MIN_ROOM_DENSITY and sample.statistics.height > MIN_PARTIAL_ROOM_HEIGHT and _has_walls(sample):
        is_room_height = sample.statistics.height < MAX_INDOOR_HEIGHT
        is_indoor = is_room_height or _has_ceiling(sample)
        return (ScanKind.INDOOR, "it is dense, and has walls") if is_indoor else None
    finding = _identify_sensor(points, density)
    return None if finding is None or finding[0] == expected_kind else finding


def _identify_sensor(points: Cloud, density: float) -> tuple[ScanKind, str] | None:
    """Returns the kind of the outdoor scan that has `points` and `density`, and the evidence; None if it is unclear."""
    points = points.select(np.arange(0, len(points), len(points) // _MAX_SUBSAMPLE_POINTS + 1))
    if points.returns is not None and np.mean(points.returns.max(axis=1) > 1) > _MIN_MULTIPLE_RETURN_FRACTION:
        return ScanKind.AERIAL, "its pulses have several returns"
    has_color = points.rgb is not None and np.ptp(points.rgb, axis=0).any()
    if points.intensity is not None and "intensity" not in find_placeholders(points):
        is_brightness = has_color and _compute_gray_correlation(points) > _MIN_GRAY_CORRELATION
        if not is_brightness:
            return ScanKind.AERIAL, "it has a laser's intensities"
    if not has_color:
        return (ScanKind.AERIAL, "it is sparse, and has no colour") if density < _MIN_PHOTOGRAMMETRY_DENSITY else None
    if density < _MIN_PHOTOGRAMMETRY_DENSITY:
        return None
    return ScanKind.DRONE, "it has colour, and neither several returns nor a laser's intensities"


def _compute_gray_correlation(points: Cloud) -> float:
    gray = np.asarray(points.rgb) @ (0.3, 0.59, 0.11)
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.corrcoef(gray, np.nan_to_num(np.asarray(points.intensity)))[0, 1])


def is_room(sample: CloudSample, needs_ceiling: bool) -> bool:
    """Tests for walls and a ceiling. Unless `needs_ceiling`, either is enough."""
    if needs_ceiling:
        return _has_walls(sample) and _has_ceiling(sample)
    return _has_walls(sample) or _has_ceiling(sample)


def _has_walls(sample: CloudSample) -> bool:
    return sample.has_patches and sample.patches.compute_wall_fraction() > _MIN_ROOM_WALL_FRACTION


def _has_ceiling(sample: CloudSample) -> bool:
    """Tests whether most of the footprint has points near both the bottom and the top of the cloud."""
    offsets = sample.subsample - sample.subsample.min(axis=0)
    low, high = np.percentile(offsets[:, 2], [1, 99])
    margin = (high - low) / 6
    side = math.sqrt(sample.statistics.area / min(len(offsets) / 50, 400))
    cell_keys = (offsets[:, 0] // side) * 2**26 + offsets[:, 1] // side
    floor_keys, ceiling_keys = cell_keys[offsets[:, 2] < low + margin], cell_keys[offsets[:, 2] > high - margin]
    return len(np.intersect1d(floor_keys, ceiling_keys)) > len(np.unique(cell_keys)) / 2


def is_terrain(sample: CloudSample) -> bool:
    """Tests for a wide cloud with neither walls nor a ceiling."""
    extent = sample.statistics.extent
    if extent[:2].max() < 25 or extent[:2].max() < extent[2] / 2 or not sample.has_patches:
        return False
    return not _has_walls(sample) and not _has_ceiling(sample)
