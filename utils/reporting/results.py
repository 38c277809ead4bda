"""The schema of `metrics.json`: scores, with the data, protocol and models that produced them."""

import dataclasses
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.reporting.metrics import Scores
from pointseg.utils.system.files import require_version, translate_read_errors, write_json

FORMAT_VERSION = 1
METRICS_NAME = "metrics.json"

# The keys are stored in metrics.json, so they are independent of the attribute names of `Scores`.
_METRIC_GETTERS: dict[str, Callable[[Scores], Array | float]] = {
    "overall_accuracy": lambda scores: scores.overall_accuracy,
    "mean_accuracy": lambda scores: scores.mean_accuracy,
    "mean_iou": lambda scores: scores.mean_iou,
    "points": lambda scores: scores.points,
    "predicted_points": lambda scores: scores.predicted_points,
    "accuracy": lambda scores: scores.accuracy,
    "precision": lambda scores: scores.precision,
    "iou": lambda scores: scores.iou,
    "f1": lambda scores: scores.f1,
}
SUMMARY_METRICS = ("overall_accuracy", "mean_accuracy", "mean_iou")
CLASS_METRICS = ("accuracy", "precision", "iou", "f1")


@dataclasses.dataclass(frozen=True)
class EvaluationResult:
    """The confusion matrices of one evaluation, and their provenance.

    Attributes:
        protocol: `all_points`, `sampled`, or `dumps` for pooled `_pred.txt` files.
        classes: The C class names.
        confusions: (R, C, C) confusion matrices, one for each of R repeats, summed over the files.
        rooms: The names of the scored files.
        models: For each fold, its entry of `models` in metrics.json: path, network, evaluation and training.
        no_clutter: Whether the clutter class was excluded from the predictions.
    """

    protocol: str
    classes: tuple[str, ...]
    confusions: Array
    rooms: tuple[str, ...]
    models: tuple[dict[str, Any], ...] = ()
    no_clutter: bool = False

    def compute_repeat_scores(self, metric: str) -> Array:
        """Computes `metric` for each repeat.

        Args:
            metric: One of `SUMMARY_METRICS` or `CLASS_METRICS`, or the counts `points` or `predicted_points`.

        Returns:
            (R,) values of a summary metric, otherwise (R, C) values.
        """
        get_metric = _METRIC_GETTERS[metric]
        return np.array([get_metric(Scores(confusion)) for confusion in self.confusions])

    def mean(self, metric: str) -> Any:
        """Averages `metric` over the repeats. A class counts only in the repeats in which its score is defined."""
        return np.ma.filled(np.ma.masked_invalid(self.compute_repeat_scores(metric)).mean(axis=0), np.nan)[()]

    def save(self, path: Path) -> None:
        """Writes metrics.json to `path` atomically."""
        repeats = (dataclasses.replace(self, confusions=confusion[None]) for confusion in self.confusions)
        content = {
            "format_version": FORMAT_VERSION,
            "protocol": self.protocol,
            "no_clutter": self.no_clutter,
            "means_are_over": [name for name, count in zip(self.classes, self.mean("points"), strict=True) if count],
            **self._serialize_scores(),
            "rooms": self.rooms,
            "models": self.models,
            "repeats": [repeat._serialize_scores() for repeat in repeats],
        }
        write_json(path, content)

    @classmethod
    def load(cls, path: Path) -> EvaluationResult:
        """Reads a metrics.json; `path` is the file or its directory."""
        path = path / METRICS_NAME if path.is_dir() else path
        with translate_read_errors(path, METRICS_NAME):
            content = json.loads(path.read_bytes())
            require_version(path, content["format_version"], FORMAT_VERSION)
            classes = tuple(content["classes"])
            confusions = np.array([repeat["confusion_matrix"] for repeat in content["repeats"]], np.int64)
            return cls(
                protocol=content["protocol"],
                classes=classes,
                confusions=confusions.reshape(len(confusions), len(classes), len(classes)),
                rooms=tuple(content["rooms"]),
                models=tuple(content["models"]),
                no_clutter=content["no_clutter"],
            )

    def format_table(self) -> str:
        """Formats the class metrics, the summary metrics and the provenance as plain text."""
        width = max(map(len, (*self.classes, "class")))
        lines = [f"{'class':<{width}} {'points':>11} {'accuracy':>9} {'precision':>9} {'IoU':>9} {'F1':>9}"]
        lines[0] += f" {'predicted':>11}"
        for name, (point_count, *scores, predicted_count) in self.format_class_scores().items():
            cells = " ".join(f"{score:>9}" for score in scores)
            lines.append(f"{name:<{width}} {point_count:>11} {cells} {predicted_count:>11}")
        overall_accuracy, mean_accuracy, mean_iou = (format_percent(self.mean(metric)) for metric in SUMMARY_METRICS)
        lines += [
            "",
            f"overall accuracy {overall_accuracy}, mean accuracy {mean_accuracy}, mIoU {mean_iou}",
            *self.format_notes(),
        ]
        return "\n".join(lines)

    def format_class_scores(self) -> dict[str, list[str]]:
        """Formats each class's ground-truth point count, `CLASS_METRICS` and predicted point count, by class name."""
        columns = [
            [f"{count:,.0f}" for count in self.mean("points")],
            *([format_percent(score) for score in self.mean(metric)] for metric in CLASS_METRICS),
            [f"{count:,.0f}" for count in self.mean("predicted_points")],
        ]
        return {name: cells for name, *cells in zip(self.classes, *columns, strict=True)}

    def format_notes(self) -> list[str]:
        """States the protocol, any classes that were predicted but are absent, and the training."""
        counts = zip(self.classes, self.mean("points"), self.mean("predicted_points"), strict=True)
        absent_classes = [name for name, true_count, predicted_count in counts if predicted_count and not true_count]
        notes = [self.describe_protocol()]
        if absent_classes:
            notes.append(f"Predicted but absent from the ground truth: {', '.join(absent_classes)}.")
        return [*notes, self.describe_training()]

    def describe_protocol(self) -> str:
        """States the protocol, the number of scored files and the number of classes in the means."""
        present_class_count = np.count_nonzero(self.mean("points"))
        repeat_count = len(self.confusions)
        repeat_note = f", mean of {repeat_count} repeats" if repeat_count > 1 else ""
        return (
            f"Protocol {self.protocol}{repeat_note}; {_format_file_count(self.rooms)}. "
            f"Means are over the {present_class_count} of {len(self.classes)} classes present in the ground truth."
        )

    def describe_training(self) -> str:
        """States each model's training budget, and whether any scored file was in its training data."""
        budgets = [
            f"{training['epochs']:g} epochs ({training['steps']:,} steps) on "
            f"{_format_file_count(training['rooms']) if training['rooms'] else 'generated scans'} "
            f"in {training['precision']}"
            for model in self.models
            if (training := model["training"])
        ]
        notes = [f"Trained for {'; '.join(budgets)}." if budgets else "Training is not recorded."]
        if overlap_count := sum(len(model["scored_rooms_seen_in_training"]) for model in self.models):
            notes.append(f"It was trained on {overlap_count} of the scored files, so these scores are optimistic.")
        if any(model.get("scored_only_in_held_out_region") for model in self.models):
            notes.append("Only the regions held out from training are scored.")
        return " ".join(notes)

    def _serialize_scores(self) -> dict[str, Any]:
        # A single repeat keeps its integer counts.
        confusion = self.confusions[0] if len(self.confusions) == 1 else self.confusions.mean(axis=0)
        class_scores = {"points": confusion.sum(axis=1), "predicted_points": confusion.sum(axis=0)}
        class_scores |= {metric: self.mean(metric) for metric in CLASS_METRICS}
        return {
            **{metric: _to_json_number(self.mean(metric)) for metric in SUMMARY_METRICS},
            "classes": {
                name: {metric: _to_json_number(values[index]) for metric, values in class_scores.items()}
                for index, name in enumerate(self.classes)
            },
            "confusion_matrix": confusion.tolist(),
        }


def merge_folds(folds: list[tuple[Path, EvaluationResult]]) -> EvaluationResult:
    """Sums the folds' confusion matrices for each repeat, as the standard 6-fold score does.

    Args:
        folds: Each fold's source path, for error messages, and its result.

    Raises:
        InputError: If the folds were evaluated with different settings, or a file is in more than one fold.
    """
    first_path, first = folds[0]
    fold_path_by_room: dict[str, Path] = {}
    for path, fold in folds:
        for setting, actual, expected in (
            ("protocol", fold.protocol, first.protocol),
            ("classes", fold.classes, first.classes),
            ("--repeats", len(fold.confusions), len(first.confusions)),
            ("--no_clutter", fold.no_clutter, first.no_clutter),
        ):
            if actual != expected:
                raise InputError(f"{path}: differs from {first_path} in {setting} ({actual} against {expected})")
        for room in fold.rooms:
            if room in fold_path_by_room:
                raise InputError(f"{path}: {room} is scored in {fold_path_by_room[room]} too, and would count twice")
            fold_path_by_room[room] = path
    return dataclasses.replace(
        first,
        confusions=np.sum([fold.confusions for _, fold in folds], axis=0),
        rooms=tuple(fold_path_by_room),
        models=tuple(model for _, fold in folds for model in fold.models),
    )


def format_percent(fraction: float) -> str:
    """Formats `fraction` as a percentage with one decimal and no sign, or as `n/a` if it is NaN."""
    return "n/a" if math.isnan(fraction) else f"{100 * fraction:.1f}"


def _format_file_count(names: Sequence[str]) -> str:
    return f"{len(names)} file{'s' if len(names) > 1 else ''}"


def _to_json_number(value: np.floating[Any] | np.integer[Any]) -> float | None:
    return None if np.isnan(value) else value.item()
