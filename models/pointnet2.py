"""PointNet++'s semantic segmentation network (Qi et al., NeurIPS 2017), with single-scale grouping."""

from typing import Any

import keras

from pointseg.models import layers
from pointseg.models.layers import BlockTensors, ForwardContext, LazyTensor
from pointseg.models.registry import POINTNET2_HIERARCHY

ENCODER_WIDTHS = ((32, 32, 64), (64, 64, 128), (128, 128, 256), (256, 256, 512))  # The MLP of levels 1 to 4.

LevelFeatures = tuple[LazyTensor, ...]  # One level's features, as parts to be concatenated along the channels.


@keras.saving.register_keras_serializable(package="pointseg")
class PointNet2(layers.HierarchicalNetwork):
    """Four set abstraction levels, four feature propagation levels and a per-point classifier."""

    def __init__(self, num_channels: int, num_classes: int, **kwargs: Any) -> None:
        super().__init__(num_channels, num_classes, **kwargs)
        self.create_layers(POINTNET2_HIERARCHY)

    def forward(self, context: ForwardContext) -> BlockTensors:
        levels = apply_encoder(context, layers.get_point_attributes(context))
        return apply_decoder(context, levels)


def apply_encoder(context: ForwardContext, *point_features: LazyTensor) -> list[LevelFeatures]:
    """Returns the features of each level, from the input points (level 0) to the 16 coarsest centres."""
    levels = [point_features]
    for level, widths in enumerate(ENCODER_WIDTHS, 1):
        levels.append((layers.apply_set_abstraction(context, level, widths, *levels[-1]),))
    return levels


def apply_decoder(context: ForwardContext, levels: list[LevelFeatures], *level1_extras: LazyTensor) -> BlockTensors:
    """Returns (N, num_classes) logits. `level1_extras` are concatenated to the skip connection of level 1."""
    x = layers.apply_feature_propagation(context, 4, (256, 256), *levels[4], *levels[3])
    x = layers.apply_feature_propagation(context, 3, (256, 256), x, *levels[2])
    x = layers.apply_feature_propagation(context, 2, (256, 128), x, *levels[1], *level1_extras)
    x = layers.apply_feature_propagation(context, 1, (128, 128, 128), x, *levels[0])
    return layers.apply_segmentation_head(context, x)
