"""Three readings of the keypoint paper's "three fully connected layers", which map shape features to K keypoints.

A head takes the context, the encoder's levels, the (N, 3) points and the (M, 3) centres of level 1 in the unit ball,
and K. It returns (K, 3) keypoints. The local heads start from the first K centres, which are a farthest point sample,
so they return at most M keypoints.
"""

import math

import numpy as np
from keras import ops

from pointseg.models import layers
from pointseg.models.families import Tensor
from pointseg.models.layers import BlockTensors, ForwardContext, Gather, LazyTensor, StopGradient
from pointseg.models.pointnet2 import LevelFeatures

_MAX_OFFSET = 0.05  # On each axis. 256 keypoints on level ground are 0.088 apart.
# Scales the input of the global head's last layer. It has no normalisation, so without this each Adam step would move
# every keypoint by about the block's size.
_REGRESSION_INPUT_SCALE = 1 / 64


def apply_weighting_head(
    context: ForwardContext, levels: list[LevelFeatures], points: BlockTensors, centers: BlockTensors, count: int
) -> BlockTensors:
    """Shared layers score the points in each centre's group, and their softmax-weighted mean is the keypoint."""
    members, offsets, member_indices, center_indices = context.map_without_gradient(
        _select_groups, points, centers, context.inputs["group1"], count
    )
    features = [Gather(part, member_indices) for part in levels[0]] + [Gather(levels[1][0], center_indices)]
    x = context.apply_mlp("keypoint_weights", (32, 32), layers.RelativePositions(offsets), *features)
    scores = context.apply_dense("keypoint_weights_3", 1, x, relu=False)
    keypoints: BlockTensors = context.map_blocks(_compute_weighted_means, scores, StopGradient(members))
    return keypoints


def apply_offset_head(
    context: ForwardContext, levels: list[LevelFeatures], points: BlockTensors, centers: BlockTensors, count: int
) -> BlockTensors:
    """Shared layers regress each keypoint's offset from its centre."""
    features = context.map_blocks(_take_first_rows, levels[1][0], count)
    x = context.apply_mlp("keypoint_offsets", (64, 64), features)
    offsets = context.apply_dense("keypoint_offsets_3", 3, x, relu=False)
    keypoints: BlockTensors = context.map_blocks(_displace_centers, offsets, StopGradient(centers))
    return keypoints


def apply_global_head(
    context: ForwardContext, levels: list[LevelFeatures], points: BlockTensors, centers: BlockTensors, count: int
) -> BlockTensors:
    """The maximum of the coarsest level's features gives each keypoint's offset from a uniform layout."""
    features = levels[-1][0]
    widths = features.shape[1], 512, 256, 3 * count
    weights = []
    for number in range(1, len(widths)):
        layer = context.network.get_or_create_layer(
            layers.Linear, f"keypoints_{number}", widths[number - 1], widths[number]
        )
        weights.append((layer.kernel.value, layer.bias.value))
    keypoints: BlockTensors = context.map_blocks(_displace_anchors, features, weights, StopGradient(points))
    return keypoints


HEAD_FUNCTIONS = {"weighting": apply_weighting_head, "offset": apply_offset_head, "global": apply_global_head}


def _select_groups(points: Tensor, centers: Tensor, group_indices: Tensor, count: int) -> tuple[Tensor, ...]:
    """Selects the first `count` of the (G, M) `group_indices`.

    Returns:
        The (G, K, 3) members; then, for each of the G * K, its offset from its centre, its index and its centre's.
    """
    group_indices = group_indices[:, :count]
    members = layers.gather_rows(points, group_indices)
    center_indices = ops.tile(ops.arange(group_indices.shape[1]), group_indices.shape[:1])
    return members, ops.reshape(members - centers[:count], (-1, 3)), ops.reshape(group_indices, (-1,)), center_indices


def _compute_weighted_means(scores: LazyTensor, members: StopGradient) -> Tensor:
    """Maps (G * K, 1) `scores` and (G, K, 3) `members` to (K, 3)."""
    weights = ops.softmax(ops.reshape(layers.evaluate_tensor(scores), members.constant.shape[:2]), axis=0)
    return ops.sum(weights[:, :, None] * members.constant, axis=0)


def _take_first_rows(values: Tensor, count: int) -> Tensor:
    return values[:count]


def _displace_centers(offsets: LazyTensor, centers: StopGradient) -> Tensor:
    displacements = _MAX_OFFSET * ops.tanh(layers.evaluate_tensor(offsets))
    return centers.constant[: displacements.shape[0]] + displacements


def _displace_anchors(features: Tensor, weights: list[tuple[Tensor, Tensor]], points: StopGradient) -> Tensor:
    """Displaces each anchor by the output of an MLP, with the (kernel, bias) `weights`, on the pooled `features`."""
    *hidden_weights, (output_kernel, output_bias) = weights
    x = ops.max(features, axis=0, keepdims=True)
    for kernel, bias in hidden_weights:
        x = ops.relu(ops.matmul(x, kernel) + bias)
    displacements = ops.reshape(ops.matmul(x * _REGRESSION_INPUT_SCALE, output_kernel) + output_bias, (-1, 3))
    return _compute_anchors(points.constant, displacements.shape[0]) + displacements


def _compute_anchors(points: Tensor, anchor_count: int) -> Tensor:
    """Returns a low-discrepancy sequence that fills the box with the variances of the centred (N, 3) `points`."""
    steps = 1.220744084605759 ** -np.arange(1.0, 4.0)  # Powers of the root of x⁴ = x + 1.
    cube_points = 2 * ((0.5 + np.arange(anchor_count)[:, None] * steps) % 1) - 1
    return ops.std(points, axis=0) * (math.sqrt(3) * cube_points).astype(np.float32)
