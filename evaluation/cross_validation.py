"""Pooling the results of cross-validation folds into one score."""

import dataclasses
from pathlib import Path

import numpy as np

from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.evaluation.comparison import COMPARISON_PROTOCOL
from pointseg.utils.dump_directory import EVALUATION_LOG
from pointseg.utils.errors import InputError
from pointseg.utils.filelists import read_paths
from pointseg.utils.reporting.dumps import PREDICTION_SUFFIX, PredictionDump
from pointseg.utils.reporting.metrics import compute_confusion_matrix
from pointseg.utils.reporting.results import METRICS_NAME, EvaluationResult, merge_folds
from pointseg.utils.system.files import translate_read_errors


def pool_folds(fold_paths: list[Path], dump_dir: Path) -> EvaluationResult:
    """Sums the folds' confusion matrices, and writes the result to `metrics.json` in `dump_dir`.

    Args:
        fold_paths: For each fold, its dump directory, its `metrics.json`, or a list of its `_pred.txt` files.
        dump_dir: The output directory. It must not be that of a fold.
    """
    output_path = dump_dir / METRICS_NAME
    input_paths = {(path / METRICS_NAME if path.is_dir() else path).resolve() for path in fold_paths}
    if (dump_dir / EVALUATION_LOG).exists() or output_path.resolve() in input_paths:
        raise InputError(f"{dump_dir}: holds a fold's own scores; choose another --dump_dir for the pooled ones")
    folds = [(path, _read_fold(path)) for path in fold_paths]
    if all(fold.protocol == COMPARISON_PROTOCOL for _, fold in folds):
        folds = _align_comparisons(folds)
    result = merge_folds(folds)
    result.save(output_path)
    return result


def _align_comparisons(folds: list[tuple[Path, EvaluationResult]]) -> list[tuple[Path, EvaluationResult]]:
    """Gives all `folds` the union of their classes, since a comparison has only the classes that occur in its files."""
    codes: dict[str, int] = {}
    first_settings = None
    for path, fold in folds:
        with translate_read_errors(path, METRICS_NAME):
            for model in fold.models:
                evaluation = model["evaluation"]
                codes |= evaluation["codes"]
                settings = f"--merge_codes={evaluation['merge_codes']}, --asprs={evaluation['asprs']}"
                first_settings = first_settings or settings
                if settings != first_settings:
                    raise InputError(f"{path}: has {settings}, but {folds[0][0]} has {first_settings}")
    classes = tuple(sorted({name for _, fold in folds for name in fold.classes}, key=lambda name: codes.get(name, 0)))
    aligned_folds = []
    for path, fold in folds:
        class_indices = [classes.index(name) for name in fold.classes]
        confusions = np.zeros((len(fold.confusions), len(classes), len(classes)), np.int64)
        confusions[:, *np.ix_(class_indices, class_indices)] = fold.confusions
        aligned_folds.append((path, dataclasses.replace(fold, classes=classes, confusions=confusions)))
    return aligned_folds


def _read_fold(fold_path: Path) -> EvaluationResult:
    if fold_path.is_dir() or fold_path.suffix.lower() == ".json":
        return EvaluationResult.load(fold_path)
    room_names = []
    confusions = np.zeros((1, S3DIS.num_classes, S3DIS.num_classes), np.int64)
    for path in read_paths(fold_path):
        if not path.name.endswith(PREDICTION_SUFFIX):
            raise InputError(f"{fold_path}: it lists {path}, which is not a <room>{PREDICTION_SUFFIX}")
        dump = PredictionDump.load(path)
        room_names.append(dump.room)
        confusions += compute_confusion_matrix(
            S3DIS.to_indices(dump.truth), S3DIS.to_indices(dump.predicted), S3DIS.num_classes
        )
    return EvaluationResult("dumps", S3DIS.classes, confusions, tuple(room_names))
