"""The statistics of each labelled file, from which a dataset plan is derived."""

import collections
import dataclasses
import functools
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from pointseg.data_prep.datasets.content_fingerprint import ContentFingerprint
from pointseg.data_prep.datasets.reader import CLASS_FILE_FIELD, ReadOptions
from pointseg.data_prep.features.groups import get_available_attributes
from pointseg.data_prep.features.scale_validation import require_linear_units
from pointseg.utils.asprs import NOISE_CODES
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.errors import InputError, NoLabelsError
from pointseg.utils.formats.roles import MAX_CLASSES
from pointseg.utils.geometry.cloud_statistics import compute_cloud_statistics
from pointseg.utils.system.files import compute_checksum
from pointseg.utils.system.workers import WorkerPool
from pointseg.utils.units import convert_to_metres

_MAX_SAMPLE_POINTS = 20_000
_MAX_SAMPLE_POINTS_PER_CODE = 500
# Two files have different units if both ratios are exceeded. Centimetres read as metres give 10,000 and 100.
_MAX_DENSITY_RATIO = 3000
_MAX_HEIGHT_RATIO = 30
_MIN_COMPARED_POINTS = 1000


class SpatialStatistics(NamedTuple):
    """Measurements of a file's points, in metres.

    Attributes:
        labelled_count: The number of points with a label.
        mean_heights: The mean height above the ground of each code's points.
        density: Points per square metre.
        height: The height of the taller objects above their ground.
        sample_xyz: (M, 3) a uniform sample of the labelled points, for choosing the split.
        sample_codes: (M,) their codes.
    """

    labelled_count: int
    mean_heights: dict[int, float]
    density: float
    height: float
    sample_xyz: Array
    sample_codes: Array


@dataclasses.dataclass(frozen=True)
class FileStatistics:
    """A summary of one labelled file.

    Attributes:
        path: The file.
        checksum: CRC-32 of the file and its labels, which may come from another file.
        fingerprint: Identifies the points, in any order and format.
        label_field: The source of the labels.
        from_las: Whether the labels are the LAS classification field, or were exported from it.
        is_unclassified: See `LabelledCloud.is_unclassified`.
        attributes: The names of the optional attributes that the file has.
        point_counts: The number of points with each code.
        code_samples: (M, 3) a sample of each code's points, in metres.
        spatial: The measurements of the points that are not withheld.
        spatial_without_noise: The same without codes 7 and 18, which applies if the codes prove to be ASPRS codes.
    """

    path: Path
    checksum: int
    fingerprint: ContentFingerprint
    label_field: str
    from_las: bool
    is_unclassified: bool
    attributes: list[str]
    point_counts: dict[int, int]
    code_samples: dict[int, Array]
    spatial: SpatialStatistics
    spatial_without_noise: SpatialStatistics

    @property
    def labelled_count(self) -> int:
        return self.spatial.labelled_count

    def exclude_noise(self) -> FileStatistics:
        """Returns a copy whose `spatial` is `spatial_without_noise`."""
        return dataclasses.replace(self, spatial=self.spatial_without_noise)


def summarize_files(
    paths: dict[str, Path], read_options: ReadOptions, workers: WorkerPool, expects_asprs: bool, legacy: bool
) -> dict[str, FileStatistics | NoLabelsError]:
    """Reads each of `paths` and returns its statistics, or why it has no labels, under the same name.

    Args:
        paths: The files by name.
        read_options: How to read them.
        workers: Reads one file per job.
        expects_asprs: Whether labels outside a LAS classification field may be ASPRS codes.
        legacy: Whether withheld and noise points are measured, as in release 0.1.0.
    """
    job = functools.partial(_summarize_file, read_options, expects_asprs, legacy)
    return dict(zip(paths, workers.map(job, list(paths.values()), "Reading"), strict=True))


def sum_point_counts(files: Iterable[FileStatistics]) -> collections.Counter[int]:
    """Returns the number of points with each code in all `files`."""
    return sum((collections.Counter(file.point_counts) for file in files), collections.Counter())


def compute_weighted_median(files: Collection[FileStatistics], attribute_name: Literal["density", "height"]) -> float:
    """Returns the median of one statistic over `files`, weighted by their labelled point counts."""
    values = [getattr(file.spatial, attribute_name) for file in files]
    weights = [file.labelled_count for file in files]
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def require_same_units(files: Iterable[FileStatistics]) -> None:
    """Raises `InputError` if the scales of two `files` are so far apart that their units must differ."""
    large_files = [file for file in files if file.labelled_count >= _MIN_COMPARED_POINTS]
    if not large_files:
        return
    large_files.sort(key=lambda file: file.spatial.density)
    sparse, dense = large_files[0].spatial, large_files[-1].spatial
    if dense.density > _MAX_DENSITY_RATIO * sparse.density and sparse.height > _MAX_HEIGHT_RATIO * dense.height:
        raise InputError(
            f"{large_files[0].path}: its scale is far from that of {large_files[-1].path} ({sparse.density:.3g} and "
            f"{dense.density:.3g} points per square metre); give both the same units"
        )


def drop_points(cloud: Cloud, mask: Array) -> Cloud:
    """Returns `cloud` without the points in `mask` (N,), and avoids a copy if there are none."""
    return cloud.select(np.flatnonzero(~mask)) if mask.any() else cloud


def _summarize_file(
    read_options: ReadOptions, expects_asprs: bool, legacy: bool, path: Path
) -> FileStatistics | NoLabelsError:
    try:
        labelled = read_options.read_labelled_cloud(path)
    except NoLabelsError as error:
        return error
    label_field = labelled.field
    from_las = label_field == CLASS_FILE_FIELD or labelled.scan.is_asprs_field(label_field)
    is_unclassified = labelled.is_unclassified()
    withheld_mask = labelled.find_excluded_points() & (not legacy)
    noise_mask = withheld_mask
    if (from_las or expects_asprs) and not legacy:
        noise_mask = labelled.find_excluded_points(NOISE_CODES)
    fingerprint = ContentFingerprint.from_xyz(labelled.cloud.xyz)
    cloud = convert_to_metres(labelled.cloud, str(path), read_options.units, read_options.up_axis)
    del labelled  # Releases the file's other fields.

    assert cloud.labels is not None
    codes, counts = np.unique(cloud.labels[cloud.labels >= 0], return_counts=True)
    spatial = _measure_points(drop_points(cloud, withheld_mask), path)
    has_noise = not np.array_equal(noise_mask, withheld_mask)
    return FileStatistics(
        path=path,
        checksum=zlib.crc32(cloud.labels.tobytes(), compute_checksum(path)),
        fingerprint=fingerprint,
        label_field=label_field,
        from_las=from_las,
        is_unclassified=is_unclassified,
        attributes=get_available_attributes(cloud),
        point_counts=dict(zip(codes.tolist(), counts.tolist(), strict=True)),
        code_samples=_sample_codes(cloud.xyz, cloud.labels, codes) if len(codes) <= 2 * MAX_CLASSES else {},
        spatial=spatial,
        spatial_without_noise=_measure_points(drop_points(cloud, noise_mask), path) if has_noise else spatial,
    )


def _sample_codes(xyz: Array, labels: Array, codes: Array) -> dict[int, Array]:
    """Returns, for each of `codes`, a random sample of the points of `xyz` (N, 3) that have it in `labels` (N,)."""
    generator = np.random.default_rng(0)
    samples = {}
    for code in codes.tolist():
        indices = np.flatnonzero(labels == code)
        samples[code] = xyz[generator.choice(indices, min(len(indices), _MAX_SAMPLE_POINTS_PER_CODE), replace=False)]
    return samples


def _measure_points(cloud: Cloud, path: Path) -> SpatialStatistics:
    """Measures `cloud`, which is in metres. If most points are unlabelled, only the labelled ones are measured."""
    unlabelled_mask = np.asarray(cloud.labels) < 0
    if unlabelled_mask.sum() > len(cloud) / 2:
        cloud = drop_points(cloud, unlabelled_mask)
    assert cloud.labels is not None
    statistics = compute_cloud_statistics(cloud.xyz)
    if cloud.units is None:
        require_linear_units(cloud.xyz, statistics, str(path))
    measured_codes = cloud.labels[statistics.point_indices]
    unique_codes, code_indices = np.unique(measured_codes, return_inverse=True)
    mean_heights = np.bincount(code_indices, statistics.heights_above_ground) / np.bincount(code_indices)
    sample_indices = statistics.point_indices[measured_codes >= 0][:: len(measured_codes) // _MAX_SAMPLE_POINTS + 1]
    return SpatialStatistics(
        labelled_count=int(np.count_nonzero(~unlabelled_mask)),
        mean_heights={
            code: height for code, height in zip(unique_codes.tolist(), mean_heights.tolist(), strict=True) if code >= 0
        },
        density=statistics.density,
        height=statistics.height,
        sample_xyz=cloud.xyz[sample_indices],
        sample_codes=cloud.labels[sample_indices],
    )
