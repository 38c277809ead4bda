"""The stored schema of metrics.json."""

import json

import numpy as np
import pytest
from support import ROOT

from pointseg.utils.reporting.results import METRICS_NAME, EvaluationResult


@pytest.mark.parametrize("run", ["s3dis/ppcan_seed0/sampled", "leannet/leannet_15min/all_points"])
def test_stored_metrics_keep_their_values_when_saved_again(run, tmp_path):
    stored_path = ROOT / "notebooks" / "results" / run / METRICS_NAME
    EvaluationResult.load(stored_path).save(tmp_path / METRICS_NAME)
    content = json.loads((tmp_path / METRICS_NAME).read_text())
    for scores in (content, *content["repeats"]):
        for class_scores in scores["classes"].values():
            del class_scores["precision"], class_scores["predicted_points"]
    assert content == json.loads(stored_path.read_text())


def test_absent_class_is_null_and_excluded_from_means(tmp_path):
    confusions = np.array([[[3, 1], [0, 0]]])
    EvaluationResult("all_points", ("present", "absent"), confusions, ("room",)).save(tmp_path / METRICS_NAME)
    content = json.loads((tmp_path / METRICS_NAME).read_text())
    undefined_scores = dict.fromkeys(("accuracy", "iou", "f1"))
    assert content["classes"]["absent"] == {"points": 0, "predicted_points": 1, "precision": 0, **undefined_scores}
    assert content["means_are_over"] == ["present"]
    assert content["mean_iou"] == 3 / 4


def test_table_shows_precision_and_predicted_absent_classes():
    confusion = [[6, 0, 2000, 0], [2, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
    result = EvaluationResult("all_points", ("ground", "wire", "water", "bridge"), np.array([confusion]), ("tile",))
    lines = result.format_table().splitlines()
    assert [line.split() for line in lines[:5]] == [
        ["class", "points", "accuracy", "precision", "IoU", "F1", "predicted"],
        ["ground", "2,006", "0.3", "75.0", "0.3", "0.6", "8"],
        ["wire", "2", "0.0", "n/a", "0.0", "0.0", "0"],
        ["water", "0", "n/a", "0.0", "n/a", "n/a", "2,000"],
        ["bridge", "0", "n/a", "n/a", "n/a", "n/a", "0"],
    ]
    assert "Predicted but absent from the ground truth: water." in lines
