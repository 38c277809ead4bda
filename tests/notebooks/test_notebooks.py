"""The notebooks, and the modules beside them that build their tables and figures."""

import dataclasses
import json

import figures
import nbclient
import nbformat
import numpy as np
import pytest
import tables
from runs import ExperimentResult
from support import ROOT

from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.utils.errors import InputError
from pointseg.utils.reporting.dumps import PredictionDump
from pointseg.utils.reporting.results import EvaluationResult

NOTEBOOKS = ROOT / "notebooks"


def get_outputs(notebook, mime_type):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return [output.data[mime_type] for output in outputs if mime_type in output.get("data", ())]


def read_notebook(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


def execute_notebook(name, parameters=""):
    """Executes a copy of the notebook, with the source code `parameters` appended to its parameters cell."""
    notebook = read_notebook(name)
    next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())).source += f"\n{parameters}"
    return nbclient.execute(notebook, cwd=NOTEBOOKS)


def make_run(name, correct_count):
    """Returns a run with two classes of 10 points: `correct_count` of the first are correct, and all of the second."""
    confusion = np.array([[correct_count, 10 - correct_count], [0, 10]])
    result = EvaluationResult("sampled", ("a", "b"), np.stack([confusion] * 2), ("room",))
    return ExperimentResult(name, {0: {"accuracy": 0.5}}, result)


@pytest.mark.parametrize(("name", "table_count", "figure_count"), [("ppcan", 4, 4), ("keypoint", 7, 1)])
def test_stored_tables_match_stored_runs(name, table_count, figure_count):
    notebook = execute_notebook(name)
    assert len(get_outputs(notebook, "text/html")) == table_count
    assert len(get_outputs(notebook, "image/png")) == figure_count
    assert get_outputs(notebook, "text/html") == get_outputs(read_notebook(name), "text/html")


def test_published_keypoint_miou_differs_from_class_mean_in_five_rows():
    published = json.loads((NOTEBOOKS / "keypoint_published.json").read_text())
    rows = [
        row
        for dataset in ("us3d", "isprs")
        for row in tables.build_miou_table([], published[dataset]["summary"], published[dataset]["iou"]).rows
    ]
    assert sum(stated != recomputed for _, stated, recomputed, _ in rows) == 5


def test_f1_from_iou_matches_f1_from_confusion_matrix():
    result = make_run("A", 3).result
    f1 = tables.convert_iou_to_f1({"A": {"a": 100 * result.mean("iou")[0]}})
    assert f1["A"]["a"] == pytest.approx(100 * result.mean("f1")[0])


def test_ppcan_notebook_plots_user_dumps(tmp_path):
    xyz = np.random.default_rng(0).random((500, 3))
    ground_truth = np.repeat([0, 1, 2, 4, 11], 100)  # Includes column and board, but not sofa.
    PredictionDump("room", xyz, 255 * xyz, xyz[:, 0], ground_truth[::-1], ground_truth).save(tmp_path)
    notebook = execute_notebook("ppcan", f"DUMPS = dict.fromkeys('AB', {str(tmp_path)!r})")
    assert len(get_outputs(notebook, "image/png")) == 4 + 2
    assert "No dumped room has a sofa" in str(notebook.cells)


@pytest.mark.parametrize(("wall_axis", "wall_coordinate"), [(0, 0), (0, 4), (1, 0), (1, 4)])
def test_highlighted_class_is_visible_on_any_wall(tmp_path, wall_axis, wall_coordinate):
    generator = np.random.default_rng(0)
    floor = generator.random((2000, 3)) * (4, 4, 0)
    board = 1.5 + generator.random((500, 3))
    board[:, wall_axis] = wall_coordinate
    xyz = np.vstack([floor, board])
    board_code = S3DIS.classes.index("board")
    ground_truth = np.repeat([1, board_code], [2000, 500])
    PredictionDump("room", xyz, xyz, xyz[:, 0], np.ones_like(ground_truth), ground_truth).save(tmp_path)
    figure = figures.plot_class_points({"model": tmp_path}, "room", board_code, "board")
    predicted_pixel_count, true_pixel_count = (
        np.count_nonzero(np.ptp(axes.images[0].get_array(), axis=2) > 50) for axes in figure.axes
    )
    assert predicted_pixel_count == 0 < true_pixel_count


def test_run_names_are_not_parsed_as_html_or_mathtext():
    run = make_run(r"<b>$\nosuchsymbol$", 5)
    assert "&lt;b&gt;" in tables.build_summary_table([run], {})._repr_html_()
    for figure in (
        figures.plot_training_curves([run]),
        figures.plot_repeat_scores([run]),
        figures.plot_iou_variation(run),
    ):
        figure.draw_without_rendering()  # Raises if the name is parsed as mathtext.


def test_seed_table_reports_mean_and_standard_deviation():
    (row,) = tables.build_seed_table([[make_run("net", correct_count) for correct_count in (2, 4, 6)]]).rows
    assert row[:3] == ["net", "sampled", "70.0 ± 10.0"]


def test_comparison_rejects_runs_scored_on_different_files():
    run = make_run("A", 5)
    other_run = ExperimentResult("B", {}, dataclasses.replace(run.result, rooms=("another",)))
    with pytest.raises(InputError, match="B: differs from A in scored files"):
        tables.build_summary_table([run, other_run], {})
