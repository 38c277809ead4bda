"""Measures how far keypoints lie from a block's surfaces."""

import numpy as np
from scipy.spatial import KDTree

from pointseg.utils.cloud import Array


def measure_keypoint_distance(points: Array, keypoints: Array) -> float:
    """Returns the median distance from the (K, 3) `keypoints` to the nearest of (N, 3) `points`, in point spacings.

    The point spacing is the median distance from a distinct point to its nearest neighbour. Keypoints at random
    positions on a randomly sampled plane therefore score 1.
    """
    tree = KDTree(np.unique(points, axis=0))
    point_spacing = np.median(tree.query(tree.data, k=[2])[0])
    return float(np.median(tree.query(keypoints)[0]) / point_spacing)
