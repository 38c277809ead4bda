"""One scoring protocol for surveys whose producers classify differently. All scores are percentages.

Producers disagree about points near the ground, so those count only where their class is ground, road or water. Other
points count above MIN_OBJECT_HEIGHT; one whose class is not in CLASS_CODES counts only as not ground.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from pointseg.utils.asprs import NOISE_CODES
from pointseg.utils.cloud import Array

CLASS_CODES = {
    "ground": (2, 11),
    "vegetation": (3, 4, 5),
    "building": (6,),
    "water": (9,),
    "wire": (13, 14),
    "tower": (15,),
    "bridge": (17,),
}
MIN_OBJECT_HEIGHT = 1.0  # Metres.
MIN_POINT_COUNT = 1000  # A file with fewer points of a class has no IoU for it.


class Reference(NamedTuple):
    """A producer's classification. Each field is (N,)."""

    codes: Array
    heights: Array  # Metres above the highest of the three nearest ground or water points.
    is_surface: Array  # Ground or water.
    is_object: Array
    is_known: Array  # A surface, or an object of one of CLASS_CODES.

    @classmethod
    def from_points(cls, xyz: Array, codes: Array) -> Reference:
        is_surface = np.isin(codes, CLASS_CODES["ground"] + CLASS_CODES["water"])
        _, neighbors = KDTree(xyz[is_surface, :2]).query(xyz[:, :2], k=3, workers=-1)
        heights = xyz[:, 2] - xyz[is_surface, 2][neighbors].max(axis=1)
        is_object = (heights > MIN_OBJECT_HEIGHT) & ~is_surface & ~np.isin(codes, NOISE_CODES)
        is_known = is_surface | (is_object & np.isin(codes, sum(CLASS_CODES.values(), ())))
        return cls(codes, heights, is_surface, is_object, is_known)

    def score_prediction(self, predicted_codes: Array) -> dict[str, float]:
        """Returns the ground error, the ground labelled water and building, and each class's IoU."""
        expected = {name: np.isin(self.codes, codes) for name, codes in CLASS_CODES.items()}
        predicted = {name: np.isin(predicted_codes, codes) for name, codes in CLASS_CODES.items()}
        is_ground = expected["ground"]
        scores = {
            "ground_error": (is_ground != predicted["ground"])[is_ground | self.is_object].mean(),
            "false_water": predicted["water"][is_ground].mean(),
            "false_building": predicted["building"][is_ground].mean(),
        }
        for name in CLASS_CODES:
            mask = self.is_surface | self.is_object if name in ("ground", "water") else self.is_known
            actual, target = predicted[name][mask], expected[name][mask]
            if target.sum() >= MIN_POINT_COUNT:
                scores[name] = (actual & target).sum() / (actual | target).sum()
        return {name: 100 * float(score) for name, score in scores.items()}

    def find_correct_points(self, predicted_codes: Array) -> Array:
        """Returns (N,) whether each predicted code is in the same entry of CLASS_CODES as the producer's."""
        matches = [np.isin(self.codes, codes) & np.isin(predicted_codes, codes) for codes in CLASS_CODES.values()]
        return np.asarray(np.any(matches, axis=0))


def summarize_scores(file_scores: Iterable[dict[str, float]]) -> dict[str, float]:
    """Averages each score over the files that have it. `mean_iou` is then the mean over the classes."""
    file_scores = list(file_scores)
    names = dict.fromkeys(name for scores in file_scores for name in scores)
    summary = {name: float(np.mean([scores[name] for scores in file_scores if name in scores])) for name in names}
    if ious := [summary[name] for name in CLASS_CODES if name in summary]:
        summary["mean_iou"] = float(np.mean(ious))
    return summary
