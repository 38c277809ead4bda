"""The base class of the PointNet++ family, and the context in which such a network applies its layers.

A subclass writes `forward` as if for one block of (points, channels) tensors. As in Keras's functional API, a layer is
created at its first use, with the width of its inputs. The same `forward` serves construction, training and inference.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from pointseg.models.families import HierarchyFamily, Inputs, Tensor
from pointseg.models.layers.dense import BatchNormDense, Linear, draw_seeds
from pointseg.models.ops import stages
from pointseg.models.ops.blockwise import as_float
from pointseg.models.ops.lazy_tensors import (
    Dropout,
    LazyTensor,
    Normalization,
    RelativePositions,
    apply_kernel,
    evaluate_tensor,
    get_width,
)
from pointseg.models.ops.neighbors import select_group_extrema
from pointseg.models.ops.stages import BlockTensors, Stage

# Scales the initial weights of relative positions. At 1, other inputs dominate the geometry for thousands of steps.
_RELATIVE_POSITION_GAIN = 10.0
_HEAD_NAME = "logits"


class HierarchicalNetwork(keras.Model):  # type: ignore[misc]
    """Maps named (B, ...) inputs to float32 (B, N, num_classes) logits.

    A subclass implements `forward`, and calls `create_layers` in its constructor.
    """

    def __init__(self, num_channels: int, num_classes: int, dropout_rate: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_channels = num_channels
        self.num_classes = num_classes
        self.dropout_rate = dropout_rate
        self.dropout_seeds = keras.random.SeedGenerator()
        self.autocast = False  # Positions and interpolation weights must stay float32.

    def forward(self, context: ForwardContext) -> BlockTensors:
        """Returns the (N, num_classes) logits of each block of `context.inputs`."""
        raise NotImplementedError

    def create_layers(self, family: HierarchyFamily) -> None:
        """Runs `forward` on a placeholder block of one point, which needs no neighbour search."""
        block = {"features": np.zeros((1, self.num_channels), np.float32)}
        for level in range(len(family.levels) + 1):
            block |= {f"{name}{level}": np.zeros((8, 1), np.int32) for name in ("group", "nearest", "octants")}
            block |= {f"xyz{level}": np.zeros((1, 3), np.float32), f"weights{level}": np.ones((8, 1), np.float32)}
        self.forward(ForwardContext.from_block(self, block))
        self.built = True

    def get_or_create_layer[Layer: Linear](
        self, layer_class: type[Layer], name: str, input_width: int, output_width: int
    ) -> Layer:
        # Keras stores a layer under its attribute's name, visiting attributes alphabetically. The layer of an
        # attribute that sorts after `layers` would be stored under its position instead.
        attribute_name = f"dense_{name}"
        if not hasattr(self, attribute_name):
            setattr(self, attribute_name, layer_class(input_width, output_width, name=name))
        layer: Layer = getattr(self, attribute_name)
        return layer

    @property
    def head(self) -> Linear:
        layer: Linear = self.get_layer(_HEAD_NAME)
        return layer

    def call(self, inputs: Inputs, training: bool = False, bn_decay: Tensor = 0.9) -> Tensor:
        """The shapes of `inputs` must be static."""
        blocks = {name: BlockTensors(ops.unstack(values)) for name, values in inputs.items()}
        logits = self.forward(ForwardContext(self, blocks, as_float(bn_decay) if training else None))
        return ops.stack(logits.tensors)

    def build_predict_function(self) -> Callable[[Inputs], Tensor]:
        return lambda block: self.forward(ForwardContext.from_block(self, block)).tensors[0]

    def get_config(self) -> dict[str, Any]:
        return {"num_channels": self.num_channels, "num_classes": self.num_classes, "dropout_rate": self.dropout_rate}


@dataclasses.dataclass(frozen=True)
class ForwardContext:
    """The state of one forward pass, and the basic layers. Shapes in its methods are those of one block."""

    network: HierarchicalNetwork
    inputs: Mapping[str, BlockTensors]  # `features`, and the arrays of `build_hierarchy`.
    bn_decay: Tensor = None  # The momentum of batch normalisation; None at inference.

    @classmethod
    def from_block(cls, network: HierarchicalNetwork, block: Inputs) -> Self:
        """Returns the context for inference on one `block`, whose inputs have no batch axis."""
        return cls(network, {name: BlockTensors([ops.convert_to_tensor(values)]) for name, values in block.items()})

    @property
    def training(self) -> bool:
        return self.bn_decay is not None

    def map_blocks(self, function: Stage, *arguments: Any) -> Any:
        """Applies the pure `function` to each block, like a `Lambda` layer. Arguments and results may be nested."""
        return stages.map_blocks(stages.compile_stage(function) if self.training else function, arguments)

    def map_without_gradient(self, function: Stage, *arguments: Any) -> Any:
        """Like `map_blocks`, but no gradient flows through `function`."""
        return stages.map_blocks(stages.compile_constant_stage(function) if self.training else function, arguments)

    def apply_dense(self, name: str, width: int, *inputs: LazyTensor, relu: bool = True) -> Normalization:
        """Applies Concatenate, Dense(`width`), BatchNormalization and, if `relu`, ReLU to (R, C_i) `inputs`."""
        layer = self.network.get_or_create_layer(BatchNormDense, name, sum(map(get_width, inputs)), width)
        if not self.network.built:
            _amplify_position_weights(layer, inputs)
        arguments = inputs, ops.cast(layer.kernel, self.network.compute_dtype)
        if not self.training:
            scale, shift = layer.compute_inference_affine()
            return Normalization(self.map_blocks(apply_kernel, *arguments), scale, shift, relu)
        z, means, variances = stages.map_blocks(stages.compile_stage(apply_kernel, with_moments=True), arguments)
        mean, scale = layer.update_from_block_moments(
            ops.stack(means.tensors), ops.stack(variances.tensors), self.bn_decay
        )
        return Normalization(z, scale, layer.beta - mean * scale, relu)

    def apply_mlp(self, name: str, widths: Sequence[int], *inputs: LazyTensor) -> Normalization:
        """Applies a shared MLP: one `apply_dense` for each of `widths`, named `name`_1, `name`_2, ..."""
        x = self.apply_dense(f"{name}_1", widths[0], *inputs)
        for number, width in enumerate(widths[1:], 2):
            x = self.apply_dense(f"{name}_{number}", width, x)
        return x

    def max_pool_groups(self, x: Normalization, group_size: int) -> BlockTensors:
        """Maps (group_size * M, C) to (M, C). The rows of `x` are every group's first member, then every second."""
        # The normalisation is monotonic, so it can follow the pooling, where there are `group_size` times fewer rows.
        extrema = stages.map_blocks(select_group_extrema, (x.z, group_size, ops.stop_gradient(x.scale)))
        maxima: BlockTensors = self.map_blocks(evaluate_tensor, x._replace(z=extrema))
        return maxima

    def add_with_relu(self, left: LazyTensor, right: LazyTensor) -> BlockTensors:
        """Applies Add, then ReLU."""
        merged: BlockTensors = self.map_blocks(_add_with_relu, left, right)
        return merged

    def concatenate_with_relu(self, left: LazyTensor, right: LazyTensor) -> BlockTensors:
        """Applies Concatenate along the channels, then ReLU."""
        merged: BlockTensors = self.map_blocks(_concatenate_with_relu, left, right)
        return merged

    def apply_classifier(self, x: Normalization) -> BlockTensors:
        """Applies Dropout and Dense(num_classes) to (N, C) `x`; returns float32 logits."""
        network = self.network
        layer = network.get_or_create_layer(Linear, _HEAD_NAME, get_width(x), network.num_classes)
        features: LazyTensor = x
        if self.training and network.dropout_rate:
            seeds = BlockTensors(draw_seeds(network.dropout_seeds, len(x.z.tensors)))
            features = Dropout(x, network.dropout_rate, seeds)
        kernel = ops.cast(layer.kernel, network.compute_dtype)
        logits: BlockTensors = self.map_blocks(_compute_logits, features, kernel, layer.bias.value)
        return logits


def _amplify_position_weights(layer: Linear, inputs: Sequence[LazyTensor]) -> None:
    """Scales the rows of the new `layer`'s kernel that multiply the `RelativePositions` among `inputs`."""
    gains: list[float] = []
    for part in inputs:
        gains += [_RELATIVE_POSITION_GAIN if isinstance(part, RelativePositions) else 1.0] * get_width(part)
    layer.kernel.assign(layer.kernel * ops.convert_to_tensor(gains)[:, None])


def _add_with_relu(left: LazyTensor, right: LazyTensor) -> Tensor:
    return ops.relu(evaluate_tensor(left) + evaluate_tensor(right))


def _concatenate_with_relu(left: LazyTensor, right: LazyTensor) -> Tensor:
    return ops.relu(ops.concatenate([evaluate_tensor(left), evaluate_tensor(right)], axis=1))


def _compute_logits(x: LazyTensor, kernel: Tensor, bias: Tensor) -> Tensor:
    return as_float(apply_kernel([x], kernel)) + bias
