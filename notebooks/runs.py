"""Loads finished training and evaluation runs for the notebooks."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pointseg.utils.errors import InputError
from pointseg.utils.reporting.logs import TRAINING_LOG, read_training_log
from pointseg.utils.reporting.results import EvaluationResult


@dataclasses.dataclass(frozen=True)
class ExperimentResult:
    """One trained and evaluated model.

    Attributes:
        name: The run's label in tables and figures.
        epochs: For each epoch, its metrics by their names in the training log.
        result: The content of its metrics.json.
    """

    name: str
    epochs: dict[int, dict[str, float]]
    result: EvaluationResult

    @classmethod
    def load(cls, name: str, log_dir: str | Path, dump_dir: str | Path) -> ExperimentResult:
        """Reads the `log_dir` of train.py or of the original PointNet code, and the `dump_dir` of evaluate.py."""
        return cls(name, read_training_log(Path(log_dir, TRAINING_LOG)), EvaluationResult.load(Path(dump_dir)))

    def describe_setup(self) -> str:
        """States the run's training budget and evaluation protocol."""
        return f"{self.name}: {self.result.describe_training()} {self.result.describe_protocol()}"


def group_by_name(runs: Iterable[ExperimentResult]) -> list[list[ExperimentResult]]:
    """Groups `runs` that have the same name, and so differ only in seed, in the order of their first appearance."""
    groups: dict[str, list[ExperimentResult]] = {}
    for run in runs:
        groups.setdefault(run.name, []).append(run)
    return list(groups.values())


def average_over_seeds(runs: Sequence[ExperimentResult]) -> ExperimentResult:
    """Returns one result whose repeats are those of `runs`, and whose epochs are the means of their common ones."""
    require_comparable(runs)
    epochs = {
        epoch: {key: statistics.mean(run.epochs[epoch][key] for run in runs) for key in metrics}
        for epoch, metrics in runs[0].epochs.items()
        if all(epoch in run.epochs for run in runs)
    }
    confusions = np.concatenate([run.result.confusions for run in runs])
    return ExperimentResult(runs[0].name, epochs, dataclasses.replace(runs[0].result, confusions=confusions))


def require_comparable(runs: Sequence[ExperimentResult]) -> None:
    """Raises `InputError` unless all `runs` were evaluated with the same settings on the same files."""
    for previous, run in itertools.pairwise(runs):
        for setting, actual, expected in (
            ("protocol", run.result.protocol, previous.result.protocol),
            ("classes", run.result.classes, previous.result.classes),
            ("--no_clutter", run.result.no_clutter, previous.result.no_clutter),
            ("scored files", sorted(run.result.rooms), sorted(previous.result.rooms)),
        ):
            if actual != expected:
                raise InputError(f"{run.name}: differs from {previous.name} in {setting} ({actual} against {expected})")
