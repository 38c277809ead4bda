"""PointSIFT (Jiang et al., 2018): PointNet++ with orientation encoding around every change of level."""

from typing import Any

import keras

from pointseg.models import layers
from pointseg.models.layers import BlockTensors, ForwardContext, LazyTensor, OctantNeighbors
from pointseg.models.registry import POINTSIFT_HIERARCHY


@keras.saving.register_keras_serializable(package="pointseg")
class PointSift(layers.HierarchicalNetwork):
    """Three set abstraction levels after residual modules, and three propagation levels before PointSIFT modules."""

    def __init__(self, num_channels: int, num_classes: int, **kwargs: Any) -> None:
        super().__init__(num_channels, num_classes, **kwargs)
        self.create_layers(POINTSIFT_HIERARCHY)

    def forward(self, context: ForwardContext) -> BlockTensors:
        octants = [layers.group_octants(context, level, layers.Z_THEN_Y_THEN_X) for level in range(3)]

        level0 = layers.get_point_attributes(context)
        x = _apply_residual_branch(context, "residual0", 64, octants[0], level0)
        level1 = layers.apply_set_abstraction(context, 1, (64, 128), context.concatenate_with_relu(x, level0))
        x = _apply_residual_branch(context, "residual1", 128, octants[1], level1)
        level2 = layers.apply_set_abstraction(context, 2, (128, 256), context.add_with_relu(x, level1))
        x = _apply_residual_branch(context, "residual2", 256, octants[2], level2)
        narrow = context.add_with_relu(x, level2)
        x = _apply_residual_branch(context, "residual3", 512, octants[2], narrow)
        wide = context.add_with_relu(x, context.apply_dense("shortcut", 512, narrow))
        x = context.apply_dense("join_encoder", 512, narrow, wide)
        level3 = layers.apply_set_abstraction(context, 3, (512, 512), x)

        x = layers.apply_feature_propagation(context, 3, (512, 512), level3, level2)
        branches = [_apply_pointsift_module(context, f"sift2{branch}", 512, octants[2], x) for branch in "abc"]
        x = context.apply_dense("join2", 512, *branches)
        x = layers.apply_feature_propagation(context, 2, (256, 256), x, level1)
        first = _apply_pointsift_module(context, "sift1a", 256, octants[1], x)
        second = _apply_pointsift_module(context, "sift1b", 256, octants[1], first)
        x = context.apply_dense("join1", 256, first, second)
        x = layers.apply_feature_propagation(context, 1, (128, 128, 128), x, level0)
        x = _apply_pointsift_module(context, "sift0", 128, octants[0], x)
        return layers.apply_segmentation_head(context, x)


def _apply_residual_branch(
    context: ForwardContext, name: str, width: int, octants: OctantNeighbors, x: LazyTensor
) -> LazyTensor:
    """Two orientation-encoding units. The second has no ReLU, which follows the merge with the shortcut."""
    x = layers.apply_orientation_encoding(context, f"{name}a", width, octants, x)
    return layers.apply_orientation_encoding(context, f"{name}b", width, octants, x, relu=False)


def _apply_pointsift_module(
    context: ForwardContext, name: str, width: int, octants: OctantNeighbors, x: LazyTensor
) -> LazyTensor:
    """One orientation-encoding unit, then a dense layer."""
    return context.apply_dense(f"{name}_4", width, layers.apply_orientation_encoding(context, name, width, octants, x))
