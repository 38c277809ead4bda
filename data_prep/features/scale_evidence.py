"""Geometric measurements that indicate a cloud's units and up axis. Lengths are in the cloud's own units."""

import dataclasses

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pointseg.utils.cloud import Array

_POINTS_PER_PATCH = 16
_MIN_POINTS_PER_PATCH = 6
_MAX_PLANAR_VARIANCE_RATIO = 0.06  # Of the variance along a patch's normal to the smaller one in its plane.
_MIN_ALIGNED_COSINE = 0.985  # 10 degrees.
_MAX_WALL_COSINE = 0.2  # Between a wall's normal and z.
_VOXEL_KEY_BITS = 21
_MAX_BOUNDS_POINTS = 5000
_POINTS_PER_COLUMN = 8
_MAX_COLUMN_COUNT = 60_000
_MIN_OBJECT_HEIGHT = 2.0

# Heights above the floor of a room, in metres.
_TABLE_HEIGHTS = (0.65, 0.85)
_FURNITURE_HEIGHTS = (0.25, 1.15)
_HEADROOM_HEIGHTS = (1.25, 2.15)  # Above most furniture, and below lamps and beams.
_WALL_CLEARANCE = 0.2
_LEVEL_THICKNESS = 0.15
_MIN_FLOOR_FRACTION = 0.03  # Of the patches.


@dataclasses.dataclass(frozen=True)
class SurfacePatches:
    """Planes fitted to the points of M voxels. Each counts once, so dense parts of a scan do not dominate.

    Attributes:
        centers: (M, 3) centroids, relative to the cloud's minimum corner.
        normals: (M, 3) unit normals, of arbitrary sign.
        planar_mask: (M,) whether the points are close to their plane.
        size: The side of a voxel.
        bounds: (2, 3) the 1st and 99th percentiles of the points, relative to that corner.
    """

    centers: Array
    normals: Array
    planar_mask: Array
    size: float
    bounds: Array

    def find_facing(self, axis: int) -> Array:
        """Returns the (M,) mask of the planar patches that are perpendicular to `axis`."""
        facing_mask: Array = self.planar_mask & (np.abs(self.normals[:, axis]) > _MIN_ALIGNED_COSINE)
        return facing_mask

    def compute_facing_fraction(self, axis: int) -> float:
        """Returns the fraction of all patches that are planar and perpendicular to `axis`."""
        return np.count_nonzero(self.find_facing(axis)) / max(len(self.centers), 1)

    def compute_wall_fraction(self) -> float:
        """Returns the fraction of all patches that are planar and parallel to z."""
        wall_mask = self.planar_mask & (np.abs(self.normals[:, 2]) < _MAX_WALL_COSINE)
        return np.count_nonzero(wall_mask) / max(len(self.centers), 1)


@dataclasses.dataclass(frozen=True)
class Canopy:
    """The parts of a tile in which several adjacent columns each span a range of heights, as trees do.

    Attributes:
        height: The 90th percentile of their height above the sloping ground; 0 if there are none.
        max_height: The 99th percentile.
        cover: Their fraction of the occupied columns.
    """

    height: float
    max_height: float
    cover: float


@dataclasses.dataclass(frozen=True)
class LargeRoofs:
    """The pitched roofs that have a facet larger than a grid cell.

    Attributes:
        count: The approximate number of roofs.
        cell_count: The number of cells on such facets.
        cover: Their fraction of the cells that have enough points to fit a plane.
    """

    count: int
    cell_count: int
    cover: float


@dataclasses.dataclass(frozen=True)
class RoomProfile:
    """A room along an assumed up axis, in assumed units.

    Attributes:
        height: From the floor to the top, in metres.
        furniture_skew: From -1 to 1: how much more surface is at the height of furniture than just above it.
        table_fraction: The fraction of all patches that are level and at the height of a table.
        table_cover: Their area as a fraction of the room's footprint.
    """

    height: float
    furniture_skew: float
    table_fraction: float
    table_cover: float


def fit_surface_patches(xyz: Array) -> SurfacePatches:
    """Fits a plane in each voxel of `xyz` (N, 3), which is finite. The voxel size adapts to the point spacing."""
    points = np.asfortranarray(xyz - xyz.min(axis=0))
    _, width, length = np.sort(points.max(axis=0))
    min_size = max(length * 2.0 ** (1 - _VOXEL_KEY_BITS), 1e-12)
    size = max(np.sqrt(width * length * _POINTS_PER_PATCH / len(points)), min_size)
    occupied_count = len(np.unique_counts(_compute_voxel_keys(points, size)).values)
    size = max(size * np.sqrt(_POINTS_PER_PATCH * occupied_count / len(points)), min_size)
    _, voxel_indices, counts = np.unique(_compute_voxel_keys(points, size), return_inverse=True, return_counts=True)

    centers = np.column_stack([np.bincount(voxel_indices, values) / counts for values in points.T])
    offsets = [values - center[voxel_indices] for values, center in zip(points.T, centers.T, strict=True)]
    scatter = np.zeros((len(counts), 3, 3))
    for row, column in zip(*np.tril_indices(3), strict=True):
        scatter[:, row, column] = np.bincount(voxel_indices, offsets[row] * offsets[column])
    is_populated = counts >= _MIN_POINTS_PER_PATCH
    variances, directions = np.linalg.eigh(scatter[is_populated])
    planar_mask = variances[:, 0] < _MAX_PLANAR_VARIANCE_RATIO * variances[:, 1]
    bounds = np.percentile(points[:: len(points) // _MAX_BOUNDS_POINTS + 1], [1, 99], axis=0)
    return SurfacePatches(centers[is_populated], directions[:, :, 0], planar_mask, float(size), bounds)


def measure_canopy(xyz: Array, area: float) -> Canopy:
    """Measures the trees of a tile. Walls, cliff edges and wires are too narrow to count.

    Args:
        xyz: (N, 3) finite coordinates without outliers, with z up.
        area: The horizontal area that contains points.
    """
    x, y, z = (values - values.min() for values in xyz.T)
    side = max(np.sqrt(area * _POINTS_PER_COLUMN / len(z)), np.sqrt(x.max() * y.max() / _MAX_COLUMN_COUNT))
    side = max(side, max(x.max(), y.max()) / np.sqrt(_MAX_COLUMN_COUNT) / 10, 1e-12)
    rows, columns = (x / side).astype(np.intp) + 1, (y / side).astype(np.intp) + 1
    shape = rows.max() + 2, columns.max() + 2  # With an empty border.
    min_z, max_z = np.full((2, *shape), np.nan)
    column_indices = rows * shape[1] + columns
    np.fmin.at(min_z.reshape(-1), column_indices, z)
    np.fmax.at(max_z.reshape(-1), column_indices, z)

    heights = np.nan_to_num(max_z - min_z)
    for axis in range(2):
        # The smaller step to an adjacent column is the ground's slope; the larger one may be the edge of an object.
        steps = [np.abs(min_z - np.roll(min_z, shift, axis)) for shift in (1, -1)]
        heights -= np.nan_to_num(np.fmin(*steps))
    neighborhoods = sliding_window_view(heights, (3, 3)).reshape(-1, 9)
    eroded_heights = np.sort(neighborhoods, axis=1)[:, 2]
    canopy_heights = eroded_heights[eroded_heights > _MIN_OBJECT_HEIGHT]
    if not len(canopy_heights):
        return Canopy(0.0, 0.0, 0.0)
    height, max_height = np.percentile(canopy_heights, [90, 99])
    return Canopy(height, max_height, len(canopy_heights) / np.count_nonzero(min_z >= 0))


def measure_large_roofs(xyz: Array, side: float) -> LargeRoofs:
    """Finds the cells of a grid that lie entirely on one facet of a pitched roof, above a high eave.

    Args:
        xyz: (N, 3) finite coordinates without outliers, with z up.
        side: The side of a cell. The eave must be about as high.
    """
    x, y, z = ((values - values.min()) / side for values in xyz.T)
    if (x.max() + 1) * (y.max() + 1) > _MAX_COLUMN_COUNT:
        return LargeRoofs(0, 0, 0.0)
    rows, columns = x.astype(np.intp), y.astype(np.intp)
    border = 3
    shape = rows.max() + 1 + 2 * border, columns.max() + 1 + 2 * border
    cell_indices = (rows + border) * shape[1] + columns + border
    min_z = np.full(shape[0] * shape[1], np.inf)
    np.minimum.at(min_z, cell_indices, z)
    counts = np.bincount(cell_indices)
    cells = np.flatnonzero(counts >= _POINTS_PER_COLUMN)

    def average(values: Array) -> Array:
        means: Array = np.bincount(cell_indices, values)[cells] / counts[cells]
        return means

    mean_x, mean_y, mean_z = average(x), average(y), average(z)
    xx, xy, yy = average(x * x) - mean_x**2, average(x * y) - mean_x * mean_y, average(y * y) - mean_y**2
    xz, yz, zz = average(x * z) - mean_x * mean_z, average(y * z) - mean_y * mean_z, average(z * z) - mean_z**2
    determinant = np.maximum(xx * yy - xy**2, 1e-9)  # 1/144 for points that fill their cell.
    slope_x, slope_y = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    slope = np.maximum(np.hypot(slope_x, slope_y), 1e-9)
    residual_variance = zz - slope_x * xz - slope_y * yz
    facet_mask = (determinant > 0.003) & (residual_variance < 0.03**2) & (slope > 0.25) & (slope < 1.5)

    # Unlike a hillside, a roof ends in a drop below its own plane, and has low ground beyond its ridge too.
    has_eave, has_far_side = np.zeros((2, len(cells)), bool)
    for distance in range(1, border + 1):
        row_steps, column_steps = (np.rint(distance * part / slope).astype(np.intp) for part in (slope_x, slope_y))
        offsets = row_steps * shape[1] + column_steps
        has_eave |= min_z[cells - offsets] < mean_z - distance * slope - 0.85
        has_far_side |= min_z[cells + offsets] < mean_z - 0.5
    roof_cells = cells[facet_mask & has_eave & has_far_side]
    # A roof is counted at its first cell, which has no other within two cells before it.
    nearby_offsets = (np.arange(-2, 1)[:, None] * shape[1] + np.arange(-2, 3)).reshape(-1)
    has_predecessor = np.isin(roof_cells[:, None] + nearby_offsets[nearby_offsets < 0], roof_cells).any(axis=1)
    return LargeRoofs(int(np.count_nonzero(~has_predecessor)), len(roof_cells), len(roof_cells) / max(len(cells), 1))


def measure_room(patches: SurfacePatches, up_axis: int, metres_per_unit: float = 1.0) -> RoomProfile:
    """Measures the room that has `patches`, at least one, assuming `up_axis` (0 to 2) and `metres_per_unit`."""
    centers = patches.centers * metres_per_unit
    low, high = patches.bounds * metres_per_unit
    level_mask = patches.find_facing(up_axis)
    floor = low[up_axis]
    if level_mask.mean() > _MIN_FLOOR_FRACTION:
        floor = _find_floor(centers[level_mask, up_axis], floor, high[up_axis])
    heights = centers[:, up_axis] - floor
    room_height = high[up_axis] - floor

    wall_distances = np.delete(np.minimum(centers - low, high - centers), up_axis, axis=1).min(axis=1)
    interior_heights = heights[wall_distances > _WALL_CLEARANCE]
    headroom = _HEADROOM_HEIGHTS[0], min(_HEADROOM_HEIGHTS[1], room_height - _WALL_CLEARANCE)
    furniture_count = _count_between(interior_heights, _FURNITURE_HEIGHTS)
    headroom_count = _count_between(interior_heights, headroom) * np.ptp(_FURNITURE_HEIGHTS)
    headroom_count /= max(headroom[1] - headroom[0], _LEVEL_THICKNESS)
    # The last term keeps the skew of an empty or sparsely sampled room near zero.
    skew = (furniture_count - headroom_count) / (furniture_count + headroom_count + max(len(centers) / 50, 40))
    if patches.size * metres_per_unit > _FURNITURE_HEIGHTS[1]:  # Such voxels merge furniture with the floor.
        skew = 0.0

    table_count = _count_between(heights[level_mask], _TABLE_HEIGHTS)
    patch_area = (patches.size * metres_per_unit) ** 2
    footprint = max(np.delete(high - low, up_axis).prod(), patch_area)
    return RoomProfile(room_height, skew, table_count / len(centers), table_count * patch_area / footprint)


def _find_floor(levels: Array, low: float, high: float) -> float:
    """Returns the lowest of the (M,) `levels` that many patches share, or `low` if it is not in the lower half."""
    levels = np.sort(levels)
    counts = np.searchsorted(levels, levels + _LEVEL_THICKNESS) - np.arange(len(levels))
    index = np.argmax(counts >= counts.max() / 4)
    last_level = levels[index + max(counts[index] - 1, 0)]
    floor = float(np.median(levels[np.abs(levels - last_level) <= _LEVEL_THICKNESS]))
    return floor if floor < (low + high) / 2 else low


def _count_between(values: Array, bounds: tuple[float, float]) -> int:
    return int(np.count_nonzero((values > bounds[0]) & (values < bounds[1])))


def _compute_voxel_keys(points: Array, size: float) -> Array:
    x, y, z = ((values / size).astype(np.int64) for values in points.T)
    keys: Array = (((x << _VOXEL_KEY_BITS) | y) << _VOXEL_KEY_BITS) | z
    return keys
