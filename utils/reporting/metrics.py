"""Segmentation metrics from a confusion matrix, whose rows are ground-truth classes and columns predicted classes."""

import dataclasses

import numpy as np

from pointseg.utils.cloud import Array


def compute_confusion_matrix(ground_truth: Array, predicted: Array, num_classes: int) -> Array:
    """Counts the points of each pair of ground-truth and predicted class.

    Args:
        ground_truth: (N,) class indices. Points with a negative index are excluded.
        predicted: (N,) class indices. Points with a negative index are excluded.
        num_classes: The number of classes, C.

    Returns:
        (C, C) point counts.
    """
    labeled_mask = (ground_truth >= 0) & (predicted >= 0)
    flat_indices = ground_truth[labeled_mask].astype(np.int64) * num_classes + predicted[labeled_mask]
    return np.bincount(flat_indices, minlength=num_classes**2).reshape(num_classes, num_classes)


def compute_total_loss(log_probabilities: Array, ground_truth: Array) -> float:
    """Sums the cross-entropy of (N, C) `log_probabilities` over the non-negative indices in (N,) `ground_truth`."""
    point_indices = np.flatnonzero(ground_truth >= 0)
    return float(-log_probabilities[point_indices, ground_truth[point_indices]].sum(dtype=np.float64))


@dataclasses.dataclass(frozen=True)
class Scores:
    """The metrics of one (C, C) `confusion` matrix, as fractions.

    A class that is absent from the ground truth is excluded from the means, and its scores other than precision
    are NaN.
    """

    confusion: Array

    @property
    def points(self) -> Array:
        """(C,) ground-truth point counts."""
        point_counts: Array = self.confusion.sum(axis=1)
        return point_counts

    @property
    def predicted_points(self) -> Array:
        """(C,) predicted point counts."""
        point_counts: Array = self.confusion.sum(axis=0)
        return point_counts

    @property
    def precision(self) -> Array:
        """(C,) correct fraction of each class's predictions; NaN for a class that is never predicted."""
        ratios: Array = self.confusion.diagonal() / np.where(self.predicted_points > 0, self.predicted_points, np.nan)
        return ratios

    @property
    def accuracy(self) -> Array:
        """(C,) recall of each class."""
        return self._divide_true_positives(self.points)

    @property
    def iou(self) -> Array:
        """(C,) intersection over union."""
        return self._divide_true_positives(self.points + self.predicted_points - self.confusion.diagonal())

    @property
    def f1(self) -> Array:
        """(C,) harmonic mean of precision and recall."""
        return self._divide_true_positives((self.points + self.predicted_points) / 2)

    @property
    def overall_accuracy(self) -> float:
        return self.average_over_points(self.confusion.trace())

    @property
    def mean_accuracy(self) -> float:
        return self._average_present_classes(self.accuracy)

    @property
    def mean_iou(self) -> float:
        return self._average_present_classes(self.iou)

    def average_over_points(self, total: float) -> float:
        """Divides `total` by the number of scored points; returns NaN if there are none."""
        return float(total / self.points.sum()) if self.points.any() else np.nan

    def _divide_true_positives(self, denominators: Array) -> Array:
        ratios: Array = self.confusion.diagonal() / np.where(self.points > 0, denominators, np.nan)
        return ratios

    def _average_present_classes(self, class_scores: Array) -> float:
        return float(class_scores[self.points > 0].mean()) if self.points.any() else np.nan
