import dataclasses
import json
import os
import re
import threading
from pathlib import Path

import laspy
import matplotlib.image
import numpy as np
import pytest
from support import assert_cli_error, make_airborne_tile, make_banded_room, read_directory_contents, save_rooms

from pointseg import Cloud, InputError, load, read, write
from pointseg.data_prep.datasets.discovery import find_rooms_in_directory
from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.evaluation.cloud_scorer import CloudScorer
from pointseg.evaluation.config import EvaluationConfig
from pointseg.evaluation.evaluator import evaluate
from pointseg.inference.postprocessing import Postprocessor
from pointseg.models.storage.model_file import load_model, save_model
from pointseg.utils.reporting.dumps import PredictionDump
from pointseg.utils.reporting.metrics import Scores, compute_confusion_matrix
from pointseg.utils.reporting.results import EvaluationResult

FAST_CONFIG = EvaluationConfig(views=False, precision="float32")


def test_original_command_line_writes_dumps_and_metrics(command, trained, rooms, tmp_path):
    paths = sorted(rooms.glob("Area_6*"))
    (tmp_path / "rooms.txt").write_text("".join(f"{path}\n" for path in paths))
    flags = ["--dump_dir=dump", "--output_filelist=out.txt", "--room_data_filelist=rooms.txt", "--visu", "--no_clutter"]
    process = command("evaluate.py", "--model_path", trained / "model.keras", *flags, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    dump = tmp_path / "dump"
    assert (tmp_path / "out.txt").read_text().split() == [f"dump/{path.stem}_pred.txt" for path in paths]
    is_correct = []
    for path in paths:
        table, predicted = np.load(path), np.loadtxt(dump / f"{path.stem}_pred.txt")
        np.testing.assert_allclose(predicted[:, :6], table[:, :6], atol=1e-6)
        assert np.array_equal(np.loadtxt(dump / f"{path.stem}_gt.txt"), table[:, 6])
        is_correct += list(predicted[:, 7] == table[:, 6])
        assert re.match(r"(\d\.\d{6} ){3}(\d+ ){3}\d\.\d{6} \d+\n", (dump / f"{path.stem}_pred.txt").read_text())
        colors = np.loadtxt(dump / f"{path.stem}_gt.obj", usecols=(4, 5, 6))
        assert (colors[table[:, 6] == 1] == (0, 0, 255)).all()
        assert matplotlib.image.imread(dump / f"{path.stem}.png")[..., :3].min(axis=2).mean() < 0.95
    metrics = json.loads((dump / "metrics.json").read_text())
    assert metrics["overall_accuracy"] == pytest.approx(np.mean(is_correct))  # Pooled over points, not over rooms.
    assert metrics["mean_iou"] > 0.8
    assert (metrics["protocol"], metrics["means_are_over"]) == ("all_points", ["ceiling", "floor", "wall"])
    assert metrics["classes"]["sofa"]["iou"] is None
    assert re.search(r"sofa +0 +n/a", process.stdout)
    assert "3 of 13 classes present" in process.stdout
    assert (dump / "log_evaluate.txt").read_text().endswith(f"all room eval accuracy: {np.mean(is_correct):f}\n")


def test_sampled_protocol_is_reproducible_and_averages_repeats(trained, rooms, tmp_path):
    config = dataclasses.replace(FAST_CONFIG, protocol="sampled", repeats=3)
    first = evaluate(trained, find_rooms_in_directory(rooms, 6), tmp_path, config)
    second = evaluate(trained, find_rooms_in_directory(rooms, 6), tmp_path, dataclasses.replace(config, batch_size=5))
    assert list(first.confusions.sum(axis=(1, 2))) == [6 * 128] * 3
    assert not np.array_equal(first.confusions[0], first.confusions[1])
    assert np.array_equal(first.confusions, second.confusions)
    assert np.array_equal(EvaluationResult.load(tmp_path).confusions, first.confusions)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["mean_iou"] == pytest.approx(np.mean([repeat["mean_iou"] for repeat in metrics["repeats"]]))


def test_points_without_position_or_label_are_dumped_but_not_scored(trained, tmp_path):
    table = make_banded_room()
    table[5, 0], table[9, 6] = np.nan, 99
    rooms = find_rooms_in_directory(save_rooms(tmp_path / "rooms", room=table, empty=table[:0]))
    result = evaluate(trained, rooms, tmp_path, dataclasses.replace(FAST_CONFIG, views=True, visu=True))
    assert list(np.flatnonzero(PredictionDump.load(tmp_path / "room_pred.txt").predicted < 0)) == [5]
    assert result.confusions.sum() == len(table) - 2


def test_scores_match_manual_calculation():
    scores = Scores(compute_confusion_matrix(np.array([0, 0, 0, 1, -1]), np.array([0, 0, 2, 0, 1]), 3))
    np.testing.assert_allclose(scores.iou, [2 / 4, 0, np.nan])
    np.testing.assert_allclose(scores.f1, [4 / 6, 0, np.nan])
    assert (scores.overall_accuracy, scores.mean_accuracy, scores.mean_iou) == (1 / 2, 1 / 3, 1 / 4)


def test_postprocessing_is_scored_without_input_classes(tmp_path, monkeypatch):
    def label_all_as_ground(self, region, prediction):
        assert region.cloud.labels is None
        return {"label": np.full(region.core_count, 2), "confidence": np.ones(region.core_count)}

    tile = make_airborne_tile(2000, 25)
    write(tmp_path / "tile.las", tile)
    monkeypatch.setattr(Postprocessor, "__call__", label_all_as_ground)
    config = dataclasses.replace(FAST_CONFIG, votes=1)
    result = evaluate(Path("aerial"), {"tile": tmp_path / "tile.las"}, tmp_path / "dump", config)
    assert result.mean("overall_accuracy") == pytest.approx(np.mean(tile.labels == 2))


@pytest.fixture(scope="module")
def vegetation_model(airborne_log_dir, tmp_path_factory):
    """A model that learnt one class of vegetation, and writes three by height."""
    model = load_model(airborne_log_dir / "model.keras")
    spec = dataclasses.replace(model.spec, inference={"vegetation_heights": [5, 8]})
    path = tmp_path_factory.mktemp("vegetation") / "model.keras"
    save_model(dataclasses.replace(model, spec=spec), path)
    return path


def test_scores_are_those_of_predict_in_the_output_schema(vegetation_model, tmp_path):
    tile = make_airborne_tile(4000, 35)
    height_codes = np.digitize(tile.xyz[:, 2] - 50, [5, 8]) + 3
    codes = np.where(tile.labels == 5, height_codes, tile.labels)
    codes[np.flatnonzero(codes == 2)[-20:]] = 8
    xyz = tile.xyz.copy()
    xyz[:30, 2] -= 25  # Withheld, so the model must not see them.
    codes[30:40] = 7  # Ground truth, so the model must see them.
    write(tmp_path / "tile.las", dataclasses.replace(tile, xyz=xyz, labels=codes))
    las = laspy.read(tmp_path / "tile.las")
    las.withheld = np.arange(len(tile)) < 30
    las.write(tmp_path / "tile.las")
    las.classification[:] = 0
    predicted_codes = load(vegetation_model, precision="float32").predict(las).labels

    config = dataclasses.replace(FAST_CONFIG, disagreements=True)
    result = evaluate(vegetation_model, {"tile": tmp_path / "tile.las"}, tmp_path / "dump", config)
    assert np.array_equal(PredictionDump.load(tmp_path / "dump" / "tile_pred.txt").predicted[30:], predicted_codes[30:])
    assert result.classes == ("ground", "low vegetation", "medium vegetation", "high vegetation", "building")
    assert result.confusions.sum() == len(tile) - 40
    assert (result.mean("accuracy") > 0.5).all()
    wrong_indices = 40 + np.flatnonzero((predicted_codes != np.where(codes == 8, 2, codes))[40:])
    assert read(tmp_path / "dump" / "tile_disagreements.laz")["point_index"].tolist() == wrong_indices.tolist()

    config = dataclasses.replace(FAST_CONFIG, merge_codes=((3, 4), (4, 5)))
    merged = evaluate(vegetation_model, {"tile": tmp_path / "tile.las"}, tmp_path / "dump", config)
    assert merged.classes == ("ground", "high vegetation", "building")
    assert merged.confusions[0, 1, 1] == result.confusions[0, 1:4, 1:4].sum()


def test_failed_run_keeps_previous_results(trained, rooms, tmp_path):
    dump_dir, cloud_paths = tmp_path / "dump", find_rooms_in_directory(rooms, 6)
    evaluate(trained, cloud_paths, dump_dir, FAST_CONFIG)
    expected, expected_entries = read_directory_contents(dump_dir), set(dump_dir.iterdir())
    (tmp_path / "bad.las").write_bytes(b"LASF")
    config = dataclasses.replace(FAST_CONFIG, protocol="sampled")  # Its dumps differ from the previous ones.
    with pytest.raises(InputError, match="missing_field"):
        evaluate(trained, cloud_paths, dump_dir, config, None, ReadOptions(label_field="missing_field"))
    with pytest.raises(InputError, match=r"bad\.las"):
        evaluate(trained, cloud_paths | {"bad": tmp_path / "bad.las"}, dump_dir, config)
    assert read_directory_contents(dump_dir) == expected
    assert set(dump_dir.iterdir()) == expected_entries


def test_unusual_file_names_are_scored(trained, tmp_path):
    room = make_banded_room()
    cloud_paths = {name: tmp_path / f"{name}.ply" for name in (os.fsdecode(b"caf\xe9"), "x" * 236)}
    for path in cloud_paths.values():
        write(path, Cloud(room[:, :3], room[:, 3:6], room[:, 6]))
    config = dataclasses.replace(FAST_CONFIG, protocol="sampled", views=True)
    evaluate(trained, cloud_paths, tmp_path / "dump", config, tmp_path / "list.txt")
    assert EvaluationResult.load(tmp_path / "dump").rooms == tuple(cloud_paths)
    listed_paths = [Path(os.fsdecode(line)) for line in (tmp_path / "list.txt").read_bytes().splitlines()]
    assert [path.exists() for path in listed_paths] == [True, True]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--repeats=8", "--protocol=sampled"), ("--test_area=3", "area 3"), ("--model_path=gone.keras", "gone.keras")],
)
def test_invalid_flag_is_refused_before_any_output(command, rooms, tmp_path, flag, cause):
    process = command("evaluate.py", "--model_path=aerial", f"--data_dir={rooms}", "--dump_dir=d", flag, cwd=tmp_path)
    assert cause in assert_cli_error(process)
    assert not list(tmp_path.iterdir())


def test_files_are_scored_concurrently_with_the_same_outputs(trained, rooms, tmp_path, monkeypatch):
    paths = find_rooms_in_directory(rooms, None)
    dump_dir = tmp_path / "dump"
    monkeypatch.setattr("pointseg.evaluation.evaluator.get_cpu_count", lambda: 1)
    evaluate(trained, paths, dump_dir, FAST_CONFIG)
    expected = read_directory_contents(dump_dir.rename(tmp_path / "serial"))

    score_file = CloudScorer.score_file
    barrier = threading.Barrier(len(paths) - 1, timeout=60)  # The first file loads the model alone.

    def score_with_others(scorer, name, *arguments):
        if name != next(iter(paths)):
            barrier.wait()
        return score_file(scorer, name, *arguments)

    monkeypatch.setattr(CloudScorer, "score_file", score_with_others)
    monkeypatch.setattr("pointseg.evaluation.evaluator.get_cpu_count", lambda: 4)
    evaluate(trained, paths, dump_dir, FAST_CONFIG)
    assert read_directory_contents(dump_dir) == expected
