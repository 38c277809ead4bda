"""Tables that compare runs with each other and with published scores. All values are percentages."""

import dataclasses
import html
import statistics
from collections.abc import Iterable, Mapping, Sequence

from runs import ExperimentResult, require_comparable

from pointseg.utils.reporting.results import SUMMARY_METRICS, format_percent

type PublishedScores = Mapping[str, Mapping[str, float]]  # Percentages by model name, then by metric or class name.

_SUMMARY_TITLES = ("OA", "mean accuracy", "mIoU")


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of formatted cells, which Jupyter displays as HTML."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __repr__(self) -> str:
        return "\n".join(" | ".join(row) for row in (self.header, *self.rows))

    def _repr_html_(self) -> str:
        def format_row(cells: Sequence[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        lines = [format_row(self.header, "th"), *(format_row(row, "td") for row in self.rows)]
        # These classes stop MathJax from parsing a name that contains dollar signs.
        return '<table class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(lines) + "\n</table>"


def build_summary_table(runs: Sequence[ExperimentResult], published: PublishedScores) -> Table:
    """Tabulates the summary metrics of `runs` above the `published` ones."""
    require_comparable(runs)
    rows = [_format_run_row(run, SUMMARY_METRICS) for run in runs]
    return Table(["model", *_SUMMARY_TITLES], rows + _format_published_rows(published, SUMMARY_METRICS))


def build_class_table(runs: Sequence[ExperimentResult], metric: str, published: PublishedScores) -> Table:
    """Tabulates `metric` (`accuracy`, `iou` or `f1`) by class for `runs`, above the `published` values."""
    require_comparable(runs)
    classes = runs[0].result.classes if runs else tuple(next(iter(published.values())))
    rows = [[run.name, *map(format_percent, run.result.mean(metric))] for run in runs]
    return Table(["model", *classes], rows + _format_published_rows(published, classes))


def build_miou_table(runs: Sequence[ExperimentResult], stated: PublishedScores, class_iou: PublishedScores) -> Table:
    """Tabulates a paper's `stated` mIoU beside the mean of its own `class_iou`, since the two can differ."""
    require_comparable(runs)
    rows = [_format_run_row(run, ("mean_iou", "mean_iou", "overall_accuracy")) for run in runs]
    published = {
        model: {**scores, "recomputed_mean_iou": statistics.mean(class_iou[model].values())}
        for model, scores in stated.items()
    }
    rows += _format_published_rows(published, ("mean_iou", "recomputed_mean_iou", "overall_accuracy"))
    return Table(["model", "mIoU as stated", "mean of the class IoUs", "OA"], rows)


def build_seed_table(groups: Iterable[Sequence[ExperimentResult]]) -> Table:
    """Tabulates the mean and sample standard deviation within each of the `groups`, whose runs differ only in seed."""
    rows = []
    for runs in groups:
        require_comparable(runs)
        cells = [_format_mean_and_deviation([run.result.mean(metric) for run in runs]) for metric in SUMMARY_METRICS]
        seed_scores = ", ".join(format_percent(run.result.mean("mean_iou")) for run in runs)
        rows.append([runs[0].name, runs[0].result.protocol, *cells, seed_scores])
    return Table(["model", "protocol", *_SUMMARY_TITLES, "mIoU of each seed"], rows)


def build_fold_table(runs: Iterable[ExperimentResult]) -> Table:
    """Tabulates the summary metrics of `runs`, each of which pools several folds."""
    rows = []
    for run in runs:
        name, *cells = _format_run_row(run, SUMMARY_METRICS)
        rows.append([name, run.result.protocol, str(len(run.result.models)), *cells])
    return Table(["model", "protocol", "folds", *_SUMMARY_TITLES], rows)


def convert_iou_to_f1(class_iou: PublishedScores) -> PublishedScores:
    """Applies F1 = 2 IoU / (1 + IoU) to the percentages in `class_iou`."""
    return {model: {name: 200 * iou / (100 + iou) for name, iou in row.items()} for model, row in class_iou.items()}


def _format_run_row(run: ExperimentResult, metrics: Iterable[str]) -> list[str]:
    return [run.name, *(format_percent(run.result.mean(metric)) for metric in metrics)]


def _format_mean_and_deviation(fractions: list[float]) -> str:
    mean = format_percent(statistics.mean(fractions))
    return f"{mean} ± {format_percent(statistics.stdev(fractions))}" if len(fractions) > 1 else mean


def _format_published_rows(published: PublishedScores, columns: Sequence[str]) -> list[list[str]]:
    return [
        [f"{model} (published)", *(f"{values[column]:.1f}" if column in values else "n/a" for column in columns)]
        for model, values in published.items()
    ]
