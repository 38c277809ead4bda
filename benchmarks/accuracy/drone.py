"""Scores a model on photogrammetric sites that it has not seen: as they are, at other densities and without colour.

Example:
  python -m benchmarks.accuracy.drone --sites_dir=data/drone/val
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from absl import flags
from scipy.spatial import KDTree

import pointseg
from benchmarks.accuracy.survey_scores import Reference, summarize_scores
from benchmarks.speed.measurement import print_table_header, print_table_row
from pointseg.utils import cli
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import UNLABELLED, Array, Cloud

_DENSITIES = 30, 300  # Points per square metre.
_NEIGHBOR_COUNT = 6
_COLUMNS = ("ground_error", "ground", "vegetation", "building", "mean_iou", "road")


def define_flags() -> None:
    flags.DEFINE_string("sites_dir", None, "Classified .laz files in metres, with colour.", required=True)
    flags.DEFINE_string("model_path", "drone", "The model to score.")
    flags.DEFINE_integer("votes", None, "Passes to average. Default: the model's.", lower_bound=1)


def resample_cloud(cloud: Cloud, density: float) -> Cloud:
    """Returns `cloud` with `density` points per square metre.

    A denser cloud starts with the original points. The others lie between neighbours, and are unlabelled.
    """
    generator = np.random.default_rng(0)
    point_count = int(density * len(np.unique(np.floor(cloud.xyz[:, :2]), axis=0)))
    if point_count <= len(cloud):
        return cloud.select(np.sort(generator.permutation(len(cloud))[:point_count]))
    _, neighbors = KDTree(cloud.xyz).query(cloud.xyz, _NEIGHBOR_COUNT + 1, workers=-1)
    sources = generator.integers(len(cloud), size=point_count - len(cloud))
    dense = cloud.select(np.concatenate([np.arange(len(cloud)), sources]))
    for _ in range(2):
        targets = neighbors[sources, generator.integers(1, _NEIGHBOR_COUNT + 1, len(sources))]
        dense.xyz[len(cloud) :] += generator.random((len(sources), 1)) / 2 * (cloud.xyz[targets] - cloud.xyz[sources])
    np.asarray(dense.labels)[len(cloud) :] = UNLABELLED
    return dense


def generate_variants(cloud: Cloud) -> Iterator[tuple[str, Cloud]]:
    yield "As distributed", cloud
    for density in _DENSITIES:
        yield f"{density} points per m²", resample_cloud(cloud, density)
    yield "Without colour", dataclasses.replace(cloud, rgb=None)


def score_site(xyz: Array, codes: Array, predicted_codes: Array) -> dict[str, float]:
    """Returns the surveys' scores, in which a road is ground, and the IoU of road alone."""
    is_road, is_predicted_road = codes == AsprsClass.ROAD, predicted_codes == AsprsClass.ROAD
    road_iou = 100 * float((is_road & is_predicted_road).sum() / max((is_road | is_predicted_road).sum(), 1))
    return Reference.from_points(xyz, codes).score_prediction(predicted_codes) | {"road": road_iou}


def main() -> None:
    segmenter = pointseg.load(flags.FLAGS.model_path, votes=flags.FLAGS.votes)
    scores: dict[str, list[dict[str, float]]] = {}
    for path in sorted(Path(flags.FLAGS.sites_dir).glob("*.laz")):
        scan = pointseg.read(path)
        for name, cloud in generate_variants(dataclasses.replace(scan.cloud(), labels=scan.labels())):
            codes = np.asarray(cloud.labels)
            predicted_codes = segmenter.predict(Cloud(cloud.xyz, cloud.rgb), units="m").labels
            mask = codes != UNLABELLED
            scores.setdefault(name, []).append(score_site(cloud.xyz[mask], codes[mask], predicted_codes[mask]))
    print_table_header("Input", *_COLUMNS)
    for name, site_scores in scores.items():
        summary = summarize_scores(site_scores)
        print_table_row(name, *(f"{summary[column]:.1f}" if column in summary else "" for column in _COLUMNS))


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
