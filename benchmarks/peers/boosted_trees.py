"""Trains and times gradient-boosted trees on multi-scale geometric features, the usual baseline without a GPU.

Files are S3DIS rooms (.npy, 13 classes) or airborne tiles (.las or .laz, scored on US3D's five classes). Prints JSON:
scores in percent over every test point, training seconds, and labelled points per second. Needs scikit-learn, pgeof,
pykdtree and laspy.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import laspy
import numpy as np
import pgeof
from numpy.typing import NDArray
from pykdtree.kdtree import KDTree
from sklearn.ensemble import HistGradientBoostingClassifier

type Array = NDArray[Any]

US3D_CODES = (2, 5, 6, 9, 17)
NEIGHBOR_COUNT = 12
SCALE_COUNT = 6  # The voxel size doubles at each scale.
MAX_TRAINING_POINTS = 1_000_000
# pgeof's linearity, planarity, scattering, verticality, normal z, length and curvature.
SHAPE_FEATURE_COLUMNS = [0, 1, 2, 3, 6, 7, 10]


class LabeledCloud(NamedTuple):
    xyz: Array  # (N, 3) float32 metres from the minimum corner.
    attributes: Array  # (N, A) features that need no neighbours.
    labels: Array  # (N,) class codes, -1 where ignored.
    voxel_size: float  # Metres, at the finest scale.


def read_room(path: Path) -> LabeledCloud:
    table = np.load(path)
    xyz = table[:, :3] - table[:, :3].min(axis=0)
    attributes = np.column_stack([table[:, 3:6], xyz[:, 2], xyz[:, 2].max() - xyz[:, 2]])
    return LabeledCloud(xyz.astype(np.float32), attributes, table[:, 6].astype(int), voxel_size=0.04)


def read_tile(path: Path) -> LabeledCloud:
    tile = laspy.read(path)
    xyz = tile.xyz - tile.xyz.min(axis=0)
    intensity = np.asarray(tile.intensity, float)
    return_number = np.asarray(tile.return_number)
    later_return_count = np.asarray(tile.number_of_returns) - return_number
    attributes = np.column_stack([intensity / max(np.median(intensity), 1), return_number, later_return_count])
    codes = np.asarray(tile.classification, int)
    labels = np.where(np.isin(codes, US3D_CODES), codes, -1)
    return LabeledCloud(xyz.astype(np.float32), attributes, labels, voxel_size=0.3)


def read_cloud(path: Path) -> LabeledCloud:
    return read_room(path) if path.suffix == ".npy" else read_tile(path)


def voxelize_points(xyz: Array, voxel_size: float) -> tuple[Array, Array]:
    """Returns the (V,) index of one point in each voxel, and the (N,) voxel index of each point in `xyz`."""
    cells = (xyz / voxel_size).astype(np.int64)
    keys = (cells[:, 0] << 42) | (cells[:, 1] << 21) | cells[:, 2]
    _, point_indices, voxel_indices = np.unique(keys, return_index=True, return_inverse=True)
    return point_indices, voxel_indices


def compute_features(cloud: LabeledCloud, point_indices: Array) -> Array:
    """Returns (V, F) features of the points at `point_indices`: attributes, and shape and height at every scale."""
    xyz = cloud.xyz[point_indices]
    attributes = cloud.attributes[point_indices]
    columns = [attributes]
    for scale in range(SCALE_COUNT):
        coarse_indices, voxel_indices = voxelize_points(xyz, cloud.voxel_size * 2**scale)
        coarse_xyz = xyz[coarse_indices]
        neighbor_count = min(NEIGHBOR_COUNT, len(coarse_xyz))
        neighbors = KDTree(coarse_xyz).query(coarse_xyz, neighbor_count)[1].reshape(len(coarse_xyz), neighbor_count)
        row_offsets = np.arange(0, neighbors.size + 1, neighbor_count, dtype=np.uint32)
        shape_features = np.abs(pgeof.compute_features(coarse_xyz, neighbors.ravel(), row_offsets))
        neighbor_heights = coarse_xyz[:, 2][neighbors]
        columns += [
            shape_features[:, SHAPE_FEATURE_COLUMNS][voxel_indices],
            xyz[:, 2] - neighbor_heights.min(axis=1)[voxel_indices],
            neighbor_heights.max(axis=1)[voxel_indices] - xyz[:, 2],
        ]
        if scale in (1, 3):
            columns.append(attributes[coarse_indices][neighbors].mean(axis=1)[voxel_indices])
    return np.column_stack(columns).astype(np.float32)


def train_classifier(paths: list[Path]) -> HistGradientBoostingClassifier:
    """Fits the trees to one labelled point per voxel of the files in `paths`."""
    file_features, file_labels = [], []
    for cloud in map(read_cloud, paths):
        point_indices, _ = voxelize_points(cloud.xyz, cloud.voxel_size)
        file_features.append(compute_features(cloud, point_indices))
        file_labels.append(cloud.labels[point_indices])
    labels = np.concatenate(file_labels)
    sample_indices = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:MAX_TRAINING_POINTS]
    classifier = HistGradientBoostingClassifier(
        max_iter=150, max_leaf_nodes=63, l2_regularization=10, early_stopping=False, random_state=0
    )
    return classifier.fit(np.concatenate(file_features)[sample_indices], labels[sample_indices])


def predict_labels(classifier: HistGradientBoostingClassifier, cloud: LabeledCloud) -> Array:
    """Returns (N,) class codes; all points of a voxel get the same one."""
    point_indices, voxel_indices = voxelize_points(cloud.xyz, cloud.voxel_size)
    return np.asarray(classifier.predict(compute_features(cloud, point_indices))[voxel_indices])


def compute_scores(ground_truth: Array, predicted: Array) -> dict[str, Any]:
    """Returns overall accuracy and IoU in percent, over the points whose `ground_truth` is not negative."""
    predicted = predicted[ground_truth >= 0]
    ground_truth = ground_truth[ground_truth >= 0]
    class_iou = {}
    for code in np.unique(ground_truth).tolist():
        intersection = np.sum((ground_truth == code) & (predicted == code))
        class_iou[code] = 100 * intersection / np.sum((ground_truth == code) | (predicted == code))
    return {
        "overall_accuracy": round(100 * np.mean(ground_truth == predicted), 1),
        "mean_iou": round(np.mean(list(class_iou.values())), 1),
        "iou": {code: round(iou, 1) for code, iou in class_iou.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", nargs="+", type=Path, required=True, help="The files to train on.")
    parser.add_argument("--test", nargs="+", type=Path, required=True, help="The files to label and score.")
    arguments = parser.parse_args()

    start_time = time.perf_counter()
    classifier = train_classifier(arguments.train)
    training_end_time = time.perf_counter()
    label_pairs = [(cloud.labels, predict_labels(classifier, cloud)) for cloud in map(read_cloud, arguments.test)]
    ground_truth, predicted = map(np.concatenate, zip(*label_pairs, strict=True))
    timings = {
        "training_seconds": round(training_end_time - start_time),
        "points_per_second": round(len(predicted) / (time.perf_counter() - training_end_time)),
    }
    print(json.dumps(compute_scores(ground_truth, predicted) | timings))


if __name__ == "__main__":
    main()
