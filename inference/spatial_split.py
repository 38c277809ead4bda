"""Recursive splitting of space into boxes with equal point counts, for both regions and tiles."""

from collections.abc import Callable
from typing import NamedTuple

from pointseg.utils.cloud import Array

type SplitTree = Split | int  # A leaf is the index of its box.

# Maps (D, N) points and a count k to an axis and an (N,) permutation. The permutation puts the point of rank k
# along that axis at index k, after the k lower points.
type PartitionFunction = Callable[[Array, int], tuple[int, Array]]


class Split(NamedTuple):
    """An axis-aligned plane. Points with a coordinate below `threshold` belong to `lower`, the others to `upper`."""

    axis: int
    threshold: float
    lower: SplitTree
    upper: SplitTree


def build_split_tree(points: Array, leaf_indices: range, partition: PartitionFunction) -> SplitTree:
    """Returns a k-d tree with one leaf for each of `leaf_indices`, among which the (D, N) `points` divide equally."""
    if len(leaf_indices) == 1:
        return leaf_indices[0]
    lower_leaf_count = len(leaf_indices) // 2
    lower_point_count = points.shape[1] * lower_leaf_count // len(leaf_indices)
    axis, order = partition(points, lower_point_count)
    points = points.take(order, axis=1)
    return Split(
        axis,
        points[axis, lower_point_count],
        build_split_tree(points[:, :lower_point_count], leaf_indices[:lower_leaf_count], partition),
        build_split_tree(points[:, lower_point_count:], leaf_indices[lower_leaf_count:], partition),
    )


def compute_leaf_boxes(tree: SplitTree, box: Array) -> list[Array]:
    """Divides `box`, given as (2, D) lower and upper corners, into one such box for each leaf of `tree`."""
    if isinstance(tree, int):
        return [box]
    lower_box, upper_box = box.copy(), box.copy()
    lower_box[1, tree.axis] = upper_box[0, tree.axis] = tree.threshold
    return compute_leaf_boxes(tree.lower, lower_box) + compute_leaf_boxes(tree.upper, upper_box)
