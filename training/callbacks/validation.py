"""Scoring on held-out samples after each epoch. Requires `runtime.initialize_tensorflow` before import."""

from typing import override

import numpy as np

from pointseg.inference.engines.base import InferenceRunner
from pointseg.inference.engines.tensorflow_engine import create_validation_engine
from pointseg.models.storage.model_file import Model
from pointseg.training.callbacks.base import Callback, EpochResult, ValidationResult
from pointseg.training.data.loader import DataLoader, mask_ambiguous_labels
from pointseg.training.state import TrainingState
from pointseg.utils.cloud import Array
from pointseg.utils.reporting.metrics import Scores, compute_confusion_matrix, compute_total_loss


class Validator(Callback):
    """Scores the current weights of `model` on every sample of `loader`, unless a stop is requested first.

    A prediction is right if `label_sets`, as in `Loss`, allows it for the point's class.
    """

    def __init__(self, model: Model, loader: DataLoader, label_sets: Array | None = None) -> None:
        self._runner = InferenceRunner(model.spec, create_validation_engine(model))
        self._loader = loader
        self._label_sets = label_sets
        self._class_count = model.spec.dataset.num_classes

    @override
    def on_validation(self, state: TrainingState, result: EpochResult) -> None:
        total_loss = 0.0
        confusion = np.zeros((self._class_count, self._class_count), np.int64)
        samples = (sample for batch in self._loader.iterate_in_order() for sample in zip(*batch, strict=True))
        for (_, labels), log_probabilities in self._runner.map(samples, lambda sample: sample[0]):
            if state.stop_request.requested:
                return
            ground_truth = mask_ambiguous_labels(labels, self._class_count)
            predicted = log_probabilities.argmax(axis=1)
            if self._label_sets is not None:
                is_allowed = (ground_truth >= 0) & self._label_sets[ground_truth, predicted]
                ground_truth = np.where(is_allowed, predicted, ground_truth)
            total_loss += compute_total_loss(log_probabilities, ground_truth)
            confusion += compute_confusion_matrix(ground_truth, predicted, self._class_count)
        scores = Scores(confusion)
        result.validation = ValidationResult(scores.average_over_points(total_loss), scores)
