"""Converts the labelled clouds of a dataset plan to an HDF5 directory of blocks."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointseg.data_prep.blocks.builder import FileTask, build_block_directory
from pointseg.data_prep.blocks.reader import CONTENT_FINGERPRINTS_KEY, MANIFEST, BlockStore
from pointseg.data_prep.blocks.writer import Summary
from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.data_prep.labels.class_mapping import ClassMappingConfig
from pointseg.data_prep.planning.heuristics import InputRequirements
from pointseg.data_prep.planning.plan import LEGACY_PLAN_VERSION, PLAN_VERSION, CloudOptions, DatasetPlan, make_plan
from pointseg.data_prep.sampling import create_named_generator, sample_points, split_into_blocks, validate_stride
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import UNFINISHED
from pointseg.utils.system.workers import WorkerPool

AIRBORNE_BLOCK_SIZES = {"us3d": 64.0, "isprs": 32.0}  # Metres: about 8192 points at each data set's density.
_MIN_LABELLED_POINTS = 32  # Per block. It is low because inference also labels sparse blocks.
_MAX_OVERLAPPED_BLOCK_COUNT = 2000  # By default, blocks overlap only in data that has at most this many.


def generate_airborne_blocks(
    dataset: str,
    data_dir: Path,
    output_dir: Path,
    workers: WorkerPool,
    num_point: int,
    *,
    read_options: ReadOptions | None = None,
    block_size: float | None = None,
    stride: float | None = None,
    normals: bool = False,
    seed: int = 0,
    excluded_paths: Sequence[Path] = (),
) -> DatasetPlan:
    """Builds or completes an HDF5 directory, and returns its plan. Most arguments are gen_aerial_h5.py's flags."""
    block_size = block_size or AIRBORNE_BLOCK_SIZES[dataset]
    options = CloudOptions(read_options or ReadOptions(), ClassMappingConfig(dataset), block_size)
    requirements = InputRequirements(normals=normals)
    version = read_directory_plan_version(output_dir)
    plan = make_plan(
        data_dir, options, requirements, [output_dir, *excluded_paths], None, num_point, workers, version=version
    )
    print(plan.describe(), flush=True)
    print(f"{output_dir} holds {write_blocks(plan, output_dir, stride, seed, workers)} blocks")
    return plan


def read_directory_plan_version(directory: Path) -> int:
    """Returns the plan version of the finished HDF5 `directory`, or the current one if it is not finished."""
    if not (directory / MANIFEST).exists() or (directory / UNFINISHED).exists():
        return PLAN_VERSION
    return PLAN_VERSION if CONTENT_FINGERPRINTS_KEY in BlockStore(directory).manifest else LEGACY_PLAN_VERSION


def write_blocks(plan: DatasetPlan, directory: Path, stride: float | None, seed: int, workers: WorkerPool) -> int:
    """Builds or completes an HDF5 directory, and returns its number of blocks.

    Args:
        plan: The files, channels, block size and split.
        directory: The output directory.
        stride: Step between blocks in metres. None: half a block, or one block in a large survey.
        seed: Seed of the point sampling.
        workers: Processes one file per job.
    """
    block_size = plan.sampling.block_size
    if not stride:
        block_count = sum(file.labelled_count for file in plan.files.values()) / (plan.density * block_size**2)
        stride = block_size if block_count > _MAX_OVERLAPPED_BLOCK_COUNT else block_size / 2
    validate_stride(block_size, stride)
    return build_block_directory(_CloudJob(plan, stride, seed), directory, workers)


@dataclasses.dataclass(frozen=True)
class _CloudJob:
    """Implements BlockJob."""

    plan: DatasetPlan
    stride: float
    seed: int

    @property
    def block_shape(self) -> tuple[int, int]:
        return self.plan.sampling.num_point, len(self.plan.channels)

    def create_tasks(self) -> dict[str, FileTask]:
        return {name: _CloudTask(name, self.plan.select_file(name), self.stride, self.seed) for name in self.plan.files}

    def serialize_settings(self) -> dict[str, Any]:
        return self.plan.to_json() | {"stride": self.stride, "seed": self.seed}

    def serialize_provenance(self) -> dict[str, Any]:
        return {CONTENT_FINGERPRINTS_KEY: self.plan.serialize_content_fingerprints()}

    def format_cache_key(self) -> str:
        return str(self.serialize_settings())

    def validate_summaries(self, summaries: Mapping[str, Summary]) -> None:
        block_count = sum(summary["blocks"] for summary in summaries.values())
        held_out_count = sum(summary["held_out_blocks"] for summary in summaries.values())
        if not 0 < held_out_count < block_count:
            block_size = self.plan.sampling.block_size
            suggested_size = max(np.ceil(np.sqrt(8 * _MIN_LABELLED_POINTS / self.plan.density)), 2 * block_size)
            raise InputError(
                f"{self.plan.source}: no {block_size:g} m block for {'training' if held_out_count else 'testing'} "
                f"has {_MIN_LABELLED_POINTS} labelled points; label more, or try --block_size={suggested_size:g}"
            )


@dataclasses.dataclass(frozen=True)
class _CloudTask:
    """Implements FileTask. Held-out blocks come last, and no block crosses the border of a held-out region."""

    name: str
    plan: DatasetPlan
    stride: float
    seed: int

    def compute_checksum(self) -> int:
        return self.plan.files[self.name].checksum

    def generate_blocks(self, checksum: int) -> tuple[Summary, Iterable[tuple[Array, Array]]]:
        sampling, channels = self.plan.sampling, self.plan.channels
        cloud, held_out_mask = self.plan.load_cloud(self.name)
        assert cloud.source.labels is not None
        labels = self.plan.encode_labels(self.name, cloud.source.labels)
        training_blocks = self._find_blocks(cloud.xyz, labels, ~held_out_mask & ~cloud.outlier_mask)
        held_out_blocks = self._find_blocks(cloud.xyz, labels, held_out_mask & ~cloud.outlier_mask)
        blocks = training_blocks + held_out_blocks

        summary = {"blocks": len(blocks), "held_out_blocks": len(held_out_blocks), "crc32": checksum}
        generator = create_named_generator(self.name, self.seed)
        samples = (sample_points(block, sampling.num_point, generator) for block in blocks)
        return summary, (
            (cloud.compute_features(sample, sampling.block_size, channels), labels[sample]) for sample in samples
        )

    def _find_blocks(self, xyz: Array, labels: Array, mask: Array) -> list[Array]:
        """Splits the points in `mask` (N,) into blocks, and returns the indices of those with enough labels."""
        point_indices = np.flatnonzero(mask)
        local_xyz = xyz[point_indices]
        local_xyz -= local_xyz.min(axis=0, initial=np.inf)
        local_blocks = split_into_blocks(local_xyz, self.plan.sampling.block_size, self.stride, _MIN_LABELLED_POINTS)
        blocks = (point_indices[block] for block in local_blocks)
        return [block for block in blocks if np.count_nonzero(labels[block] >= 0) >= _MIN_LABELLED_POINTS]
