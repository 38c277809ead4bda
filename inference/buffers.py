"""The context around the points to label: a near buffer for the network, and a thinned far one for terrain features."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pointseg.data_prep.features.terrain_context import TerrainContext
from pointseg.models.spec import ModelSpec
from pointseg.utils.cloud import UNLABELLED, Array, Cloud
from pointseg.utils.system.jit import compile_kernel

# In units of the model's block size.
_NEAR_WIDTH = 2.4
_TERRAIN_NEAR_WIDTH = 1.8  # The density statistics of `TerrainContext` read every point within 1.7.
_TERRAIN_FAR_WIDTH = 8.5
_TERRAIN_CELL_SIZE = 0.1

_POINTS_PER_FAR_CELL = 4  # With this many, the cell's robust minimum still skips its lowest point.
_MAX_CELL_INDEX = 2.0**30
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing.
_FILL_VALUES = {"rgb": 128, "labels": UNLABELLED, "intensity": 0, "returns": 0}


class BufferWidths(NamedTuple):
    """Distances in metres from the points to label.

    Attributes:
        near: Every point within it is context for the network.
        far: The lowest points of each cell within it are context for the features. Equal to `near` if none reads them.
        cell_size: The side of such a cell.
    """

    near: float
    far: float
    cell_size: float

    @classmethod
    def from_spec(cls, spec: ModelSpec, width: float | None = None) -> BufferWidths:
        """Returns the widths that the model of `spec` needs or, if `width` is given, those that extend to it."""
        block_size = spec.sampling.block_size
        cell_size = _TERRAIN_CELL_SIZE * block_size
        if TerrainContext.channels[0] in spec.channels:
            far_width = _TERRAIN_FAR_WIDTH * block_size if width is None else width
            return cls(min(_TERRAIN_NEAR_WIDTH * block_size, far_width), far_width, cell_size)
        near_width = _NEAR_WIDTH * block_size if width is None else width
        return cls(near_width, near_width, cell_size)


class Buffer(NamedTuple):
    """The `near` and the thinned `far` points around a cloud."""

    near: Cloud
    far: Cloud


def concatenate_clouds(clouds: Sequence[Cloud]) -> Cloud:
    """Returns the points of all `clouds`, with the class, attributes and units of the first."""
    parts = [conform_cloud(cloud, clouds[0]).get_arrays() for cloud in clouds]
    arrays: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return dataclasses.replace(clouds[0], **arrays)


def conform_cloud(cloud: Cloud, template: Cloud) -> Cloud:
    """Returns the points of `cloud` with exactly the attributes and dtypes of `template`. Missing ones are neutral."""
    available = cloud.get_arrays()
    arrays: dict[str, Any] = {
        name: available[name].astype(example.dtype, copy=False)
        if name in available
        else np.full((len(cloud), *example.shape[1:]), _FILL_VALUES[name], example.dtype)
        for name, example in template.get_arrays().items()
    }
    return dataclasses.replace(template, **arrays)


def find_lowest_points(xyz: Array, cell_size: float | Array) -> Array:
    """Returns the ascending indices of the few lowest points in each cell.

    Args:
        xyz: (N, 3) finite positions.
        cell_size: The side of a cell, or its (2,) sides, in the units of x and y.
    """
    cell_width, cell_depth = np.broadcast_to(np.asarray(cell_size, np.float64), 2)
    index_bits = (2 * len(xyz) + 1).bit_length()
    return np.flatnonzero(_mark_lowest_points(np.ascontiguousarray(xyz), 1 / cell_width, 1 / cell_depth, index_bits))


@compile_kernel
def _mark_lowest_points(xyz: Array, x_scale: float, y_scale: float, index_bits: int) -> Array:
    """Returns an (N,) mask. Cells are in a hash table of 2 ** `index_bits` slots, so their extent costs no memory."""
    slots = np.zeros(1 << index_bits, np.int32)  # The cell's index plus 1.
    keys = np.empty(len(xyz), np.int64)
    lowest_indices = np.empty((len(xyz), _POINTS_PER_FAR_CELL), np.int32)  # By ascending z.
    lowest_z = np.empty((len(xyz), _POINTS_PER_FAR_CELL))
    cell_count = 0
    for index in range(len(xyz)):
        column = np.int64(np.floor(min(max(xyz[index, 0] * x_scale, -_MAX_CELL_INDEX), _MAX_CELL_INDEX)))
        row = np.int64(np.floor(min(max(xyz[index, 1] * y_scale, -_MAX_CELL_INDEX), _MAX_CELL_INDEX)))
        key = (column << 32) + row
        slot = np.int64(np.uint64(key) * _HASH_MULTIPLIER >> np.uint64(64 - index_bits))
        while slots[slot] and keys[slots[slot] - 1] != key:
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            keys[cell_count] = key
            for rank in range(_POINTS_PER_FAR_CELL):
                lowest_indices[cell_count, rank], lowest_z[cell_count, rank] = -1, np.inf
            cell_count += 1
            slots[slot] = cell_count
        cell, z = slots[slot] - 1, xyz[index, 2]
        rank = _POINTS_PER_FAR_CELL - 1
        if z < lowest_z[cell, rank]:
            while rank and z < lowest_z[cell, rank - 1]:
                lowest_indices[cell, rank], lowest_z[cell, rank] = (
                    lowest_indices[cell, rank - 1],
                    lowest_z[cell, rank - 1],
                )
                rank -= 1
            lowest_indices[cell, rank], lowest_z[cell, rank] = index, z
    mask = np.zeros(len(xyz), np.bool_)
    for point_index in lowest_indices[:cell_count].ravel():
        if point_index >= 0:
            mask[point_index] = True
    return mask
