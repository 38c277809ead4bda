"""The layers that networks are built from. A network file imports them from here, and never imports TensorFlow."""

from pointseg.models.layers.dense import BatchNormDense, Linear, apply_affine, draw_seeds, max_pool_points
from pointseg.models.layers.hierarchical import ForwardContext, HierarchicalNetwork
from pointseg.models.layers.set_abstraction import (
    X_THEN_Y_THEN_Z,
    Z_THEN_Y_THEN_X,
    OctantNeighbors,
    apply_feature_propagation,
    apply_orientation_encoding,
    apply_segmentation_head,
    apply_set_abstraction,
    get_point_attributes,
    group_octants,
)
from pointseg.models.ops.lazy_tensors import Gather, LazyTensor, RelativePositions, StopGradient, evaluate_tensor
from pointseg.models.ops.neighbors import gather_rows, max_pool_neighbors
from pointseg.models.ops.stages import BlockTensors

__all__ = [
    "X_THEN_Y_THEN_Z",
    "Z_THEN_Y_THEN_X",
    "BatchNormDense",
    "BlockTensors",
    "ForwardContext",
    "Gather",
    "HierarchicalNetwork",
    "LazyTensor",
    "Linear",
    "OctantNeighbors",
    "RelativePositions",
    "StopGradient",
    "apply_affine",
    "apply_feature_propagation",
    "apply_orientation_encoding",
    "apply_segmentation_head",
    "apply_set_abstraction",
    "draw_seeds",
    "evaluate_tensor",
    "gather_rows",
    "get_point_attributes",
    "group_octants",
    "max_pool_neighbors",
    "max_pool_points",
]
