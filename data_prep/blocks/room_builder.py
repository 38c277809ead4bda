"""Converts S3DIS .npy rooms to an HDF5 directory of blocks, with the original PointNet's blocks and channels."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pointseg.data_prep.blocks.builder import FileTask, build_block_directory
from pointseg.data_prep.blocks.writer import Summary
from pointseg.data_prep.datasets.discovery import find_rooms_in_directory
from pointseg.data_prep.features.base import NormalEstimator
from pointseg.data_prep.features.groups import get_s3dis_channels
from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.data_prep.sampling import (
    MIN_BLOCK_POINTS,
    create_named_generator,
    sample_points,
    split_into_blocks,
    validate_stride,
)
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.room import read_room
from pointseg.utils.geometry.normals import estimate_normals
from pointseg.utils.geometry.pcl_normals import DEFAULT_PYTHON, estimate_normals_with_pcl
from pointseg.utils.system.files import compute_checksum
from pointseg.utils.system.workers import WorkerPool

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class BlockConfig:
    """The settings of `gen_indoor3d_h5`. Lengths are in metres, and `normals_k=None` omits the normals."""

    block_size: float = 1.0
    stride: float = 0.5
    num_point: int = 4096
    normals_k: int | None = 10
    normals_backend: str = "builtin"
    seed: int = 0

    @property
    def channels(self) -> tuple[str, ...]:
        return get_s3dis_channels(bool(self.normals_k))

    def to_json(self) -> dict[str, Any]:
        """Returns the manifest's entries. Fingerprints and part names depend on the keys and their order."""
        return {
            "block_size": self.block_size,
            "stride": self.stride,
            "num_point": self.num_point,
            "normals_k": self.normals_k,
            "normals_backend": self.normals_backend,
            "seed": self.seed,
        }


def generate_blocks(
    data_dir: Path,
    output_dir: Path,
    config: BlockConfig,
    workers: WorkerPool = WorkerPool(),
    pcl_python: str = DEFAULT_PYTHON,
) -> int:
    """Builds or completes an HDF5 directory, and returns its number of blocks.

    Args:
        data_dir: A directory that is searched recursively for .npy rooms.
        output_dir: The output directory.
        config: The block and normal settings.
        workers: Processes one room per job.
        pcl_python: The interpreter for the `pcl` normals backend.
    """
    validate_stride(config.block_size, config.stride)
    normal_estimator: NormalEstimator = estimate_normals
    if config.normals_backend == "pcl":
        normal_estimator = functools.partial(estimate_normals_with_pcl, python=pcl_python)
    job = _RoomJob(data_dir, find_rooms_in_directory(data_dir), config, normal_estimator)
    return build_block_directory(job, output_dir, workers)


@dataclasses.dataclass(frozen=True)
class _RoomJob:
    """Implements BlockJob."""

    data_dir: Path
    room_paths: dict[str, Path]
    config: BlockConfig
    normal_estimator: NormalEstimator

    @property
    def block_shape(self) -> tuple[int, int]:
        return self.config.num_point, len(self.config.channels)

    def create_tasks(self) -> dict[str, FileTask]:
        return {name: _RoomTask(path, self.config, self.normal_estimator) for name, path in self.room_paths.items()}

    def serialize_settings(self) -> dict[str, Any]:
        return {"dataset": S3DIS.name, **self.config.to_json()}

    def serialize_provenance(self) -> dict[str, Any]:
        return {}

    def format_cache_key(self) -> str:
        return f"Recipe({', '.join(f'{key}={value!r}' for key, value in self.config.to_json().items())})"

    def validate_summaries(self, summaries: Mapping[str, Summary]) -> None:
        block_size = self.config.block_size
        empty_names = [name for name, summary in summaries.items() if not summary["blocks"]]
        for name in empty_names:
            cause = _describe_empty_room(summaries[name], block_size)
            _logger.warning("%s: gave no block, because %s", self.room_paths[name], cause)
        if len(empty_names) == len(summaries):
            suggested_size = max(_estimate_min_block_size(summaries.values()), 2 * block_size)
            raise InputError(f"{self.data_dir}: no room gave a block; try --block_size={suggested_size:g}")


@dataclasses.dataclass(frozen=True)
class _RoomTask:
    """Implements FileTask."""

    path: Path
    config: BlockConfig
    normal_estimator: NormalEstimator

    def compute_checksum(self) -> int:
        return compute_checksum(self.path)

    def generate_blocks(self, checksum: int) -> tuple[Summary, Iterable[tuple[Array, Array]]]:
        config, block_size = self.config, self.config.block_size
        room = PreparedCloud.from_cloud(read_room(self.path), keep_origin_within=block_size)
        blocks = split_into_blocks(room.xyz, block_size, config.stride)
        if blocks:
            room = room.precompute_features(config.channels, block_size, config.normals_k, self.normal_estimator)
        assert room.source.labels is not None
        labels = S3DIS.to_indices(room.source.labels)
        if unknown_count := np.count_nonzero(labels < 0):
            _logger.warning("%s: %d points have a label outside 0-12; training ignores them", self.path, unknown_count)

        summary = {
            "crc32": checksum,
            "points": len(room.xyz),
            "extent": room.extent.round(3).tolist(),
            "blocks": len(blocks),
            "points_per_m2": float(np.median([len(block) for block in blocks] or [0])) / block_size**2,
        }
        generator = create_named_generator(self.path.stem, config.seed)
        samples = (sample_points(block, config.num_point, generator) for block in blocks)
        return summary, (
            (room.compute_features(sample, block_size, config.channels), labels[sample]) for sample in samples
        )


def _describe_empty_room(summary: Summary, block_size: float) -> str:
    point_count = summary["points"]
    if point_count < MIN_BLOCK_POINTS:
        return f"it has {point_count} points and a block needs {MIN_BLOCK_POINTS}"
    width, depth, _ = summary["extent"]
    return (
        f"no {block_size:g} m square holds {MIN_BLOCK_POINTS} of its {point_count} points over {width:g} x {depth:g} m"
    )


def _estimate_min_block_size(summaries: Iterable[Summary]) -> float:
    """Returns the size in whole metres at which the densest room's blocks average twice MIN_BLOCK_POINTS."""
    area_per_point = min(np.prod(summary["extent"][:2]) / max(summary["points"], 1) for summary in summaries)
    return float(np.ceil(np.sqrt(2 * MIN_BLOCK_POINTS * area_per_point)))
