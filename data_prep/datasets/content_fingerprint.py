"""Recognises files that contain the same points, whatever their names, formats and point orders."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pointseg.utils.cloud import Array

_MAX_COORDINATE = 1e12  # Larger values are clipped, so that their squares are finite.
_MEAN_TOLERANCE = 2e-3  # Relative to the largest standard deviation.
_SHAPE_TOLERANCE = 1e-3  # Of the correlations, and relative to each standard deviation.
_MIN_STDDEV_RATIO = 0.01  # Limits the tolerances of a flat cloud, whose thin axis is dominated by quantisation.


@dataclasses.dataclass(frozen=True)
class ContentFingerprint:
    """The count and the first two moments of a file's finite points, in the file's units.

    They are compared with a tolerance. A hash would not survive a conversion that changes a LAS file's offset.
    """

    point_count: int
    mean: tuple[float, ...]  # (3,)
    covariance: tuple[float, ...]  # (9,) in row order.

    @classmethod
    def from_xyz(cls, xyz: Array) -> ContentFingerprint:
        """Summarises (N, 3) coordinates."""
        axes = xyz.T.copy()
        if not (finite_mask := np.isfinite(axes).all(axis=0)).all():
            axes = axes[:, finite_mask]
        axes.clip(-_MAX_COORDINATE, _MAX_COORDINATE, out=axes)
        point_count = axes.shape[1]
        mean = axes.sum(axis=1) / max(point_count, 1)
        axes -= mean[:, None]
        covariance = axes @ axes.T / max(point_count, 1)
        return cls(point_count, tuple(mean.tolist()), tuple(covariance.ravel().tolist()))

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> ContentFingerprint:
        """Raises `ValueError` or `TypeError` unless `stored` is 13 numbers."""
        values = np.array(stored, np.float64).reshape(13).tolist()
        return cls(int(values[0]), tuple(values[1:4]), tuple(values[4:]))

    def to_json(self) -> list[float]:
        return [self.point_count, *self.mean, *self.covariance]

    def matches(self, other: ContentFingerprint) -> bool:
        """Returns whether both describe the same points, up to the quantisation of their coordinates."""
        if self.point_count != other.point_count:
            return False
        stddevs = np.sqrt(np.abs(self.covariance[::4]))
        scales = np.maximum(stddevs, _MIN_STDDEV_RATIO * stddevs.max())
        mean_errors = np.abs(np.subtract(self.mean, other.mean))
        covariance_errors = np.abs(np.subtract(self.covariance, other.covariance))
        return bool(
            (mean_errors <= _MEAN_TOLERANCE * stddevs.max()).all()
            and (covariance_errors <= _SHAPE_TOLERANCE * np.outer(scales, scales).ravel()).all()
        )
