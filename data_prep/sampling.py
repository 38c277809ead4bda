"""Splits clouds into full-height square blocks and samples points from them."""

import dataclasses
import math
import os
import zlib

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError

MIN_BLOCK_POINTS = 100
VOXELS_PER_BLOCK = 20
MAX_OVERLAP = 20  # Limit of block_size / stride. Each point is stored about (block_size / stride)² times.
_MAX_DENSE_WINDOW_COUNT = 256  # With more windows along an axis, empty ones are skipped without being tested.


@dataclasses.dataclass(frozen=True)
class SamplingConfig:
    """The scale and size of a network's samples.

    Attributes:
        block_size: Side of a block in metres. For a network that reads voxels, it only defines `voxel_size`.
        num_point: Points in a sample.
        unit: Metres per unit of the network's ball query radii.
    """

    block_size: float = 1.0
    num_point: int = 4096
    unit: float = 1.0

    @property
    def voxel_size(self) -> float:
        """Side of a voxel in metres."""
        return self.block_size / VOXELS_PER_BLOCK


def validate_stride(block_size: float, stride: float) -> None:
    """Raises InputError if `stride` is so small a fraction of `block_size` that the blocks would fill the disk."""
    if block_size > MAX_OVERLAP * stride:
        raise InputError(
            f"--stride must be at least 1/{MAX_OVERLAP} of --block_size={block_size:g}; received {stride:g}"
        )


def create_named_generator(name: str, *seeds: int) -> np.random.Generator:
    """Seeds a generator with a file's `name` and `seeds`, so that its draws are independent of the other files."""
    return np.random.default_rng([zlib.crc32(os.fsencode(name)), *seeds])


def split_into_blocks(xyz: Array, block_size: float, stride: float, min_points: int = MIN_BLOCK_POINTS) -> list[Array]:
    """Splits points into blocks as the original PointNet does: from (0, 0), x outermost, both edges inclusive.

    The run time depends on the number of points, not on their extent.

    Args:
        xyz: (N, 3) coordinates in metres.
        block_size: Side of a block in metres.
        stride: Step between blocks in metres.
        min_points: Blocks with fewer points are dropped.

    Returns:
        The ascending point indices of each block.
    """
    if not len(xyz):
        return []
    x, y = xyz[:, 0].copy(), xyz[:, 1].copy()
    max_y = y.max()
    return [
        strip[block]
        for strip in _split_into_windows(x, x.max(), block_size, stride, min_points)
        for block in _split_into_windows(y[strip], max_y, block_size, stride, min_points)
    ]


def _split_into_windows(values: Array, max_value: float, size: float, stride: float, min_points: int) -> list[Array]:
    """Returns the indices of the `values` in each interval [i * stride, i * stride + size] that has `min_points`."""
    window_count = max(math.ceil((max_value - size) / stride), 0) + 1
    if window_count <= _MAX_DENSE_WINDOW_COUNT:
        candidates = np.arange(window_count)
    else:
        # A window with `min_points` values contains one of every `min_points` sorted values.
        cells = np.unique(np.sort(values)[::min_points] // stride)
        offsets = np.arange(-math.ceil(size / stride) - 1, 2)
        candidates = np.unique(np.clip(cells[:, None] + offsets, 0, window_count - 1))
    windows = (np.flatnonzero((values >= start) & (values <= start + size)) for start in candidates * stride)
    return [indices for indices in windows if len(indices) >= min_points]


def sample_points(point_indices: Array, num_point: int, generator: np.random.Generator) -> Array:
    """Draws `num_point` of a block's `point_indices` as the original PointNet does.

    A larger block is sampled with replacement. A smaller one keeps all its points and is padded with duplicates.
    """
    if len(point_indices) > num_point:
        return generator.choice(point_indices, num_point)
    return np.concatenate([point_indices, generator.choice(point_indices, num_point - len(point_indices))])


def partition_into_samples(xyz: Array, sampling: SamplingConfig) -> list[Array]:
    """Assigns each of the (N, 3) points `xyz` to exactly one sample.

    Returns:
        The point indices of each sample: at most `sampling.num_point`, drawn uniformly from one block.
    """
    if not len(xyz):
        return []
    xy = xyz[:, :2] - np.minimum([xyz[:, 0].min(), xyz[:, 1].min()], 0)
    last_cell = np.maximum(np.ceil(np.array([axis.max() for axis in xy.T]) / sampling.block_size) - 1, 0)
    cells = np.minimum(np.floor(xy / sampling.block_size), last_cell)
    keys = cells[:, 0] * (last_cell[1] + 1) + cells[:, 1]
    order = np.argsort(keys, kind="stable")
    generator = np.random.default_rng(0)
    blocks = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return [
        sample
        for block in blocks
        for sample in np.array_split(generator.permutation(block), math.ceil(len(block) / sampling.num_point))
    ]
