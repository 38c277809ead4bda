"""Training-mode operations on one block at a time, with custom gradients that minimise stored activations.

Batch normalisation couples the blocks of a batch only through a few statistics. Between those, each block is an
independent chain of operations that runs on one core and stays in its cache. Blocks are channels-first, (C, N), so
that no large product has a transposed left operand, which halves its speed on a CPU. Blocks may be bfloat16;
statistics and elementwise arithmetic are always float32. `d_x` is the gradient of the loss with respect to `x`.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras import ops

from pointseg.models.families import Tensor

GradientFunction = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class LazyActivation:
    """`dropout(relu(z * scale + shift))`, left unevaluated: computing it twice is cheaper than storing it."""

    z: Tensor  # (C, N)
    scale: Tensor  # (C,)
    shift: Tensor  # (C,)
    dropout_rate: float = 0.0
    dropout_seed: Tensor = 0  # A uint32 scalar.

    def evaluate(self) -> Tensor:
        def forward(*inputs: Tensor) -> tuple[Tensor, GradientFunction]:
            arguments = (*inputs, self.dropout_rate, self.dropout_seed)
            return _apply_activation(*arguments), lambda d_out: _backpropagate_activation(d_out, *arguments)[1:]

        return tf.custom_gradient(forward)(self.z, self.scale, self.shift)

    def apply_kernel(self, kernel: Tensor) -> Tensor:
        """Returns `kernel @ self.evaluate()` for an (outputs, C) kernel."""

        def forward(kernel: Tensor, *inputs: Tensor) -> tuple[Tensor, GradientFunction]:
            arguments = (*inputs, self.dropout_rate, self.dropout_seed)

            def backward(d_out: Tensor) -> tuple[Tensor, ...]:
                activated, *d_inputs = _backpropagate_activation(
                    compute_product(ops.transpose(kernel), d_out), *arguments
                )
                return compute_product(d_out, activated, transpose_right=True), *d_inputs

            return compute_product(kernel, _apply_activation(*arguments)), backward

        return tf.custom_gradient(forward)(kernel, self.z, self.scale, self.shift)


def compute_product(left: Tensor, right: Tensor, transpose_right: bool = False) -> Tensor:
    """Returns `left @ right`, or `left @ right.T` if `transpose_right`, with the faster of oneDNN and XLA."""
    # Without AVX-512, oneDNN's float32 product falls far below its peak when the left operand has few rows.
    if left.dtype == tf.float32 and not transpose_right and left.shape[0] < 512:
        return _compute_xla_product(left, right)
    return tf.matmul(left, right, transpose_b=transpose_right)


def attach_moments(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns (C, N) `z`, its (C,) mean and its biased variance. Returning `z` fuses the three gradients' sum."""

    def forward(z: Tensor) -> tuple[Tensor, GradientFunction]:
        mean, variance = compute_moments(z, 1)
        return (z, mean, variance), lambda *d_outputs: backpropagate_moments(z, mean, *d_outputs, 1)

    z, mean, variance = tf.custom_gradient(forward)(z)
    return z, mean, variance


def compute_scatter_matrix(centered: Tensor) -> Tensor:
    """Returns the float32 (C, C) matrix `centered @ centered.T`. Its symmetry halves the gradient's work."""

    def forward(centered: Tensor) -> tuple[Tensor, GradientFunction]:
        def backward(d_out: Tensor) -> Tensor:
            return compute_product(ops.cast(d_out + ops.transpose(d_out), centered.dtype), centered)

        return ops.cast(compute_product(centered, centered, transpose_right=True), "float32"), backward

    return tf.custom_gradient(forward)(centered)


def apply_dense_with_argmax(kernel: Tensor, bias: Tensor, block: Tensor) -> tuple[Tensor, Tensor]:
    """Returns `relu(kernel @ block + bias)` and, for each of its channels, the index of a point with the maximum."""

    def forward(kernel: Tensor, bias: Tensor, block: Tensor) -> tuple[Tensor, GradientFunction]:
        out = _apply_bias_relu(compute_product(kernel, block), bias)

        def backward(d_out: Tensor) -> tuple[Tensor, ...]:
            d_z, d_bias = _backpropagate_bias_relu(out, d_out)
            return (
                compute_product(d_z, block, transpose_right=True),
                d_bias,
                compute_product(ops.transpose(kernel), d_z),
            )

        return out, backward

    out = tf.custom_gradient(forward)(kernel, tf.convert_to_tensor(bias), block)  # `bias` may be a variable.
    return out, _compute_argmax(ops.stop_gradient(out))


def compile_with_xla(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Compiles `function`, fusing its elementwise operations. oneDNN is faster for most matrix products."""
    compiled: Callable[..., Tensor] = tf.function(function, jit_compile=True, autograph=False)
    return compiled


def as_float(values: Tensor) -> Tensor:
    return ops.cast(values, "float32")


@compile_with_xla
def _compute_xla_product(left: Tensor, right: Tensor) -> Tensor:
    return tf.matmul(left, right)


@compile_with_xla
def compute_moments(z: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Returns the float32 mean and biased variance of `z` along `axis`."""
    mean = ops.mean(as_float(z), axis)
    return mean, ops.mean(ops.square(as_float(z) - ops.expand_dims(mean, axis)), axis)


@compile_with_xla
def backpropagate_moments(
    z: Tensor, mean: Tensor, d_z: Tensor, d_mean: Tensor, d_variance: Tensor, axis: int
) -> Tensor:
    """Returns the total gradient of `z`: `d_z`, plus the contributions of its mean and variance along `axis`."""
    point_count = z.shape[axis]
    mean = ops.expand_dims(mean, axis)
    intercept = ops.expand_dims(d_mean / point_count, axis)
    slope = ops.expand_dims(2 * d_variance / point_count, axis)
    return ops.cast(as_float(d_z) + (intercept + slope * (as_float(z) - mean)), z.dtype)


def apply_dropout(values: Tensor, rate: float, seed: Tensor) -> Tensor:
    """Zeroes a fraction `rate` of `values` and rescales the rest. The uint32 `seed` determines the mask."""
    keep_mask = _hash_indices(values.shape, seed) >= tf.constant(round(rate * 2**32), tf.uint32)
    return ops.where(keep_mask, values * (1 / (1 - rate)), 0.0)


def _hash_indices(shape: tuple[int, int], seed: Tensor) -> Tensor:
    """Returns uint32 random bits of `shape`. A hash is many times faster than TensorFlow's generator."""
    bits = ops.cast(ops.reshape(ops.arange(math.prod(shape)), shape), "uint32") + seed
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's finaliser.
        bits = (bits ^ tf.bitwise.right_shift(bits, shift)) * tf.constant(multiplier, tf.uint32)
    return bits


@compile_with_xla
def _apply_activation(z: Tensor, scale: Tensor, shift: Tensor, rate: float, seed: Tensor) -> Tensor:
    out = ops.relu(as_float(z) * scale[:, None] + shift[:, None])
    return ops.cast(apply_dropout(out, rate, seed) if rate else out, z.dtype)


@compile_with_xla
def _backpropagate_activation(
    d_out: Tensor, z: Tensor, scale: Tensor, shift: Tensor, rate: float, seed: Tensor
) -> tuple[Tensor, ...]:
    """Returns the recomputed activation, then the gradients of `z`, `scale` and `shift`."""
    out = _apply_activation(z, scale, shift, rate, seed)
    d_linear = ops.where(out > 0, as_float(d_out) * (1 / (1 - rate)), 0.0)
    d_z = ops.cast(d_linear * scale[:, None], z.dtype)
    return out, d_z, ops.sum(d_linear * as_float(z), axis=1), ops.sum(d_linear, axis=1)


@compile_with_xla
def _apply_bias_relu(z: Tensor, bias: Tensor) -> Tensor:
    return ops.cast(ops.relu(as_float(z) + bias[:, None]), z.dtype)


@compile_with_xla
def _backpropagate_bias_relu(out: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor]:
    d_z = ops.where(out > 0, d_out, ops.zeros_like(d_out))
    return d_z, ops.sum(as_float(d_z), axis=1)


@compile_with_xla
def _compute_argmax(block: Tensor) -> Tensor:
    """Maps (C, N) to (C,). Only maxima are vectorised, so this finds the best window first and searches that."""
    window_size = math.gcd(block.shape[1], 64)
    windows = ops.reshape(block, (block.shape[0], -1, window_size))
    best_window = ops.argmax(ops.max(windows, axis=2), axis=1)
    return best_window * window_size + ops.argmax(tf.gather(windows, best_window, batch_dims=1), axis=1)
