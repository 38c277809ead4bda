"""Chooses the classes, channels, scale and split for a set of labelled files from their statistics."""

import collections
import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from pointseg.data_prep.datasets.discovery import is_in_area, resolve_listed_names
from pointseg.data_prep.features import groups
from pointseg.data_prep.features.terrain_context import TerrainContext
from pointseg.data_prep.labels.class_mapping import CodeSummary, has_asprs_ground
from pointseg.data_prep.labels.label_encoding import LabelEncoding
from pointseg.data_prep.planning.file_selection import is_test_path
from pointseg.data_prep.planning.file_statistics import FileStatistics, compute_weighted_median, sum_point_counts
from pointseg.data_prep.planning.split import LabelSample, Split, choose_split
from pointseg.data_prep.planning.training_files import TrainingFile, find_training_file
from pointseg.data_prep.sampling import SamplingConfig
from pointseg.utils.asprs import NOISE_CODES
from pointseg.utils.errors import InputError
from pointseg.utils.formats.text.contests import SEMANTIC3D_LABEL_SUFFIX

HoldoutSpec = int | Path | None  # An S3DIS test area, a file that lists the test files, or None for the default.

_MAX_NOISE_FRACTION = 0.15  # If more points have codes 7 and 18, they may be a surface in a numbering of the user's.
# Points per square metre. A room has more even when it is thinned to 15 cm; a drone's survey has fewer than the second.
_MAX_SPARSE_AIRBORNE_DENSITY = 60
_MAX_AIRBORNE_DENSITY = 500
_MAX_ROOM_HEIGHT = 6  # Metres.
_MIN_NUM_POINT = 128
_MIN_BLOCK_COUNT = 12
_BLOCK_GEOMETRY_CHANNELS = groups.LocalPosition.channels + groups.LocalHeights.channels


@dataclasses.dataclass(frozen=True)
class InputRequirements:
    """What a network requires of its samples."""

    max_points: int = SamplingConfig.num_point  # Per sample, unless --num_point is set.
    normals: bool = False
    voxels: bool = False  # Crops of voxels instead of blocks of points.


def summarize_codes(files: Collection[FileStatistics], legacy: bool) -> CodeSummary:
    """Returns the codes of all `files`. Noise is left out of the test for ground, since it may be far below it."""
    point_counts = sum_point_counts(files)
    has_little_noise = sum(point_counts[code] for code in NOISE_CODES) <= _MAX_NOISE_FRACTION * point_counts.total()
    mean_heights = collections.defaultdict[int, float](float)
    for file in files:
        for code, height in (file.spatial_without_noise if has_little_noise else file.spatial).mean_heights.items():
            mean_heights[code] += height * file.point_counts[code] / point_counts[code]
    return CodeSummary(
        point_counts,
        from_las=all(file.from_las for file in files),
        has_asprs_ground=has_asprs_ground(point_counts, mean_heights, legacy),
        from_semantic3d=not legacy and all(file.label_field == SEMANTIC3D_LABEL_SUFFIX for file in files),
    )


def is_airborne(files: Collection[FileStatistics]) -> bool:
    """Returns whether the density and the object heights of `files` are those of a survey from the air."""
    is_tall = compute_weighted_median(files, "height") > _MAX_ROOM_HEIGHT
    max_density = _MAX_AIRBORNE_DENSITY if is_tall else _MAX_SPARSE_AIRBORNE_DENSITY
    return compute_weighted_median(files, "density") <= max_density


def choose_channels(
    files: dict[str, FileStatistics], requirements: InputRequirements, uses_terrain_context: bool
) -> tuple[str, ...]:
    """Returns the channels that `requirements` imply, with each attribute that most labelled points have.

    Args:
        uses_terrain_context: Whether voxels get `TerrainContext` instead of `ReliefHeights`.
    """
    channels: tuple[str, ...] = _BLOCK_GEOMETRY_CHANNELS
    if requirements.voxels:
        height_channels = TerrainContext.channels if uses_terrain_context else groups.ReliefHeights.channels
        channels = groups.VoxelPosition.channels + height_channels + groups.AttributeFlags.channels
    total_count = sum(file.labelled_count for file in files.values())
    for group in groups.ATTRIBUTE_GROUPS:
        count = sum(file.labelled_count for file in files.values() if group.attribute_name in file.attributes)
        is_redundant = isinstance(group, groups.ReturnNumber) and groups.Returns.channels[0] in channels
        if count > total_count / 2 and not is_redundant:
            channels += group.channels
    return channels + (groups.Normals.channels if requirements.normals else ())


def choose_sampling(
    files: dict[str, FileStatistics], block_size: float | None, num_point: int | None, max_points: int
) -> SamplingConfig:
    """Chooses whichever of `block_size` (metres) and `num_point` is None.

    A block contains about `max_points` points and is at least a third as wide as the objects are tall, unless the
    data would then have fewer than 12 blocks.
    """
    density = compute_weighted_median(files.values(), "density")
    if not block_size:
        height = compute_weighted_median(files.values(), "height")
        area = sum(file.labelled_count for file in files.values()) / density
        preferred_size = max(math.sqrt((num_point or max_points) / density), height / 3)
        size = max(min(preferred_size, math.sqrt(area / _MIN_BLOCK_COUNT)), math.sqrt(_MIN_NUM_POINT / density))
        block_size = _round_to_series(size, (1, 1.5, 2, 3, 4, 5, 7, 10))
    if not num_point:
        num_point = min(max(2 ** round(math.log2(density * block_size**2)), _MIN_NUM_POINT), max_points)
    return SamplingConfig(block_size, num_point)


def choose_voxel_size(files: dict[str, FileStatistics]) -> float:
    """Returns twice the point spacing in metres, clamped so that objects are 25 to 40 voxels tall.

    The result is at least 0.3 of the spacing, so that voxels have neighbours.
    """
    spacing = compute_weighted_median(files.values(), "density") ** -0.5
    height = compute_weighted_median(files.values(), "height")
    size = max(min(2 * spacing, height / 25), height / 40, 0.3 * spacing)
    return _round_to_series(size, (1, 1.5, 2, 3, 4, 5, 6, 7, 8, 10))


def find_test_files(
    files: Mapping[str, FileStatistics], duplicates: Mapping[str, str], holdout: HoldoutSpec, source: Path
) -> set[str]:
    """Returns the names of the files that `holdout` selects or, by default, that their paths mark as test data.

    Args:
        files: All labelled files in `source`.
        duplicates: See `find_duplicates`. Selecting a duplicate selects its original instead.
        holdout: The test data.
        source: The data directory.

    Returns:
        Some of the files but not all, or by default possibly none.
    """
    if holdout is None:
        names = {name for name, file in files.items() if is_test_path(file.path, source)}
    elif isinstance(holdout, Path):
        names = resolve_listed_names(holdout, files, source)
    else:
        names = {name for name in files if is_in_area(name, holdout)}
    names = {duplicates.get(name, name) for name in names}
    if 0 < len(names) < len(files) - len(duplicates):
        return names
    if holdout is None:
        return set()
    flag = "--test_filelist" if isinstance(holdout, Path) else "--test_area"
    raise InputError(f"{source}: {'every' if names else 'no'} file is a test file with {flag}={holdout}")


def choose_default_split(
    files: Mapping[str, FileStatistics], encoding: LabelEncoding, parent_files: Sequence[TrainingFile], legacy: bool
) -> Split:
    """Returns the split of `choose_split`, except that it avoids what the initial model has seen of `parent_files`."""
    matches = {name: find_training_file(parent_files, file.fingerprint) for name, file in files.items()}
    parent_regions = {name: match.held_out_region for name, match in matches.items() if match}
    samples = {name: _get_uniform_sample(file, encoding) for name, file in files.items()}
    stratified_samples = {name: _get_stratified_sample(file, encoding) for name, file in files.items()}
    split = choose_split(samples, encoding.schema.num_classes, None if legacy else stratified_samples, parent_regions)
    regions = {name: parent_regions.get(name) or region for name, region in split.regions.items()}
    return dataclasses.replace(split, regions=regions)


def _get_uniform_sample(file: FileStatistics, encoding: LabelEncoding) -> LabelSample:
    codes = file.spatial.sample_codes
    weights = np.full(len(codes), file.labelled_count / max(len(codes), 1))
    return LabelSample(file.spatial.sample_xyz, encoding.encode_codes(codes), weights)


def _get_stratified_sample(file: FileStatistics, encoding: LabelEncoding) -> LabelSample:
    sample_sizes = np.array([len(xyz) for xyz in file.code_samples.values()], int)
    codes = np.repeat(np.array(list(file.code_samples), int), sample_sizes)
    weights = np.repeat([file.point_counts[code] for code in file.code_samples] / sample_sizes, sample_sizes)
    xyz = np.concatenate([np.zeros((0, 3)), *file.code_samples.values()])
    return LabelSample(xyz, encoding.encode_codes(codes), weights)


def _round_to_series(value: float, mantissas: Sequence[float]) -> float:
    """Returns the product of one of `mantissas` and a power of ten that is nearest to `value`."""
    decade = 10.0 ** math.floor(math.log10(value))
    mantissa = min(mantissas, key=lambda candidate: abs(candidate * decade - value))
    return float(f"{mantissa * decade:g}")
