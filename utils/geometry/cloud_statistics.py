"""Robust estimates of a cloud's extent, density and object height."""

import dataclasses
import functools

import numpy as np

from pointseg.utils.cloud import Array

_MAX_SAMPLE_POINTS = 200_000
_POINTS_PER_CELL = 256
_MIN_POINTS_FOR_OUTLIERS = 20


@dataclasses.dataclass(frozen=True)
class CloudStatistics:
    """Statistics of a cloud without its outliers, in the units of its coordinates.

    Attributes:
        extent: (3,) size of the bounding box.
        area: The horizontal area that contains points.
        density: Points per unit of that area.
        height: The 90th percentile of the height range in a grid cell, which is insensitive to hills.
        point_indices: (M,) the sample on which the statistics were measured.
        heights_above_ground: (M,) each sampled point's height above the lowest point in its cell.
    """

    extent: Array
    area: float
    density: float
    height: float
    point_indices: Array
    heights_above_ground: Array


def sample_point_indices(point_count: int) -> Array:
    """Returns up to 200,000 ascending indices below `point_count`, the same on every call.

    They are random because a fixed stride can align with scan lines.
    """
    if point_count <= _MAX_SAMPLE_POINTS:
        return np.arange(point_count)
    return _draw_point_indices(point_count).copy()


@functools.lru_cache(2)  # Validation, outlier search and the report all sample the same cloud.
def _draw_point_indices(point_count: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(point_count, _MAX_SAMPLE_POINTS, replace=False))


def find_outliers(xyz: Array, reference_xyz: Array | None = None) -> Array:
    """Finds points that are far outside the box of the central 99% of the reference points.

    Args:
        xyz: (N, 3) finite coordinates.
        reference_xyz: (M, 3) finite coordinates; `xyz` by default.

    Returns:
        (N,) mask of the outliers.
    """
    outlier_mask = np.zeros(len(xyz), bool)
    inlier_box = compute_inlier_box(xyz if reference_xyz is None else reference_xyz)
    for values, min_value, max_value in zip(xyz.T, *inlier_box, strict=True):
        outlier_mask |= (values < min_value) | (values > max_value)
    return outlier_mask


def compute_inlier_box(xyz: Array) -> Array:
    """Returns the (2, 3) corners of the box outside which `find_outliers` marks points, for (N, 3) reference points."""
    if len(xyz) < _MIN_POINTS_FOR_OUTLIERS:
        return np.full((2, 3), np.finfo(np.float64).max) * [[-1], [1]]
    sample = xyz.take(sample_point_indices(len(xyz)), axis=0)
    trim_count = max(len(sample) // 200, 1)
    low, high = np.sort(sample, axis=0)[[trim_count, -trim_count - 1]]  # Faster than a partition at two ranks.
    tolerances = np.maximum(high - low, (high - low).max() / 10)
    return np.array([low - tolerances, high + tolerances])


def compute_cloud_statistics(xyz: Array, total_count: int | None = None) -> CloudStatistics:
    """Measures a sample of the finite points of `xyz` (N, 3), which may itself be a sample of `total_count` points."""
    point_indices = sample_point_indices(len(xyz))
    columns = xyz.take(point_indices, axis=0).T.copy()  # NumPy is many times slower along the short axis.
    is_finite = np.isfinite(columns).all(axis=0)
    point_indices, columns = point_indices[is_finite], columns.compress(is_finite, axis=1)
    finite_fraction = len(point_indices) / max(min(len(xyz), _MAX_SAMPLE_POINTS), 1)
    is_inlier = ~find_outliers(columns.T)
    point_indices = point_indices[is_inlier]
    if not len(point_indices):
        return CloudStatistics(np.zeros(3), 0.0, 0.0, 0.0, point_indices, np.zeros(0))
    points = columns.compress(is_inlier, axis=1).T
    points -= points.min(axis=0)
    extent = points.max(axis=0)
    cell_indices, cell_area = _assign_cells(points, extent)
    cell_count = cell_indices.max() + 1
    min_z, max_z = np.full(cell_count, np.inf), np.zeros(cell_count)
    np.minimum.at(min_z, cell_indices, points[:, 2])
    np.maximum.at(max_z, cell_indices, points[:, 2])
    area = float(cell_count * cell_area)
    return CloudStatistics(
        extent=extent,
        area=area,
        density=finite_fraction * (total_count or len(xyz)) / area,
        height=float(np.percentile(max_z - min_z, 90)),
        point_indices=point_indices,
        heights_above_ground=points[:, 2] - min_z[cell_indices],
    )


def _assign_cells(points: Array, extent: Array) -> tuple[Array, float]:
    """Grids `points` (N, 3), which span 0 to `extent`, so that occupied cells have about _POINTS_PER_CELL points.

    Returns:
        Each point's (N,) index among the occupied cells, and the area of a cell.
    """
    target_cell_count = max(len(points) // _POINTS_PER_CELL, 1)
    target_side = max(np.sqrt(extent[0] * extent[1] / target_cell_count), extent[:2].max() / target_cell_count, 1e-12)
    for _ in range(3):  # A corridor or a few patches occupy little of their box, so the first cells are too large.
        grid_shape = np.maximum(np.rint(extent[:2] / target_side), 1)
        sides = np.maximum(extent[:2], 1e-12) / grid_shape
        cell_x, cell_y = (
            np.minimum(np.floor(points[:, axis] / sides[axis]), grid_shape[axis] - 1) for axis in range(2)
        )
        cell_indices = _rank_values(cell_x * grid_shape[1] + cell_y)
        target_side *= np.sqrt((cell_indices.max() + 1) / target_cell_count)
    return cell_indices, float(sides.prod())


def _rank_values(values: Array) -> Array:
    """Returns the index of each of the non-negative whole `values` among the sorted distinct ones."""
    if values.max() >= len(values):
        return np.unique(values, return_inverse=True)[1]
    integers = values.astype(np.intp)
    return np.asarray((np.cumsum(np.bincount(integers) > 0) - 1).take(integers))
