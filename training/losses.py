"""The training loss and its class weights."""

import dataclasses

import numpy as np
from keras import ops

from pointseg.models.families import Tensor
from pointseg.training.preparation import PreparedRun
from pointseg.utils.cloud import Array

_MAX_CLASS_WEIGHT = 10
_MASKED_LOGIT_OFFSET = -1e4  # Added to the logits of the classes that a label excludes.


@dataclasses.dataclass(frozen=True, eq=False)
class Loss:
    """Cross-entropy, as a weighted mean over the labelled points. Negative labels mark unlabelled points.

    Attributes:
        label_weights: (label count,) weights, or None for equal weights.
        smoothing: The label smoothing, in [0, 1).
        label_sets: A boolean (label count, class count) mask of the classes that are correct for each label. None
            means that labels are class indices.
        teacher_class_mask: (class count,) marks the classes that a teacher predicts. For a label that allows only
            those, the target is the teacher's distribution over the allowed classes, so that what the label leaves
            open stays as it was.
        teacher_weight: The weight, in such a target, of the teacher's distribution over all of its classes.
    """

    label_weights: Array | None = None
    smoothing: float = 0.0
    label_sets: Array | None = None
    teacher_class_mask: Array | None = None
    teacher_weight: float = 0.0

    def compute_point_weights(self, labels: Tensor) -> Tensor:
        """Returns each point's weight in the mean. They have the shape of `labels`, and sum to 1 or to 0."""
        weights = ops.cast(labels >= 0, "float32")
        if self.label_weights is not None:
            weights *= ops.take(self.label_weights, ops.maximum(labels, 0))
        return weights / ops.maximum(ops.sum(weights), 1.0)

    def compute_weighted_sum(
        self, logits: Tensor, labels: Tensor, point_weights: Tensor, teacher_logits: Tensor = None
    ) -> Tensor:
        """Returns the weighted sum of the losses. Both logits are (..., class count); the others are (...)."""
        labels = ops.maximum(labels, 0)
        is_correct = np.eye(logits.shape[-1], dtype=bool) if self.label_sets is None else self.label_sets
        offsets = ops.take(np.float32(_MASKED_LOGIT_OFFSET) * ~is_correct, labels, axis=0)
        target = ops.logsumexp(logits + offsets, axis=-1)
        if self.teacher_class_mask is not None:
            is_distilled = ops.take(~is_correct[:, ~self.teacher_class_mask].any(axis=1), labels)
            teacher_logits += np.float32(_MASKED_LOGIT_OFFSET) * ~self.teacher_class_mask
            probabilities = (1 - self.teacher_weight) * ops.softmax(teacher_logits + offsets)
            probabilities += self.teacher_weight * ops.softmax(teacher_logits)
            target = ops.where(is_distilled, ops.sum(probabilities * logits, axis=-1), target)
        losses = ops.logsumexp(logits, axis=-1) - (1 - self.smoothing) * target - self.smoothing * ops.mean(logits, -1)
        return ops.sum(losses * point_weights)

    def count_correct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Returns the number of points that are labelled with a class, and whose label allows their top class."""
        predicted = ops.argmax(logits, axis=-1)
        if self.label_sets is None:
            return ops.count_nonzero(predicted == labels)
        class_count = logits.shape[-1]
        is_allowed = ops.take(self.label_sets.ravel(), ops.maximum(labels, 0) * class_count + predicted)
        return ops.count_nonzero(is_allowed & (labels >= 0) & (labels < class_count))


def create_loss(run: PreparedRun, teacher_class_mask: Array | None = None) -> Loss:
    """Returns the loss that the flags and the architecture of `run` specify."""
    architecture = run.spec.architecture
    label_weights = run.label_weights
    if run.config.weight_rare_classes:
        label_weights = compute_rare_class_weights(run.training_loader.count_labels())
    elif architecture.uses_pointnet2_training:
        label_weights = compute_pointnet2_class_weights(run.training_loader.count_labels())
    smoothing = architecture.label_smoothing if run.label_smoothing is None else run.label_smoothing
    return Loss(label_weights, smoothing, run.label_sets, teacher_class_mask, run.config.distillation_weight or 0.0)


def compute_rare_class_weights(counts: Array) -> Array:
    """Returns the inverse square root of each frequency in `counts`: 1 for the commonest class, and at most 10."""
    return np.asarray(np.minimum(np.sqrt(counts.max() / np.maximum(counts, 1)), _MAX_CLASS_WEIGHT), np.float32)


def compute_pointnet2_class_weights(counts: Array) -> Array:
    """Returns PointNet++'s weight, 1 / ln(1.2 + frequency), for each class in `counts`."""
    return np.asarray(1 / np.log(1.2 + counts / max(counts.sum(), 1)), np.float32)
