"""Random windows of a labelled survey, thinned to random densities and passed through the simulations."""

import dataclasses
import math
from collections.abc import Container

import numpy as np

from pointseg.data_prep.augmentation.transforms import build_rotation_matrix
from pointseg.data_prep.simulation.pipeline import simulate_scene
from pointseg.data_prep.simulation.scene import Scene
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.geometry.voxels import voxelize

_THINNING_PROBABILITY = 0.42
_MAX_SPARSE_DENSITY = 2.0  # Points per square metre.
_REGULAR_OVERSAMPLING = 5  # Candidates for each pulse of a regular pattern.
_STRETCH_RANGE = 0.8, 1.8  # Horizontal. It turns houses into halls, and tiles into wider ones.
_MAX_SIDE = 700.0  # Metres.
_CELL_SIZE = 10.0  # Metres.
_RARITY_EXPONENT = 0.35  # A point is a window's centre in proportion to its code's count to minus this power.
_CENTER_COUNT = 20_000
_MIN_POINT_COUNT = 200


class WindowSampler:
    """Draws simulated windows from one cloud.

    Args:
        cloud: Finite points in metres, with ASPRS codes as labels.
        ground_elevation: (N,) the elevation of the ground under each point.
        class_codes: The classes being learnt, which limit what is simulated.
        min_density: The lower limit of thinning, in points per square metre.
    """

    def __init__(
        self, cloud: Cloud, ground_elevation: Array, class_codes: Container[int], min_density: float = 0.12
    ) -> None:
        order = np.argsort(cloud.xyz[:, 0])
        self._cloud, self._ground_elevation = cloud.select(order), ground_elevation.take(order)
        self._x, self._y = self._cloud.xyz[:, :2].T.copy()
        self._class_codes, self._min_density = class_codes, min_density
        self.point_count = len(cloud)
        cell_count = len(np.unique(self._x // _CELL_SIZE * 2**26 + self._y // _CELL_SIZE))
        self._density = len(cloud) / (cell_count * _CELL_SIZE**2)
        _, code_indices, counts = np.unique(
            np.asarray(self._cloud.labels) & 0xFF, return_inverse=True, return_counts=True
        )
        weights = (counts**-_RARITY_EXPONENT)[code_indices]
        self._centers = np.random.default_rng(0).choice(len(cloud), _CENTER_COUNT, p=weights / weights.sum())

    def draw_window(self, point_count: float, generator: np.random.Generator) -> Cloud | None:
        """Draws a square of about `point_count` points, or fewer at the edge of the cloud.

        Returns None if the square has too few points.
        """
        stretch = math.exp(generator.uniform(*np.log(_STRETCH_RANGE))) if generator.random() < 0.25 else 1.0
        density, keep_fraction = self._density / stretch**2, 1.0
        if generator.random() < _THINNING_PROBABILITY:
            keep_fraction = min(self._min_density / density, 1) ** generator.random()
        side = min(math.sqrt(point_count / (self._density * keep_fraction)), _MAX_SIDE)
        center = self._cloud.xyz[generator.choice(self._centers), :2]
        low = center - side * generator.uniform(0.25, 0.75, 2)
        start, stop = np.searchsorted(self._x, (low[0], low[0] + side))
        indices = start + np.flatnonzero(np.abs(self._y[start:stop] - (low[1] + side / 2)) < side / 2)
        # Sparse surveys are mostly old ones, which recorded fewer returns and were delivered without attributes.
        is_sparse = density * keep_fraction < _MAX_SPARSE_DENSITY
        has_last_returns_only = generator.random() < (0.25 if is_sparse else 0.05)
        if self._cloud.returns is not None and has_last_returns_only:
            indices = indices[self._cloud.returns[indices, 0] >= self._cloud.returns[indices, 1]]
        if keep_fraction < 1:
            indices = self._thin_points(indices, keep_fraction, generator)
        if len(indices) < _MIN_POINT_COUNT:
            return None
        window = self._cloud.select(indices)
        window.xyz[:, :2] *= stretch
        scene = Scene(window, self._ground_elevation.take(indices), generator)
        self._simulate_scene(scene)
        window = scene.to_cloud()
        if generator.random() < (0.4 if is_sparse else 0.12):
            window = dataclasses.replace(window, intensity=None, returns=None)
        elif has_last_returns_only:
            window = dataclasses.replace(window, returns=None)
        if is_sparse and generator.random() < 0.15:  # As map coordinates are once they have been stored in float32.
            steps = generator.choice([1 / 32, 1 / 4, 1 / 2], 2)
            window.xyz[:, :2] = np.rint(window.xyz[:, :2] / steps) * steps
        return window if len(window) >= _MIN_POINT_COUNT else None

    def _simulate_scene(self, scene: Scene) -> None:
        simulate_scene(scene, self._class_codes)

    def _thin_points(self, indices: Array, keep_fraction: float, generator: np.random.Generator) -> Array:
        """Keeps about `keep_fraction` of `indices`: at random, or in the regular rows of a sparser scan."""
        is_regular = keep_fraction < 1 / 2 and generator.random() < 0.6
        candidate_fraction = keep_fraction * (_REGULAR_OVERSAMPLING if is_regular else 1)
        indices = indices[generator.random(len(indices), np.float32) < candidate_fraction]
        if not (is_regular and len(indices)):
            return indices
        aspect, pulses_per_meter = generator.uniform(1, 1.8), math.sqrt(self._density * keep_fraction)
        to_grid = build_rotation_matrix(generator.uniform(0, math.pi)) * (aspect, 1 / aspect, 0) * pulses_per_meter
        xyz = self._cloud.xyz.take(indices, axis=0) - self._cloud.xyz[indices[0]]
        return np.asarray(indices.take(voxelize(xyz, to_grid, np.full(3, 2**12 + 0.5)).kept))
