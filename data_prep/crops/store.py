"""Stores subsampled labelled clouds in Morton order, so that the points around any position can be read quickly."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.planning.plan import DatasetPlan
from pointseg.data_prep.sampling import SamplingConfig, create_named_generator
from pointseg.utils.asprs import NOISE_CODES, AsprsClass
from pointseg.utils.cloud import UNLABELLED, Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.geometry.voxels import Patches, voxelize
from pointseg.utils.system.workers import WorkerPool

_PATCH_POINTS = 256
_OVERSAMPLING = 2  # Stored points per voxel side, so that each crop can use a voxel grid of its own.
_WINDOW_COUNT = 48  # Simulated windows, divided among the files.
_MIN_WINDOWS_PER_FILE = 6
_WINDOW_POINTS = 100_000
_MIN_SURFACE_POINTS = 200  # Of ground or water, which the simulations build on.
_SIMULATED_WEIGHT = 0.7  # The sampling probability of all of a file's windows, relative to the file's own.
_CODE_BITS = 8  # In a window, a real point's label is stored above the ASPRS code that the simulations read.


@dataclasses.dataclass(frozen=True)
class Shard:
    """The stored training points or held-out points of one file, or one augmented window of it.

    Attributes:
        storage: The point records, or their .npy file.
        patches: The bounding boxes, in voxels, of runs of consecutive records.
        label_counts: (patches, labels) point counts.
        points_per_voxel: The mean number of records in an occupied voxel.
        name: The file's name in the plan.
        is_held_out: Whether the points are excluded from training.
        weight: A factor on the shard's sampling probability.
    """

    storage: Array | Path
    patches: Patches
    label_counts: Array
    points_per_voxel: float
    name: str = ""
    is_held_out: bool = False
    weight: float = 1.0

    def load_records(self) -> Array:
        """Returns or memory-maps the records: `xyz` in voxels, the other channels as `features`, and `label`."""
        return np.asarray(np.load(self.storage, mmap_mode="r")) if isinstance(self.storage, Path) else self.storage


class _Subset(NamedTuple):
    """The points from which one shard is written."""

    cloud: PreparedCloud
    labels: Array  # (N,) for every point of `cloud`.
    point_indices: Array
    is_held_out: bool = False
    weight: float = 1.0


def write_shards(plan: DatasetPlan, directory: Path, workers: WorkerPool, augment: bool) -> list[Shard]:
    """Writes the files of `plan` as shards. Shards without a labelled point are omitted.

    Args:
        plan: The files, their channels and the held-out split.
        directory: An existing directory for the shards.
        workers: Processes one file per job.
        augment: Whether to add windows with simulated terrain, objects and noise, if the files are airborne scans
            with ASPRS codes.
    """

    def write_file_shards(file_index: int) -> list[Shard]:
        name = names[file_index]
        shards = (
            _write_shard(plan, name, subset, directory / f"{file_index}.{subset_index}.npy")
            for subset_index, subset in enumerate(_generate_subsets(plan, name, simulates))
        )
        return [shard for shard in shards if shard is not None]

    names = list(plan.files)
    simulates = augment and plan.is_airborne_survey
    shards_by_file = workers.map(write_file_shards, range(len(names)), "Subsampling")
    shards = [shard for file_shards in shards_by_file for shard in file_shards]
    for is_held_out, purpose in ((False, "training"), (True, "testing")):
        if not any(shard.is_held_out == is_held_out for shard in shards):
            raise InputError(f"{plan.source}: no labelled point is left for {purpose}; see --test_filelist")
    return shards


def _generate_subsets(plan: DatasetPlan, name: str, simulates: bool) -> Iterator[_Subset]:
    """Yields the training points of file `name`, its held-out points, and any simulated windows."""
    cloud, held_out_mask = plan.load_cloud(name)
    codes = np.asarray(cloud.source.labels)
    class_codes = plan.dataset.to_codes(plan.dataset.to_indices(codes))  # After merges.
    heights = _compute_heights(cloud, class_codes) if plan.encoding.uses_heights else None
    labels = plan.encode_labels(name, codes, heights)
    is_learned_noise = np.isin(class_codes, NOISE_CODES) & plan.dataset.asprs
    stored_mask = ~cloud.outlier_mask | is_learned_noise
    yield _Subset(cloud, labels, np.flatnonzero(stored_mask & ~held_out_mask))
    yield _Subset(cloud, labels, np.flatnonzero(stored_mask & held_out_mask), is_held_out=True)
    if simulates:
        asprs_codes = np.where(class_codes == UNLABELLED, codes, class_codes).clip(0, 2**_CODE_BITS - 1)
        packed_labels = (labels - UNLABELLED + 1) << _CODE_BITS | asprs_codes
        source = dataclasses.replace(cloud.source, labels=packed_labels)
        yield from _generate_windows(plan, name, source.select(np.flatnonzero(~held_out_mask & ~cloud.outlier_mask)))


def _compute_heights(cloud: PreparedCloud, class_codes: Array) -> Array | None:
    """Returns (N,) metres above the points whose `class_codes` are a surface, or None if there are none."""
    from pointseg.data_prep.simulation.scene import SURFACE_CODES, estimate_ground_elevation  # SciPy is slow to import.

    surface_mask = np.isin(class_codes, (*SURFACE_CODES, AsprsClass.ROAD)) & ~cloud.outlier_mask
    if not surface_mask.any():
        return None
    return cloud.xyz[:, 2] - estimate_ground_elevation(cloud.xyz.clip(0, cloud.extent), surface_mask)


def _generate_windows(plan: DatasetPlan, name: str, source: Cloud) -> Iterator[_Subset]:
    """Yields simulated windows of `source`: the training points of file `name`, with packed labels."""
    # SciPy is slow to import.
    from pointseg.data_prep.simulation.scene import SURFACE_CODES, estimate_ground_elevation
    from pointseg.data_prep.simulation.windows import WindowSampler

    surface_mask = np.isin(np.asarray(source.labels) % 2**_CODE_BITS, SURFACE_CODES)
    if surface_mask.sum() < _MIN_SURFACE_POINTS:
        return
    sampler = WindowSampler(source, estimate_ground_elevation(source.xyz, surface_mask), plan.dataset.codes)
    generator = create_named_generator(name)
    window_count = max(_MIN_WINDOWS_PER_FILE, _WINDOW_COUNT // len(plan.files))
    for window in filter(None, (sampler.draw_window(_WINDOW_POINTS, generator) for _ in range(window_count))):
        cloud = plan.prepare_cloud(window)
        packed_labels = np.asarray(cloud.source.labels)
        real_labels = (packed_labels >> _CODE_BITS) + UNLABELLED - 1
        is_real = packed_labels >= 2**_CODE_BITS
        labels = np.where(is_real, real_labels, plan.encoding.encode_simulated_codes(packed_labels))
        weight = _SIMULATED_WEIGHT * math.sqrt(len(source) / len(window)) / window_count
        yield _Subset(cloud, labels, np.arange(len(labels)), weight=weight)


def _write_shard(plan: DatasetPlan, name: str, subset: _Subset, path: Path) -> Shard | None:
    """Writes `subset` of file `name` to `path`, or returns None if it has no labelled point."""
    label_count = len(plan.encoding.label_sets)
    shard = build_shard(subset.cloud, subset.labels, subset.point_indices, plan.sampling, plan.channels, label_count)
    if shard is None:
        return None
    np.save(path, shard.load_records())
    return dataclasses.replace(shard, storage=path, name=name, is_held_out=subset.is_held_out, weight=subset.weight)


def build_shard(
    cloud: PreparedCloud,
    labels: Array,
    point_indices: Array,
    sampling: SamplingConfig,
    channels: Sequence[str],
    label_count: int,
) -> Shard | None:
    """Returns a shard in memory of the `point_indices` of `cloud`, or None if none of them is labelled.

    `labels` (N,) are below `label_count`, or negative, and cover every point of `cloud`.
    """
    point_indices = _subsample_points(cloud, point_indices, sampling.voxel_size / _OVERSAMPLING)
    labels = labels.take(point_indices)
    if not (labels >= 0).any():
        return None
    features = cloud.compute_features(point_indices, sampling.block_size, channels)
    record_dtype = np.dtype([("xyz", "f4", 3), ("features", "f2", (features.shape[1] - 3,)), ("label", "i2")])
    records = np.empty(len(point_indices), record_dtype)
    records["xyz"] = features[:, :3]
    records["features"] = features[:, 3:]
    records["label"] = labels
    return Shard(
        storage=records,
        patches=Patches.from_points(features[:, :3].copy(), _PATCH_POINTS),
        label_counts=_count_labels_by_patch(labels, label_count),
        points_per_voxel=len(point_indices) / len(_subsample_points(cloud, point_indices, sampling.voxel_size)),
    )


def _subsample_points(cloud: PreparedCloud, point_indices: Array, voxel_size: float) -> Array:
    """Returns one of `point_indices` per voxel of `voxel_size` metres, in Morton order."""
    voxels = voxelize(cloud.xyz.take(point_indices, axis=0), np.eye(3) / voxel_size, np.zeros(3))
    return point_indices.take(voxels.kept)


def _count_labels_by_patch(labels: Array, label_count: int) -> Array:
    """Returns the (patches, label_count) histogram of the non-negative `labels` (N,)."""
    point_indices = np.flatnonzero(labels >= 0)
    bins = point_indices // _PATCH_POINTS * label_count + labels[point_indices]
    counts = np.bincount(bins, minlength=math.ceil(len(labels) / _PATCH_POINTS) * label_count)
    return counts.reshape(-1, label_count).astype(np.uint16)
