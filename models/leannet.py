"""LeanNet in Keras, for training and export. Its forward pass is in leannet_base.py."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from pointseg.models import layers
from pointseg.models.families import Inputs, Tensor
from pointseg.models.leannet_base import HEAD_NAME, RMS_EPSILON, LeanNetBase, iterate_layer_shapes
from pointseg.models.options import POSITION_CHANNEL_COUNT, LeanNetOptions
from pointseg.utils.geometry.pyramid import STRIDE


@keras.saving.register_keras_serializable(package="pointseg")
class LeanNet(LeanNetBase, keras.Model):  # type: ignore[misc]
    """A `VoxelNetwork`. `kwargs` holds the stored form of `LeanNetOptions`, and the arguments of `keras.Model`."""

    _array_library = ops
    _apply_relu = staticmethod(ops.relu)
    _gather_rows = staticmethod(layers.gather_rows)
    _max_pool_neighbors = staticmethod(layers.max_pool_neighbors)

    def __init__(self, num_channels: int, num_classes: int, **kwargs: Any) -> None:
        options = LeanNetOptions.pop_from_config(kwargs)
        super().__init__(**kwargs | {"dtype": "float32"})  # The matrices are too small to repay casts to bfloat16.
        self.num_channels = num_channels
        self.num_classes = num_classes
        self.options = options
        for shape in iterate_layer_shapes(num_channels, num_classes, options):
            setattr(self, shape.attribute_name, layers.Linear(shape.input_width, shape.output_width, name=shape.name))
        self.built = True

    def forward(self, inputs: Inputs) -> Tensor:
        """Maps one crop to (N, num_classes) logits.

        `inputs["features"]` has three columns after its channels: the offset, in voxels, of the point to classify.
        """
        logits, *slopes = ops.unstack(self.compute_voxel_logits(inputs), axis=1)
        offsets = ops.split(inputs["features"][:, self.num_channels :], POSITION_CHANNEL_COUNT, axis=1)
        return sum((slope * offset for slope, offset in zip(slopes, offsets, strict=True)), logits)

    def call(self, inputs: Inputs, bn_decay: Tensor = None) -> Tensor:
        """Maps named (B, ...) `inputs` to (B, N, num_classes) logits. `bn_decay` is unused."""
        crops = zip(*map(ops.unstack, inputs.values()), strict=True)
        return ops.stack([self.forward(dict(zip(inputs, crop, strict=True))) for crop in crops])

    def build_predict_function(self) -> Callable[[Inputs], Tensor]:
        return self.forward

    @property
    def head(self) -> layers.Linear:
        layer: layers.Linear = self.get_layer(HEAD_NAME)
        return layer

    def get_config(self) -> dict[str, Any]:
        return {"num_channels": self.num_channels, "num_classes": self.num_classes} | self.options.to_json()

    def _get_weights(self, name: str) -> tuple[Tensor, Tensor]:
        layer: layers.Linear = self.get_layer(name)
        return layer.get_inference_weights()

    def _apply_dense(self, name: str, x: Tensor) -> Tensor:
        return layers.apply_affine(x, *self._get_weights(name))

    def _normalize_rms(self, x: Tensor) -> Tensor:
        return x * ops.rsqrt(ops.mean(ops.square(x), axis=1, keepdims=True) + RMS_EPSILON)

    def _subsample_rows(self, values: Tensor) -> Tensor:
        # A gather is faster than a strided slice.
        return layers.gather_rows(values, ops.arange(0, ops.shape(values)[0], STRIDE))
