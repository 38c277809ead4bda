"""The feature group that relates each point of a vertical surface to that surface above and below it.

Boards, doors and windows differ from their wall by a centimetre or a few, which is slow to learn from coordinates.
"""

from typing import NamedTuple

import numpy as np

from pointseg.data_prep.features.base import FeatureContext, FeatureGroup, Sample
from pointseg.data_prep.sampling import VOXELS_PER_BLOCK
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.voxels import voxelize
from pointseg.utils.system.chunking import map_chunks
from pointseg.utils.system.jit import compile_kernel

# Lengths are in voxels.
_RADIUS = 3.0  # Of the vertical cylinder around a point, and the side of a cell.
_INTERIOR_CELL_RADIUS = 5  # The occupied cells within this many lie mostly on the room's side of an outer wall.
_INTERIOR_DISTANCE = 4.0  # If their centroid is this far from the surface, the side is certain.
_PLANE_TOLERANCE = 0.6
_TOP_STRIP_HEIGHT = 3.0
_LOCAL_HEIGHT = 5.0
_OFFSET_GAIN = 8.0
_MAX_LENGTH = 1e3  # Only noise is farther away.
_MAX_COORDINATE = 1e8
_MAX_NORMAL_Z = 0.4
_MIN_LEVEL_NORMAL_Z = 0.97
_MIN_NORMAL_COSINE = 0.85
_NORMALS_K = 10
_KEYS_PER_ROW = 2**31
_CELLS_PER_CHUNK = 2**10


class VoxelTable(NamedTuple):
    values: Array  # float32 (voxels, channels)
    point_voxels: Array  # (N,) each point's row of `values`.


class WallContext(FeatureGroup[VoxelTable]):
    """Lengths in voxels, which are 0 for a point that is not on a vertical surface.

    They are the distances to the top and the bottom of the point's own plane, then its amplified offsets from the top
    strip of the parallel surfaces and from the nearby part of its plane. Each offset is given as a magnitude, and
    with a sign that is positive towards the room and fades where both sides of the surface were scanned.
    """

    channels = tuple(
        f"wall_{name}" for name in ("top", "bottom", "top_distance", "top_offset", "local_distance", "local_offset")
    )
    is_pointwise = True

    def precompute_state(self, context: FeatureContext) -> VoxelTable:
        point_voxels = np.zeros(len(context.xyz), np.int32)
        if len(context.xyz) < _NORMALS_K:
            return VoxelTable(np.zeros((1, len(self.channels)), np.float32), point_voxels)
        scale = VOXELS_PER_BLOCK / context.block_size
        voxels = voxelize(context.xyz, scale * np.eye(3), np.zeros(3))
        point_voxels[voxels.members] = np.arange(len(voxels.kept), dtype=np.int32).repeat(np.diff(voxels.starts))
        xyz = (scale * context.xyz.take(voxels.kept, axis=0)).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
        normals = context.normal_estimator(xyz, _NORMALS_K)
        rotation = estimate_leveling_rotation(normals)
        return VoxelTable(describe_vertical_surfaces(xyz @ rotation, normals @ rotation), point_voxels)

    def compute_values(self, state: VoxelTable, sample: Sample) -> Array:
        return state.values.take(state.point_voxels.take(sample.point_indices), axis=0)

    def scale_height(self, values: Array, z_scale: float) -> None:
        values[:, :2] *= z_scale


def estimate_leveling_rotation(normals: Array) -> Array:
    """Returns the (3, 3) rotation of row vectors that turns the median of the nearly vertical `normals` (N, 3) to z.

    A handheld scan may be tilted by several degrees, which would give the foot of every wall an offset from its top.
    """
    up_normals = normals[np.abs(normals[:, 2]) > _MIN_LEVEL_NORMAL_Z]
    if not len(up_normals):
        return np.eye(3)
    x, y = np.median(up_normals[:, :2] / up_normals[:, 2:], axis=0)
    cosine = 1 / np.sqrt(1 + x * x + y * y)
    cross_product = cosine * np.array([[0, 0, x], [0, 0, y], [-x, -y, 0]])
    return np.asarray(np.eye(3) + cross_product + cross_product @ cross_product / (1 + cosine))  # Rodrigues' formula.


def describe_vertical_surfaces(xyz: Array, normals: Array) -> Array:
    """Returns the (N, 6) values of `WallContext` for `xyz` (N, 3) in voxels, with unoriented unit `normals` (N, 3)."""
    cells = np.floor(xyz[:, :2] / _RADIUS).astype(np.int64)
    cells -= cells.min(axis=0) - _INTERIOR_CELL_RADIUS
    keys = cells[:, 0] * _KEYS_PER_ROW + cells[:, 1]
    vertical_indices = np.flatnonzero(np.abs(normals[:, 2]) < _MAX_NORMAL_Z)
    vertical_indices = vertical_indices[np.argsort(keys[vertical_indices], kind="stable")]
    directions = normals[vertical_indices, :2] / np.hypot(*normals[vertical_indices, :2].T)[:, None]
    points = np.column_stack([xyz[vertical_indices], directions])
    cell_keys = np.unique(keys)
    starts = np.append(np.searchsorted(keys[vertical_indices], cell_keys), len(points))
    rows = np.zeros((len(points), len(WallContext.channels)), np.float32)
    map_chunks(_describe_cells, len(cell_keys), _CELLS_PER_CHUNK, cell_keys, starts, points, rows)
    values = np.zeros((len(xyz), rows.shape[1]), np.float32)
    values[vertical_indices] = rows
    return values


@compile_kernel
def _describe_cells(start: int, stop: int, cell_keys: Array, starts: Array, points: Array, rows: Array) -> None:
    """Writes the `rows` of the `points` (M, 5: position and horizontal normal) in a range of the occupied cells.

    Cell i has the points from `starts[i]` to `starts[i + 1]`.
    """
    for cell in range(start, stop):
        if starts[cell] == starts[cell + 1]:
            continue
        key, radius = cell_keys[cell], _INTERIOR_CELL_RADIUS
        sum_x = sum_y = cell_count = 0.0
        for step in range(-radius, radius + 1):
            middle_key = key + step * _KEYS_PER_ROW
            first, last = _find_cell_range(cell_keys, middle_key, radius)
            for other in range(first, last):
                sum_x, sum_y, cell_count = sum_x + step, sum_y + cell_keys[other] - middle_key, cell_count + 1
        ranges = np.empty((3, 2), np.int64)
        candidate_count = 0
        for step in range(3):
            first, last = _find_cell_range(cell_keys, key + (step - 1) * _KEYS_PER_ROW, 1)
            ranges[step, 0], ranges[step, 1] = starts[first], starts[last]
            candidate_count += starts[last] - starts[first]
        offsets = np.empty((candidate_count, 3))
        for i in range(starts[cell], starts[cell + 1]):
            count, normal_x, normal_y = _collect_parallel_points(points, i, ranges, offsets)
            interior_distance = _RADIUS * (sum_x * normal_x + sum_y * normal_y) / cell_count
            side = min(max(interior_distance / _INTERIOR_DISTANCE, -1.0), 1.0)
            _describe_point(offsets, count, normal_x, normal_y, side, rows[i])


@compile_kernel
def _find_cell_range(cell_keys: Array, key: int, radius: int) -> tuple[int, int]:
    return int(np.searchsorted(cell_keys, key - radius)), int(np.searchsorted(cell_keys, key + radius + 1))


@compile_kernel
def _collect_parallel_points(points: Array, i: int, ranges: Array, offsets: Array) -> tuple[int, float, float]:
    """Writes `offsets` from point `i` to the parallel points in its cylinder; returns their count and mean normal."""
    count, sum_x, sum_y = 0, 0.0, 0.0
    for step in range(len(ranges)):
        for j in range(ranges[step, 0], ranges[step, 1]):
            x, y = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
            cosine = points[j, 3] * points[i, 3] + points[j, 4] * points[i, 4]
            if x * x + y * y < _RADIUS**2 and abs(cosine) > _MIN_NORMAL_COSINE:
                offsets[count, 0], offsets[count, 1], offsets[count, 2] = x, y, points[j, 2] - points[i, 2]
                count, sum_x, sum_y = count + 1, sum_x + cosine * points[j, 3], sum_y + cosine * points[j, 4]
    length = np.sqrt(sum_x * sum_x + sum_y * sum_y)
    return count, sum_x / length, sum_y / length


@compile_kernel
def _describe_point(offsets: Array, count: int, normal_x: float, normal_y: float, side: float, row: Array) -> None:
    top = bottom = highest = 0.0
    for j in range(count):
        highest = max(highest, offsets[j, 2])
    top_sum = top_weight = local_sum = local_count = 0.0
    for j in range(count):
        distance, z = -(offsets[j, 0] * normal_x + offsets[j, 1] * normal_y), offsets[j, 2]
        if z > highest - _TOP_STRIP_HEIGHT:
            weight = 1 / (_PLANE_TOLERANCE**2 + distance**2) ** 2  # Of a wall's two faces, the nearer one dominates.
            top_sum, top_weight = top_sum + weight * distance, top_weight + weight
        if abs(distance) < _PLANE_TOLERANCE:
            top, bottom = max(top, z), max(bottom, -z)
            if abs(z) < _LOCAL_HEIGHT:
                local_sum, local_count = local_sum + distance, local_count + 1
    top_offset, local_offset = _OFFSET_GAIN * top_sum / top_weight, _OFFSET_GAIN * local_sum / local_count
    row[0], row[1] = min(top, _MAX_LENGTH), min(bottom, _MAX_LENGTH)
    row[2], row[3], row[4], row[5] = abs(top_offset), side * top_offset, abs(local_offset), side * local_offset
