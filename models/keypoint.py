"""The keypoint network (Chen and Zhao, 2022): PointNet++ with orientation encoding and a branch of learned keypoints.

docs/guides/reproducing_keypoint.md lists the choices that the paper leaves open. N is a block's point count and K its
keypoint count. Keypoints and their neighbours are in the coordinates of a block scaled into the unit ball.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from pointseg.models import layers
from pointseg.models.families import Inputs, Tensor
from pointseg.models.keypoint_heads import HEAD_FUNCTIONS
from pointseg.models.layers import BlockTensors, ForwardContext, StopGradient
from pointseg.models.options import KeypointOptions
from pointseg.models.pointnet2 import LevelFeatures, apply_decoder, apply_encoder
from pointseg.models.registry import KEYPOINT_HIERARCHY

DETAIL_NEIGHBOR_COUNT = 32
PATTERN_NEIGHBOR_COUNT = 16
_INTERPOLATION_NEIGHBOR_COUNT = 3
_ORIENTATION_WIDTH = 64
_GROUP_WIDTHS = (32, 64, 256)  # The MLP of the detail features, and that of the pattern features.
_GLOBAL_HEAD_GROUP_WIDTHS = (64, 128, 256)
_DETAIL_OFFSET_SCALE = 10  # Raises the offsets' variance above batch normalisation's epsilon.
_INITIAL_GAMMAS = {
    "orientation_3": 0.1,  # At 1, its untrained channels would dominate the few attributes concatenated to them.
    "keypoint_weights_3": 4.0,  # One point then has most of a group's weight, so that the keypoint is near a surface.
    "keypoint_offsets_3": 0.1,  # A keypoint starts near its centre.
}


@keras.saving.register_keras_serializable(package="pointseg")
class KeypointNetwork(layers.HierarchicalNetwork):
    """`kwargs` holds the stored form of `KeypointOptions`, and the arguments of `HierarchicalNetwork`.

    In training, the separation and closeness losses are added to `losses`.
    """

    def __init__(self, num_channels: int, num_classes: int, **kwargs: Any) -> None:
        options = KeypointOptions.pop_from_config(kwargs)
        super().__init__(num_channels, num_classes, **kwargs)
        self.options = options
        self.create_layers(KEYPOINT_HIERARCHY)
        for layer in self.layers:
            if layer.name in _INITIAL_GAMMAS:
                layer.gamma.assign(np.full(layer.gamma.shape, _INITIAL_GAMMAS[layer.name]))

    def forward(self, context: ForwardContext) -> BlockTensors:
        levels = self._encode_shape_features(context)
        if not self.options.num_keypoints:
            return apply_decoder(context, levels)
        points, centers, keypoints = self._locate_keypoints(context, levels)

        # The paper's normalised keypoint is the centroid of a keypoint's neighbours.
        neighbors, centroids, centered_neighbors = context.map_without_gradient(
            _group_neighbors, points, keypoints, DETAIL_NEIGHBOR_COUNT
        )
        *_, pattern_offsets = context.map_without_gradient(
            _group_neighbors, centroids, centroids, PATTERN_NEIGHBOR_COUNT
        )
        if self.options.keypoint_head == "global":
            widths, detail_offsets = _GLOBAL_HEAD_GROUP_WIDTHS, layers.RelativePositions(centered_neighbors)
        else:
            # Unlike the choice of neighbours, these offsets carry the segmentation loss's gradient to the head.
            widths = _GROUP_WIDTHS
            detail_offsets = context.map_blocks(_subtract_keypoints, StopGradient(neighbors), keypoints)
        detail = context.apply_mlp("detail", widths, detail_offsets)
        pattern = context.apply_mlp("pattern", widths, layers.RelativePositions(pattern_offsets))
        pooled = (context.max_pool_groups(x, x.z.shape[0] // keypoints.shape[0]) for x in (pattern, detail))
        spatial_detail = context.apply_mlp("fusion", (384, 512), *pooled)

        if context.training:
            distances = self.options.separation_distance, self.options.closeness_distance
            losses = context.map_blocks(compute_keypoint_loss, keypoints, StopGradient(neighbors), *distances)
            self.add_loss(ops.mean(ops.stack(losses.tensors)))
        indices, weights = context.map_without_gradient(_compute_interpolation_weights, centroids, centers)
        return apply_decoder(context, levels, layers.Gather(spatial_detail, indices, weights))

    def predict_keypoints(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Returns the (N, 3) points and (K, 3) keypoints of the block `inputs`, in the unit ball."""
        context = ForwardContext.from_block(self, inputs)
        points, _, keypoints = self._locate_keypoints(context, self._encode_shape_features(context))
        return points.tensors[0], keypoints.tensors[0]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.options.to_json()

    def _encode_shape_features(self, context: ForwardContext) -> list[LevelFeatures]:
        attributes = layers.get_point_attributes(context)
        if not self.options.orientation_encoding:
            return apply_encoder(context, attributes)
        # Orientation encoding reads only a point's neighbours, so its own attributes are concatenated to the result.
        octants = layers.group_octants(context, 0, layers.X_THEN_Y_THEN_Z)
        oriented = layers.apply_orientation_encoding(context, "orientation", _ORIENTATION_WIDTH, octants, attributes)
        return apply_encoder(context, oriented, attributes)

    def _locate_keypoints(
        self, context: ForwardContext, levels: list[LevelFeatures]
    ) -> tuple[BlockTensors, BlockTensors, BlockTensors]:
        """Returns the points, the centres of level 1 and the keypoints, in the unit ball."""
        points, centers = context.map_without_gradient(
            _scale_to_unit_ball, context.inputs["xyz0"], context.inputs["xyz1"]
        )
        head = HEAD_FUNCTIONS[self.options.keypoint_head]
        return points, centers, head(context, levels, points, centers, self.options.num_keypoints)


def compute_keypoint_loss(
    keypoints: Tensor, neighbors: StopGradient, separation_distance: float, closeness_distance: float
) -> Tensor:
    """Returns the sum of the separation and closeness losses.

    Args:
        keypoints: (K, 3) positions.
        neighbors: (M, K, 3) positions of each keypoint's nearest points.
        separation_distance: Two keypoints nearer than this are penalised.
        closeness_distance: A neighbour farther than this from its keypoint is penalised.
    """
    keypoint_count = keypoints.shape[0]
    separation = ops.relu(separation_distance**2 - _compute_squared_distances(keypoints, keypoints))
    separation *= 1 - ops.eye(keypoint_count)
    closeness = ops.relu(ops.sum(ops.square(neighbors.constant - keypoints), axis=2) - closeness_distance**2)
    return ops.sum(separation) / (2 * keypoint_count) + ops.mean(closeness)


def _find_nearest_indices(points: Tensor, queries: Tensor, neighbor_count: int) -> Tensor:
    """Returns (min(neighbor_count, N), Q) indices into (N, 3) `points`, nearest first, for (Q, 3) `queries`."""
    _, indices = ops.top_k(-_compute_squared_distances(queries, points), min(neighbor_count, points.shape[0]))
    return ops.transpose(indices)


def _compute_squared_distances(left: Tensor, right: Tensor) -> Tensor:
    return sum(ops.square(left[:, axis, None] - right[None, :, axis]) for axis in range(3))


def _scale_to_unit_ball(points: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """Centres and scales `points` into the unit ball, and applies the same transform to `centers`."""
    centroid = ops.mean(points, axis=0)
    scale = ops.rsqrt(ops.max(ops.sum(ops.square(points - centroid), axis=1)) + 1e-12)
    return (points - centroid) * scale, (centers - centroid) * scale


def _subtract_keypoints(neighbors: StopGradient, keypoints: Tensor) -> Tensor:
    """Maps (M, K, 3) `neighbors` to their scaled (M * K, 3) offsets from the (K, 3) `keypoints`."""
    return ops.reshape(neighbors.constant - keypoints, (-1, 3)) * _DETAIL_OFFSET_SCALE


def _group_neighbors(points: Tensor, queries: Tensor, neighbor_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the (M, Q, 3) nearest `points` of `queries`, their (Q, 3) centroids, and the (M * Q, 3) offsets."""
    # In index order, equal groups have exactly equal centroids, so that rounding does not decide ties between them.
    neighbors = layers.gather_rows(points, ops.sort(_find_nearest_indices(points, queries, neighbor_count), axis=0))
    centroids = ops.mean(neighbors, axis=0)
    return neighbors, centroids, ops.reshape(neighbors - centroids, (-1, 3))


def _compute_interpolation_weights(keypoints: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the (3, M) indices of the `keypoints` nearest to M `centers`, and inverse-square-distance weights."""
    indices = _find_nearest_indices(keypoints, centers, _INTERPOLATION_NEIGHBOR_COUNT)
    weights = 1 / ops.maximum(ops.sum(ops.square(layers.gather_rows(keypoints, indices) - centers), axis=2), 1e-10)
    return indices, weights / ops.sum(weights, axis=0)
