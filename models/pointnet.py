"""PointNet's semantic segmentation network (Qi et al., CVPR 2017), which has no T-Nets.

PPCAN (Shang et al., 2022) is the same network with three more input channels, the normal.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from pointseg.models.families import Inputs, Tensor
from pointseg.models.layers import BatchNormDense, Linear, apply_affine, draw_seeds, max_pool_points

HEAD_BN_DECAY = 0.9  # The original does not pass its decay schedule to conv6 and conv7.


@keras.saving.register_keras_serializable(package="pointseg")
class PointNet(keras.Model):  # type: ignore[misc]
    """Maps (B, N, num_channels) features to float32 (B, N, num_classes) logits. Layer names are the original's."""

    def __init__(self, num_channels: int, num_classes: int, dropout_rate: float = 0.3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_channels = num_channels
        self.num_classes = num_classes
        self.dropout_rate = dropout_rate
        dtype = self.dtype_policy
        # The original's conv1 is a 1 x C convolution over one channel, so Glorot counts C outputs for each unit.
        self.conv1 = BatchNormDense(num_channels, 64, fan_out=num_channels * 64, dtype=dtype, name="conv1")
        self.conv2 = BatchNormDense(64, 64, dtype=dtype, name="conv2")
        self.conv3 = BatchNormDense(64, 64, dtype=dtype, name="conv3")
        self.conv4 = BatchNormDense(64, 128, dtype=dtype, name="conv4")
        self.conv5 = BatchNormDense(128, 1024, dtype=dtype, name="conv5")
        self.fc1 = BatchNormDense(1024, 256, dtype="float32", name="fc1")
        self.fc2 = BatchNormDense(256, 128, dtype="float32", name="fc2")
        self.conv6 = BatchNormDense(1024 + 128, 512, dtype=dtype, name="conv6")
        self.conv7 = BatchNormDense(512, 256, dtype=dtype, name="conv7")
        self.conv8 = Linear(256, num_classes, dtype=dtype, name="conv8")
        self.dropout_seeds = keras.random.SeedGenerator()
        self.autocast = False  # Each layer casts its own input.
        self.built = True

    @property
    def head(self) -> Linear:
        return self.conv8

    def call(self, inputs: Tensor | Inputs, training: bool = False, bn_decay: Tensor = 0.9) -> Tensor:
        """`inputs` is the features, or a dictionary that holds them. In training, B and N must be static."""
        features = inputs["features"] if isinstance(inputs, dict) else inputs
        if training:
            return self._compute_training_logits(features, ops.cast(bn_decay, "float32"))
        predict_block = self.build_predict_function()
        return ops.map(lambda block: predict_block({"features": block}), ops.cast(features, "float32"))

    def build_predict_function(self) -> Callable[[Inputs], Tensor]:
        """Folds batch normalisation into the current weights; returns a function from (N, C) to (N, num_classes)."""
        encoder_layers = self.conv1, self.conv2, self.conv3, self.conv4, self.conv5
        encoder = [layer.get_inference_weights() for layer in encoder_layers]
        fc1, fc2, conv7, conv8 = (
            layer.get_inference_weights() for layer in (self.fc1, self.fc2, self.conv7, self.conv8)
        )
        conv6_kernel, conv6_bias = self.conv6.get_inference_weights()
        local_kernel, global_kernel = ops.split(conv6_kernel, [self.conv5.kernel.shape[1]])

        def predict_block(inputs: Inputs) -> Tensor:
            x = inputs["features"]
            for weights in encoder:
                x = ops.relu(apply_affine(x, *weights))
            global_features = ops.relu(apply_affine(max_pool_points(x), *fc1))
            global_features = ops.relu(apply_affine(global_features, *fc2))
            # conv6 of the concatenated [local, global] features is a product of the local ones plus a per-block bias.
            block_bias = ops.reshape(apply_affine(global_features, global_kernel, conv6_bias), conv6_bias.shape)
            x = ops.relu(apply_affine(x, local_kernel, block_bias))
            x = ops.relu(apply_affine(x, *conv7))
            return ops.cast(apply_affine(x, *conv8), "float32")

        return predict_block

    def _compute_training_logits(self, features: Tensor, bn_decay: Tensor) -> Tensor:
        """Runs the network on a list of channels-first (C, N) blocks, with the batch's statistics."""
        x = ops.unstack(ops.transpose(ops.cast(features, self.compute_dtype), (0, 2, 1)))
        for layer in (self.conv1, self.conv2, self.conv3, self.conv4):
            x = layer.apply_to_blocks(x, bn_decay)
        local_features, maxima = self.conv5.apply_and_max_pool(x, bn_decay)
        global_features = self.fc2.apply_to_rows(self.fc1.apply_to_rows(maxima, bn_decay), bn_decay)
        x = self.conv6.apply_to_blocks(local_features, HEAD_BN_DECAY, global_features)
        x = self.conv7.apply_to_blocks(x, HEAD_BN_DECAY)
        return self.conv8.apply_after_dropout(x, self.dropout_rate, draw_seeds(self.dropout_seeds, len(x)))

    def get_config(self) -> dict[str, Any]:
        return {"num_channels": self.num_channels, "num_classes": self.num_classes, "dropout_rate": self.dropout_rate}
