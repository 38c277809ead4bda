"""A self-contained HTML report: a plan, a 3D view and a profile of labelled clouds, with counts and scores."""

import base64
import dataclasses
import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.reporting.cloud_summary import (
    DETAIL_RADIUS_CELLS,
    GEOGRAPHIC_CRS,
    UNLABELED_BYTE,
    CloudSummary,
    LabeledPoints,
    summarize_cloud,
    upgrade_cloud_summary,
)
from pointseg.utils.reporting.plan_layout import compute_plan_layout
from pointseg.utils.reporting.point_sample import reduce_sample
from pointseg.utils.reporting.results import SUMMARY_METRICS, EvaluationResult, format_percent
from pointseg.utils.system.files import write_text

REPORT_NAME = "report.html"
MAX_CLOUDS = 2000  # Further clouds are included in the class counts, but not drawn.
_MAX_POINTS_PER_CLOUD = 500_000
_MAX_POINTS_PER_PAGE = 2_000_000
_MAX_AREAS_PER_PAGE = 20
_MIN_AREAS_PER_CLOUD = 3
_SUMMARY_VERSION = 2  # A summary without the key `version` is version 1.

_ASSET_DIRECTORY = Path(__file__).parent / "assets"
_VIEWER_SCRIPTS = ("scene.js", "renderer.js", "overlay.js", "views.js", "report.js")  # In order of dependency.


@dataclasses.dataclass
class Report:
    """Accumulates samples of clouds and their class counts, and renders them as one page of bounded size.

    Attributes:
        legend: The RGB colour of each class name, in the order of the class indices.
        expected_clouds: The number of clouds that will be added; they divide the page's point budget.
        clouds: The summaries of the first `MAX_CLOUDS` clouds.
        cloud_count: The number of all clouds added so far.
        total_counts: (C + 1,) point counts over all clouds, as `count` returns them.
    """

    legend: dict[str, tuple[int, int, int]]
    expected_clouds: int
    clouds: list[CloudSummary] = dataclasses.field(default_factory=list, init=False)
    cloud_count: int = dataclasses.field(default=0, init=False)
    total_counts: Array = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.total_counts = np.zeros(len(self.legend) + 1, np.int64)

    def add(
        self,
        name: str,
        cloud: Cloud,
        predicted: Array,
        confidence: Array,
        ground_truth: Array | None = None,
        counts: Array | None = None,
        source: Cloud | None = None,
    ) -> None:
        """Adds a cloud's class counts and, for the first `MAX_CLOUDS` clouds, a sample and its least confident areas.

        Args:
            name: The cloud's name in the page.
            cloud: N points in metres, with z up.
            predicted: (N,) class indices, -1 where unlabelled.
            confidence: (N,) probabilities.
            ground_truth: (N,) class indices, -1 where unlabelled.
            counts: If `cloud` is a sample of a larger cloud, that cloud's (C + 1,) counts, as `count` returns them.
            source: The same N points before their conversion to metres. The page shows these coordinates, and uses
                them to position the cloud among the others. Default: `cloud`.
        """
        counts = self.count(predicted) if counts is None else counts
        self.total_counts += counts
        self.cloud_count += 1
        if len(self.clouds) < MAX_CLOUDS:
            points = LabeledPoints(cloud, cloud if source is None else source, predicted, confidence, ground_truth)
            self._append_cloud(summarize_cloud(name, points, counts, self._point_budget, self._area_budget))

    def count(self, predicted: Array) -> Array:
        """Returns (C + 1,) counts of the (N,) class indices in `predicted`; the last is that of index -1."""
        return np.bincount(predicted % (len(self.legend) + 1), minlength=len(self.legend) + 1)

    def view(self, with_points: bool) -> dict[str, Any]:
        """Returns the class counts, and the clouds if `with_points`, as JSON data for `merge_summary`."""
        return {
            "version": _SUMMARY_VERSION,
            "counts": self.total_counts.tolist(),
            "cloud_count": self.cloud_count,
            "clouds": self.clouds if with_points else [],
        }

    def merge_summary(self, summary: dict[str, Any]) -> None:
        """Adds the counts and clouds of `summary`, which `view` returned in this or an earlier release."""
        if "version" not in summary:  # Version 1 describes one file, and has no count for index -1.
            clouds = [upgrade_cloud_summary(cloud, summary["counts"], self._area_budget) for cloud in summary["clouds"]]
            counts = clouds[0]["counts"] if clouds else [*summary["counts"], 0]
            summary = {"counts": counts, "cloud_count": 1, "clouds": clouds}
        self.total_counts += summary["counts"]
        self.cloud_count += summary["cloud_count"]
        for cloud in summary["clouds"][: MAX_CLOUDS - len(self.clouds)]:
            self._append_cloud(cloud)

    def save(self, path: Path, title: str, result: EvaluationResult | None = None) -> None:
        """Writes the page to `path`. With a `result`, it includes the scores and the confusion matrix."""
        import jinja2

        library_script = f"/*\n{_read_asset('twgl.LICENSE')}*/\n{_read_asset('twgl.min.js')}"
        viewer_script = "\n".join(map(_read_asset, _VIEWER_SCRIPTS))
        environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_ASSET_DIRECTORY), autoescape=True)
        page = environment.get_template(REPORT_NAME).render(
            title=title,
            legend=self.legend,
            cloud_count=self.cloud_count,
            total_counts=self.total_counts.tolist(),
            scores=_format_scores(result) if result else None,
            data=self._build_viewer_data(),
            library_script=library_script,
            viewer_script=viewer_script,
            script_hashes=[_compute_script_hash(script) for script in (library_script, viewer_script)],
        )
        write_text(path, page)

    @property
    def _point_budget(self) -> int:
        return min(_MAX_POINTS_PER_CLOUD, _MAX_POINTS_PER_PAGE // min(self.expected_clouds, MAX_CLOUDS))

    @property
    def _area_budget(self) -> int:
        areas_per_cloud = math.ceil(2 * _MAX_AREAS_PER_PAGE / self.expected_clouds)
        return min(max(areas_per_cloud, _MIN_AREAS_PER_CLOUD), _MAX_AREAS_PER_PAGE)

    def _append_cloud(self, cloud: CloudSummary) -> None:
        """Appends `cloud` within the budgets, which are smaller than its own if the directory has grown since."""
        sample = reduce_sample(cloud["sample"], self._point_budget)
        self.clouds.append(cloud | {"sample": sample, "areas": cloud["areas"][: self._area_budget]})
        ranking = sorted(
            (area["confidence"], cloud_index, area_index)
            for cloud_index, summary in enumerate(self.clouds)
            for area_index, area in enumerate(summary["areas"])
        )
        for cloud_index, area_index in sorted((entry[1:] for entry in ranking[_MAX_AREAS_PER_PAGE:]), reverse=True):
            del self.clouds[cloud_index]["areas"][area_index]

    def _build_viewer_data(self) -> dict[str, Any]:
        sites = [
            {
                "cloud_indices": site.cloud_indices,
                "origin": site.origin.tolist(),
                "offset": site.offset.tolist(),
                "to_meters": site.to_meters.tolist(),
                "from_meters": np.linalg.pinv(site.to_meters).tolist(),
                "is_geographic": self.clouds[site.cloud_indices[0]]["crs"] == GEOGRAPHIC_CRS,
            }
            for site in compute_plan_layout(self.clouds)
        ]
        return {
            "classes": list(self.legend),
            "colors": np.array(list(self.legend.values()), int).tolist(),
            "unlabeled": UNLABELED_BYTE,
            "detail_radius_cells": DETAIL_RADIUS_CELLS,
            "clouds": self.clouds,
            "sites": sites,
        }


def _read_asset(name: str) -> str:
    return (_ASSET_DIRECTORY / name).read_text(encoding="utf-8")


def _compute_script_hash(script: str) -> str:
    """Returns the Content-Security-Policy source that allows the inline `script` to run."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"


def _format_scores(result: EvaluationResult) -> dict[str, Any]:
    return {
        "summary": [format_percent(result.mean(metric)) for metric in SUMMARY_METRICS],
        "notes": result.format_notes(),
        "by_class": result.format_class_scores(),
        "confusion": result.confusions.mean(axis=0).tolist(),
    }
