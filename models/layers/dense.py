"""Dense layers with the original PointNet's initialisers and batch normalisation.

A "block" here is one sample in the channels-first layout (C, N) of `ops/blockwise.py`, and B is the batch size.
"""

import dataclasses
import math
from collections.abc import MutableMapping, Sequence
from typing import Any

import keras
from keras import ops

from pointseg.models.families import Tensor
from pointseg.models.ops import blockwise
from pointseg.models.ops.blockwise import LazyActivation

BN_EPSILON = 1e-3
_POOLING_WINDOW = 128


class Linear(keras.layers.Layer):  # type: ignore[misc]
    """`x @ kernel + bias`, Glorot-initialised. `fan_out` overrides `output_width` in the initialiser."""

    def __init__(self, input_width: int, output_width: int, fan_out: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        limit = math.sqrt(6 / (input_width + (fan_out or output_width)))
        initializer = keras.initializers.RandomUniform(-limit, limit)
        self.kernel = self.add_weight((input_width, output_width), initializer, name="kernel")
        self.bias = self.add_weight((output_width,), "zeros", name="bias")
        self.built = True

    def get_inference_weights(self) -> tuple[Tensor, Tensor]:
        """Returns the kernel and bias in the compute dtype."""
        return ops.cast(self.kernel, self.compute_dtype), ops.cast(self.bias, self.compute_dtype)

    def apply_after_dropout(self, blocks: Sequence[LazyActivation], rate: float, seeds: Sequence[Tensor]) -> Tensor:
        """Applies dropout, with one seed per block, then this layer. Returns float32 (B, N, output_width)."""
        kernel = self._transpose_kernel(self.kernel)
        outputs = [
            dataclasses.replace(block, dropout_rate=rate, dropout_seed=seed).apply_kernel(kernel)
            for block, seed in zip(blocks, seeds, strict=True)
        ]
        return ops.cast(ops.transpose(ops.stack(outputs), (0, 2, 1)), "float32") + self.bias

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Stores weights by name. Keras's default, by position, would tie the file format to the creation order."""
        for weight in self.weights:
            store[weight.name] = weight.numpy()

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        for weight in self.weights:
            weight.assign(store[weight.name])

    def add_weight(self, *args: Any, **kwargs: Any) -> keras.Variable:
        """Disables autocasting, so that folding and statistics use float32 under every dtype policy."""
        return super().add_weight(*args, autocast=False, **kwargs)

    def _transpose_kernel(self, kernel: Tensor) -> Tensor:
        """Returns `kernel` as the left operand for channels-first blocks, in the compute dtype."""
        return ops.cast(ops.transpose(kernel), self.compute_dtype)


class BatchNormDense(Linear):
    """A linear layer, batch normalisation and ReLU.

    The `apply_*` methods are for training: they use the batch's statistics, and update the moving ones with the
    momentum `bn_decay`. The bias cancels against the batch mean, so in training it only enters the moving mean.
    """

    def __init__(self, input_width: int, output_width: int, fan_out: int | None = None, **kwargs: Any) -> None:
        super().__init__(input_width, output_width, fan_out, **kwargs)
        self.gamma = self.add_weight((output_width,), "ones", name="gamma")
        self.beta = self.add_weight((output_width,), "zeros", name="beta")
        self.moving_mean = self.add_weight((output_width,), "zeros", trainable=False, name="moving_mean")
        self.moving_variance = self.add_weight((output_width,), "zeros", trainable=False, name="moving_variance")

    def get_inference_weights(self) -> tuple[Tensor, Tensor]:
        """Returns a kernel and bias, in the compute dtype, with the moving statistics folded in."""
        scale, shift = self.compute_inference_affine()
        return ops.cast(self.kernel * scale, self.compute_dtype), ops.cast(shift, self.compute_dtype)

    def compute_inference_affine(self) -> tuple[Tensor, Tensor]:
        """Returns the scale and shift that normalise `x @ kernel` with the moving statistics."""
        scale = self.gamma * ops.rsqrt(self.moving_variance + BN_EPSILON)
        return scale, (self.bias - self.moving_mean) * scale + self.beta

    def update_from_block_moments(self, means: Tensor, variances: Tensor, bn_decay: Tensor) -> tuple[Tensor, Tensor]:
        """Takes the (B, output_width) moments of blocks of equal size; returns the batch's mean and scale."""
        mean = ops.mean(means, axis=0)
        return mean, self._update_statistics(mean, ops.mean(variances, axis=0) + ops.var(means, axis=0), bn_decay)

    def apply_to_rows(self, x: Tensor, bn_decay: Tensor) -> Tensor:
        """Maps float32 (B, input_width) to (B, output_width)."""
        z = ops.matmul(x, self.kernel)
        mean, variance = ops.mean(z, axis=0), ops.var(z, axis=0)
        return ops.relu((z - mean) * self._update_statistics(mean, variance, bn_decay) + self.beta)

    def apply_to_blocks(
        self, blocks: Sequence[Tensor | LazyActivation], bn_decay: Tensor, global_features: Tensor = None
    ) -> list[LazyActivation]:
        """Maps B blocks (C, N) to B activations (output_width, N).

        `global_features` (B, input_width - C) are further inputs that are equal for all the points of a block. Their
        product is one offset per block, which avoids tiling and concatenating them.
        """
        local_width = self.kernel.shape[0] - (0 if global_features is None else global_features.shape[1])
        kernel = self._transpose_kernel(self.kernel[:local_width])
        products = (
            x.apply_kernel(kernel) if isinstance(x, LazyActivation) else blockwise.compute_product(kernel, x)
            for x in blocks
        )
        z, means, variances = zip(*map(blockwise.attach_moments, products), strict=True)
        if global_features is None:
            offsets = ops.zeros((len(z), self.kernel.shape[1]))
        else:
            offsets = global_features @ self.kernel[local_width:]

        mean, scale = self.update_from_block_moments(ops.stack(means) + offsets, ops.stack(variances), bn_decay)
        shifts = ops.unstack((offsets - mean) * scale + self.beta)
        return [LazyActivation(block, scale, shift) for block, shift in zip(z, shifts, strict=True)]

    def apply_and_max_pool(
        self, activations: Sequence[LazyActivation], bn_decay: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """Returns B blocks (output_width, N) and their float32 (B, output_width) maxima, for a widening layer.

        The output's statistics follow from the narrow input's mean and covariance, so normalisation folds into the
        kernel and never passes over the wide blocks. The maxima are recomputed from the argmax points alone, so their
        gradient does not pass over the wide blocks either.
        """
        blocks = [activation.evaluate() for activation in activations]
        input_mean = ops.mean(ops.stack([ops.mean(ops.cast(x, "float32"), axis=1) for x in blocks]), axis=0)
        center = ops.cast(input_mean, self.compute_dtype)[:, None]
        centered = [x - center for x in blocks]
        covariance = sum(map(blockwise.compute_scatter_matrix, centered)) / (len(blocks) * blocks[0].shape[1])
        variance = ops.relu(ops.sum(self.kernel * ops.matmul(covariance, self.kernel), axis=0))
        mean = ops.sum(input_mean[:, None] * self.kernel, axis=0)
        folded_kernel = self.kernel * self._update_statistics(mean, variance, bn_decay)

        kernel = self._transpose_kernel(folded_kernel)
        beta = ops.convert_to_tensor(self.beta)
        outputs, argmax_indices = zip(
            *(blockwise.apply_dense_with_argmax(kernel, beta, x) for x in centered), strict=True
        )
        argmax_points = ops.stack(
            [ops.take(ops.transpose(x), indices, axis=0) for x, indices in zip(centered, argmax_indices, strict=True)]
        )
        maxima = ops.relu(ops.sum(ops.cast(argmax_points, "float32") * ops.transpose(folded_kernel), axis=2) + beta)
        return list(outputs), maxima

    def _update_statistics(self, mean: Tensor, variance: Tensor, bn_decay: Tensor) -> Tensor:
        """Updates the moving statistics with the batch's moments of `x @ kernel`; returns the batch's scale."""
        self.moving_mean.assign(bn_decay * self.moving_mean + (1 - bn_decay) * (mean + self.bias))
        self.moving_variance.assign(bn_decay * self.moving_variance + (1 - bn_decay) * variance)
        return self.gamma * ops.rsqrt(variance + BN_EPSILON)


def draw_seeds(generator: keras.random.SeedGenerator, seed_count: int) -> list[Tensor]:
    """Returns `seed_count` uint32 scalars: one dropout seed per block."""
    return list(ops.unstack(ops.cast(keras.random.randint((seed_count,), 0, 2**31 - 1, seed=generator), "uint32")))


def apply_affine(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """Returns `x @ kernel + bias` in the dtype of `kernel`."""
    return ops.matmul(ops.cast(x, kernel.dtype), kernel) + bias


def max_pool_points(x: Tensor) -> Tensor:
    """Maps (N, C) to its (1, C) maxima. In bfloat16, pooling windows first is many times faster than one reduction."""
    image = ops.reshape(x, (1, -1, 1, x.shape[1]))
    window_maxima = ops.max_pool(image, (_POOLING_WINDOW, 1), padding="same", data_format="channels_last")
    return ops.max(window_maxima, axis=(1, 2))
