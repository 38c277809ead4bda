"""The PPCAN paper's figures, plotted from any runs. Scores are shown in percent."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from runs import ExperimentResult, require_comparable
from tables import PublishedScores

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.reporting.dumps import GROUND_TRUTH_SUFFIX, PREDICTION_SUFFIX, PredictionDump
from pointseg.utils.reporting.views import CloudRenderer, compute_cutaway_mask, plot_images

_HIGHLIGHT_COLOR = (220, 30, 30)
_BACKGROUND_COLOR = (215, 215, 215)
_QUARTER_TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
_disable_mathtext = matplotlib.rc_context({"text.parse_math": False})  # Run names may contain dollar signs.


@_disable_mathtext
def plot_training_curves(runs: Sequence[ExperimentResult]) -> Figure:
    """Plots Figure 3: the accuracy of `runs` in each epoch, on the training and on the test blocks."""
    figure, panels = _create_panels(2, sharey=True)
    for axes, key, title in zip(panels, ("accuracy", "eval accuracy"), ("Training blocks", "Test blocks"), strict=True):
        for run in runs:
            epochs = sorted(epoch for epoch in run.epochs if key in run.epochs[epoch])
            axes.plot(np.add(epochs, 1), [100 * run.epochs[epoch][key] for epoch in epochs], marker=".")
        axes.set(title=title, xlabel="epoch", ylabel="accuracy (%)")
        axes.locator_params("x", integer=True)
    panels[0].legend(panels[0].lines, [run.name for run in runs])
    return figure


@_disable_mathtext
def plot_class_gains(
    baseline: ExperimentResult, candidate: ExperimentResult, published: Mapping[str, PublishedScores]
) -> Figure:
    """Plots Figure 6: each class's IoU and accuracy in `candidate` minus those in `baseline`.

    Args:
        baseline: The reference run.
        candidate: The run to compare with it.
        published: For `iou` and `accuracy`, the class scores of two models, the baseline first.
    """
    require_comparable([baseline, candidate])
    figure, panels = _create_panels(2)
    classes = baseline.result.classes
    positions = np.arange(len(classes))
    for axes, metric, title in zip(panels, ("iou", "accuracy"), ("IoU", "Accuracy"), strict=True):
        published_scores = np.array([[row.get(name, np.nan) for name in classes] for row in published[metric].values()])
        gains = 100 * (candidate.result.mean(metric) - baseline.result.mean(metric))
        axes.bar(positions - 0.2, gains, 0.4, label="these runs")
        axes.bar(positions + 0.2, published_scores[1] - published_scores[0], 0.4, label="published", color="silver")
        labels = [f"{name} (n/a)" if np.isnan(gain) else name for name, gain in zip(classes, gains, strict=True)]
        axes.set_xticks(positions, labels, rotation=60, ha="right", rotation_mode="anchor")
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(title=f"{title}: {candidate.name} minus {baseline.name}", ylabel="percentage points")
        axes.legend()
    return figure


@_disable_mathtext
def plot_repeat_scores(runs: Sequence[ExperimentResult]) -> Figure:
    """Plots Figure 8: accuracy against IoU for each class in each repeat, with one panel for each of the `runs`."""
    figure, panels = _create_panels(len(runs), sharex=True, sharey=True)
    for axes, run in zip(panels, runs, strict=True):
        iou, accuracy = map(run.result.compute_repeat_scores, ("iou", "accuracy"))
        _scatter_classes(axes, run.result.classes, iou, accuracy)
        axes.set(title=f"{run.name}, {len(run.result.confusions)} repeats", xlabel="IoU (%)", ylabel="accuracy (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure


@_disable_mathtext
def plot_iou_variation(run: ExperimentResult) -> Figure:
    """Plots Figure 9: the range and standard deviation of each class's IoU over the repeats of `run`."""
    iou = run.result.compute_repeat_scores("iou")
    if len(iou) < 2:
        raise InputError(f"{run.name}: has {len(iou)} repeat; evaluate it with --protocol=sampled --repeats=8")
    figure, panels = _create_panels(2)
    variations = {"range": np.ptp(iou, axis=0), "standard deviation": iou.std(axis=0, ddof=1)}
    for axes, (name, variation) in zip(panels, variations.items(), strict=True):
        _scatter_classes(axes, run.result.classes, iou.mean(axis=0)[None], variation[None])
        axes.set(title=f"{run.name}: {name} of IoU", xlabel="mean IoU (%)", ylabel="percentage points")
        axes.set_ylim(bottom=0)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def find_room_with_most_points(class_code: int, dump_dir: str | Path) -> str | None:
    """Returns the room in `dump_dir` with the most ground-truth points of `class_code`, or None if none has any."""
    point_counts = {
        path.name.removesuffix(GROUND_TRUTH_SUFFIX): path.read_bytes().split().count(b"%d" % class_code)
        for path in sorted(Path(dump_dir).glob(f"*{GROUND_TRUTH_SUFFIX}"))
    }
    if not point_counts:
        raise InputError(f"{dump_dir}: contains no <room>{GROUND_TRUTH_SUFFIX}; expected a --dump_dir of evaluate.py")
    return max(point_counts, key=point_counts.__getitem__) if any(point_counts.values()) else None


def plot_class_points(dump_dirs: Mapping[str, str | Path], room: str, class_code: int, class_name: str) -> Figure:
    """Plots Figures 4, 5 and 7: the points of one class in each model's predictions and in the ground truth.

    Args:
        dump_dirs: The `--dump_dir` of evaluate.py for each model name.
        room: The name of a room that is in every dump.
        class_code: The class to highlight.
        class_name: Its name in the title and the legend.
    """
    dumps = [PredictionDump.load(Path(directory, room + PREDICTION_SUFFIX)) for directory in dump_dirs.values()]
    reference = dumps[0]
    labeled_clouds = [(dump.xyz, dump.predicted) for dump in dumps] + [(reference.xyz, reference.truth)]
    # View the room from the corner farthest from the class, so that the cutaway does not remove it with a wall.
    xy = reference.xyz[:, :2]
    is_high_x, is_high_y = np.nanmedian(xy[reference.truth == class_code], axis=0) > np.nanmedian(xy, axis=0)
    rotation = np.linalg.matrix_power(_QUARTER_TURN, [[2, 1], [3, 0]][int(is_high_x)][int(is_high_y)])
    images = {}
    for name, (xyz, codes) in zip([*dump_dirs, "ground truth"], labeled_clouds, strict=True):
        rotated_xyz = xyz @ rotation
        colors = np.where((codes == class_code)[:, None], _HIGHLIGHT_COLOR, _BACKGROUND_COLOR)
        images[name] = CloudRenderer(rotated_xyz, compute_cutaway_mask(rotated_xyz), 480).render_image(colors)
    legend = {class_name: _HIGHLIGHT_COLOR, "other classes": _BACKGROUND_COLOR}
    return plot_images(images, f"{class_name} in {room}", legend)


def _create_panels(panel_count: int, sharex: bool = False, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(5.5 * panel_count, 4.2), dpi=80, layout="constrained")
    panels = list(figure.subplots(1, panel_count, squeeze=False, sharex=sharex, sharey=sharey)[0])
    for axes in panels:
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
    return figure, panels


def _scatter_classes(axes: Axes, classes: Sequence[str], x: Array, y: Array) -> None:
    """Plots (M, C) fractions `x` and `y` with one marker style for each class, omitting the classes that are NaN."""
    for index, (name, marker) in enumerate(zip(classes, itertools.cycle("osD^v<>"))):
        if np.isfinite(x[:, index]).any():
            axes.scatter(
                100 * x[:, index], 100 * y[:, index], 28, f"C{index % 10}", marker=marker, alpha=0.7, label=name
            )
