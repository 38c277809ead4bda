"""Estimates a coarse ground level on a sparse grid, and finds the noise far above or below it."""

import itertools
from collections.abc import Callable

import numpy as np

from pointseg.utils.cloud import Array

# Metres beyond most of the nearby points. Masts and towers rise far above them, but no real surface lies far below.
_MAX_DEPTH = 15
_MAX_HEIGHT = 150


def estimate_ground_level(xyz: Array, cell_size: float) -> Array:
    """Returns (N,) ground heights for `xyz` (N, 3): the lowest first percentile of z in 3 x 3 cells of `cell_size`.

    Unlike the minimum, the first percentile is insensitive to low noise.
    """
    return _SparseGrid(xyz, cell_size).reduce_neighborhood(1, np.minimum)


def compute_local_minimum(xyz: Array, cell_size: float) -> Array:
    """Returns the (N,) minimum z in the 3 x 3 cells of `cell_size` around each point of `xyz` (N, 3)."""
    return _SparseGrid(xyz, cell_size).reduce_neighborhood(0, np.minimum)


def find_height_outliers(xyz: Array, cell_size: float) -> Array:
    """Returns the (N,) mask of returns from birds, clouds and multipath in `xyz` (N, 3). Lengths are in metres."""
    z = xyz[:, 2]
    if not len(xyz) or np.ptp(z) < _MAX_DEPTH:
        return np.zeros(len(xyz), bool)
    grid = _SparseGrid(xyz, cell_size)
    is_low = z < grid.reduce_neighborhood(5, np.minimum) - _MAX_DEPTH
    is_high = z > grid.reduce_neighborhood(90, np.maximum) + _MAX_HEIGHT
    return np.asarray(is_low | is_high)


class _SparseGrid:
    """The z values of `xyz` (N, 3), grouped by occupied square cells of `cell_size`."""

    def __init__(self, xyz: Array, cell_size: float) -> None:
        cell_x, cell_y = (np.floor(axis / cell_size) for axis in xyz.T[:2])
        # One padding cell at each end keeps a neighbour's key from wrapping into the next column.
        self._x_stride = np.ptp(cell_y) + 3 if len(xyz) else 0
        keys = cell_x * self._x_stride + cell_y
        self._order = np.argsort(keys, kind="stable")
        self._keys, self._starts = np.unique(keys[self._order], return_index=True)
        self._sorted_z = xyz[:, 2][self._order]

    def reduce_neighborhood(self, percentile: int, reduce: Callable[[Array, Array], Array]) -> Array:
        """Takes the `percentile` of z in each cell, and returns its (N,) `reduce` over each point's 3 x 3 cells."""
        reduced = cell_values = self._compute_percentiles(percentile)
        for offset_x, offset_y in itertools.product((-1, 0, 1), repeat=2):
            neighbor_keys = self._keys + offset_x * self._x_stride + offset_y
            indices = np.minimum(np.searchsorted(self._keys, neighbor_keys), len(self._keys) - 1)
            reduced = np.where(self._keys[indices] == neighbor_keys, reduce(reduced, cell_values[indices]), reduced)
        point_values = np.empty(len(self._order))
        point_values[self._order] = np.repeat(reduced, np.diff(self._starts, append=len(self._order)))
        return point_values

    def _compute_percentiles(self, percentile: int) -> Array:
        if not percentile and len(self._sorted_z):  # Minima are taken on fine grids, where a Python loop is too slow.
            return np.asarray(np.minimum.reduceat(self._sorted_z, self._starts))
        cell_ranks = ((z, len(z) * percentile // 100) for z in np.split(self._sorted_z, self._starts)[1:])
        return np.array([np.partition(z, rank)[rank] for z, rank in cell_ranks])
