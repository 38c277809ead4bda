"""The modules of PointNet++ and PointSIFT. Level 0 is the input points; each further level has fewer centres."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from keras import ops

from pointseg.models.families import Tensor
from pointseg.models.layers.hierarchical import ForwardContext
from pointseg.models.ops.lazy_tensors import (
    Gather,
    LazyTensor,
    Normalization,
    PairedRows,
    RelativePositions,
    StopGradient,
)
from pointseg.models.ops.neighbors import gather_rows
from pointseg.models.ops.stages import BlockTensors
from pointseg.models.options import POSITION_CHANNEL_COUNT

# Octants are numbered 4x + 2y + z. Each convolution merges the first half of this order with the second.
X_THEN_Y_THEN_Z = (0, 1, 2, 3, 4, 5, 6, 7)
Z_THEN_Y_THEN_X = (0, 4, 2, 6, 1, 5, 3, 7)
_HEAD_WIDTH = 128


@dataclasses.dataclass(frozen=True)
class OctantNeighbors:
    """The nearest neighbour in each octant of a level's N points, split into the first convolution's two halves."""

    halves: Sequence[tuple[BlockTensors, BlockTensors]]  # Each has (4 N,) indices and (4 N, 3) relative positions.


def get_point_attributes(context: ForwardContext) -> StopGradient:
    """Returns the input channels after the position, which enters the network only as relative positions."""
    blocks = context.inputs["features"].tensors
    return StopGradient(BlockTensors([features[:, POSITION_CHANNEL_COUNT:] for features in blocks]))


def apply_set_abstraction(
    context: ForwardContext, level: int, widths: Sequence[int], *features: LazyTensor
) -> BlockTensors:
    """Groups the `features` of `level` - 1 around the M centres of `level`, applies an MLP and max-pools each group.

    Returns:
        (M, widths[-1]) features.
    """
    inputs = context.inputs
    group_indices = inputs[f"group{level}"]
    indices, offsets = context.map_without_gradient(
        _flatten_groups, inputs[f"xyz{level - 1}"], inputs[f"xyz{level}"], group_indices
    )
    grouped_features = [Gather(part, indices) for part in features]
    x = context.apply_mlp(f"abstraction{level}", widths, RelativePositions(offsets), *grouped_features)
    return context.max_pool_groups(x, group_indices.shape[0])


def apply_feature_propagation(
    context: ForwardContext, level: int, widths: Sequence[int], features: LazyTensor, *skip_features: LazyTensor
) -> Normalization:
    """Interpolates `features` from `level` to the N points of `level` - 1, appends `skip_features` and applies an MLP.

    Returns:
        (N, widths[-1]) features.
    """
    interpolated = Gather(features, context.inputs[f"nearest{level}"], context.inputs[f"weights{level}"])
    return context.apply_mlp(f"propagation{level}", widths, interpolated, *skip_features)


def group_octants(context: ForwardContext, level: int, octant_order: tuple[int, ...]) -> OctantNeighbors:
    """Arranges the octant neighbours of `level` in `octant_order`, which sets the order of the convolutions' axes."""
    xyz, octant_indices = context.inputs[f"xyz{level}"], context.inputs[f"octants{level}"]
    return OctantNeighbors(context.map_without_gradient(_split_octants, xyz, octant_indices, octant_order))


def apply_orientation_encoding(
    context: ForwardContext, name: str, width: int, octants: OctantNeighbors, features: LazyTensor, relu: bool = True
) -> Normalization:
    """Reduces each point's eight neighbours to one vector, by three convolutions of size 2 and stride 2.

    Maps (N, C) `features` to (N, `width`). `relu` applies to the last convolution.
    """
    parts: list[LazyTensor] = []
    for indices, offsets in octants.halves:
        parts += [RelativePositions(offsets), Gather(features, indices)]
    x = context.apply_dense(f"{name}_1", width, *parts)  # (4 N, width)
    x = context.apply_dense(f"{name}_2", width, PairedRows(x))  # (2 N, width)
    return context.apply_dense(f"{name}_3", width, PairedRows(x), relu=relu)


def apply_segmentation_head(context: ForwardContext, features: LazyTensor) -> BlockTensors:
    """Maps (N, C) `features` through a dense layer, dropout and the classifier to (N, num_classes) logits."""
    return context.apply_classifier(context.apply_dense("head", _HEAD_WIDTH, features))


def _flatten_groups(xyz: Tensor, centers: Tensor, group_indices: Tensor) -> tuple[Tensor, Tensor]:
    """Returns (K, M) `group_indices` as (K M,), and the (K M, 3) positions of those `xyz` relative to `centers`."""
    return ops.reshape(group_indices, (-1,)), ops.reshape(gather_rows(xyz, group_indices) - centers, (-1, 3))


def _split_octants(xyz: Tensor, octant_indices: Tensor, octant_order: tuple[int, ...]) -> list[tuple[Tensor, Tensor]]:
    ordered_indices = gather_rows(octant_indices, np.array(octant_order, np.int32))
    return [_flatten_groups(xyz, xyz, half) for half in ops.split(ordered_indices, 2)]
