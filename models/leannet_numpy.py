"""LeanNet in NumPy, for inference without TensorFlow."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pointseg.models import leannet_kernels as kernels
from pointseg.models.families import WeightReader
from pointseg.models.leannet_base import HEAD_NAME, POSITION_GAIN, RMS_EPSILON, LeanNetBase, iterate_layer_shapes
from pointseg.models.options import POSITION_CHANNEL_COUNT, LeanNetOptions
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.pyramid import STRIDE
from pointseg.utils.system.buffer_pool import allocate_array
from pointseg.utils.system.chunking import map_chunks
from pointseg.utils.system.jit import compile_kernel

_VALUES_PER_CHUNK = 2**17  # Of a step's output.


class NumpyLeanNet(LeanNetBase):
    """A `NumpyNetwork`. `weights` maps each dense layer's name to its float32 kernel and bias."""

    _array_library = np
    is_multithreaded = False

    def __init__(self, num_channels: int, options: LeanNetOptions, weights: Mapping[str, tuple[Array, Array]]) -> None:
        self.num_channels = num_channels
        self.options = options
        self._weights = weights

    @classmethod
    def from_weights(
        cls, num_channels: int, num_classes: int, options: LeanNetOptions, read_weight: WeightReader
    ) -> NumpyLeanNet:
        """Returns a `FusedLeanNet` if the widths in `options` allow it."""
        weights = {}
        for shape in iterate_layer_shapes(num_channels, num_classes, options):
            kernel = read_weight(shape.attribute_name, "kernel", (shape.input_width, shape.output_width))
            bias = read_weight(shape.attribute_name, "bias", (shape.output_width,))
            weights[shape.name] = kernel, bias
        can_fuse = all(width % kernels.LANE_COUNT == 0 for width in (*options.widths, *options.decoder_widths))
        return (FusedLeanNet if can_fuse else NumpyLeanNet)(num_channels, options, weights)

    def __call__(self, inputs: Mapping[str, Array]) -> Array:
        logits: Array = self.compute_voxel_logits(inputs)
        return logits

    def _get_weights(self, name: str) -> tuple[Array, Array]:
        return self._weights[name]

    def _apply_dense(self, name: str, x: Array) -> Array:
        kernel, bias = self._get_weights(name)
        return _add_bias(x @ kernel, bias)

    def _apply_relu(self, x: Array) -> Array:
        return np.asarray(x.clip(0, np.inf, out=x))

    def _normalize_rms(self, x: Array) -> Array:
        return _divide_rows_by_root(x, np.einsum("ij,ij->i", x, x) / x.shape[1] + RMS_EPSILON, np.empty_like(x))

    def _gather_rows(self, values: Array, indices: Array) -> Array:
        return values.take(indices, axis=0)

    def _subsample_rows(self, values: Array) -> Array:
        return values[::STRIDE].copy()

    def _max_pool_neighbors(self, values: Array, neighbor_indices: Array) -> Array:
        maxima = np.empty((len(neighbor_indices), values.shape[1]), np.float32)
        return _compute_neighbor_maxima(values, neighbor_indices, maxima)


class FusedLeanNet(NumpyLeanNet):
    """Computes each step of the network with a fused kernel, on all cores. Widths are multiples of 16."""

    is_multithreaded = True

    def __init__(self, num_channels: int, options: LeanNetOptions, weights: Mapping[str, tuple[Array, Array]]) -> None:
        super().__init__(num_channels, options, weights)
        self._layers = {}
        for name, layer_weights in {**weights, HEAD_NAME: self._build_head_weights()}.items():
            layer = kernels.pack_layer(*layer_weights)
            self._layers[name] = allocate_array(layer.shape, np.float32)
            self._layers[name][:] = layer

    def _apply_dense(self, name: str, x: Array) -> Array:
        return self._compute_layer(name, len(x), kernels.apply_dense, x)

    def _embed_features(self, name: str, features: Array, shape: Array) -> Array:
        columns = POSITION_CHANNEL_COUNT, POSITION_CHANNEL_COUNT + self.options.length_channel_count, self.num_channels
        features = np.ascontiguousarray(features, np.float32)
        return self._compute_layer(name, len(shape), kernels.embed_features, features, columns, shape)

    def _embed_finer_level(self, name: str, finer: Array, finer_neighbor_indices: Array, shape: Array) -> Array:
        return self._compute_layer(name, len(shape), kernels.embed_finer_level, finer, finer_neighbor_indices, shape)

    def _apply_residual_block(self, name: str, x: Array, xyz: Array, neighbor_indices: Array) -> Array:
        projected = self._compute_layer(f"{name}_edges", len(x), kernels.project_points, x, xyz, POSITION_GAIN)
        layers = self._layers[f"{name}_widen"], self._layers[f"{name}_narrow"]
        return _run_kernel(kernels.add_residuals, projected, neighbor_indices, *layers, out=x)

    def _normalize_level(self, x: Array) -> Array:
        return _run_kernel(kernels.normalize_rows, out=x)

    def _merge_coarser_level(self, name: str, x: Array, coarser: Array, parent_indices: Array) -> Array:
        out = x if x.shape[1] == coarser.shape[1] else allocate_array((len(x), coarser.shape[1]), np.float32)
        return _run_kernel(kernels.merge_coarser_level, x, coarser, parent_indices, self._layers[name], out=out)

    def _apply_head(self, x: Array) -> Array:
        _, class_biases = self._get_weights(HEAD_NAME)
        return self._apply_dense(HEAD_NAME, x)[:, : (1 + POSITION_CHANNEL_COUNT) * len(class_biases)]

    def _compute_layer(self, name: str, row_count: int, kernel: Callable[..., None], *args: Any) -> Array:
        """Returns the output of a `kernel` that ends with the dense layer `name`."""
        layer = self._layers[name]
        out = allocate_array((row_count, len(layer) * kernels.LANE_COUNT), np.float32)
        return _run_kernel(kernel, *args, layer, out=out)


def _run_kernel(kernel: Callable[..., None], *args: Any, out: Array) -> Array:
    block_count = _VALUES_PER_CHUNK // (out.shape[1] * kernels.BLOCK_ROW_COUNT) + 1
    map_chunks(kernel, len(out), block_count * kernels.BLOCK_ROW_COUNT, *args, out)
    return out


# These kernels are compiled because NumPy's broadcasting is several times slower along such short rows.


@compile_kernel
def _add_bias(values: Array, bias: Array) -> Array:
    """Adds (C,) `bias` to (N, C) `values` in place."""
    for i in range(len(values)):
        for channel in range(len(bias)):
            values[i, channel] += bias[channel]
    return values


@compile_kernel
def _divide_rows_by_root(values: Array, mean_squares: Array, out: Array) -> Array:
    """Writes (N, C) `values`, divided by the roots of (N,) `mean_squares`, to `out`."""
    for i in range(len(values)):
        scale = np.float32(1) / np.sqrt(mean_squares[i])
        for channel in range(values.shape[1]):
            out[i, channel] = values[i, channel] * scale
    return out


@compile_kernel
def _compute_neighbor_maxima(values: Array, neighbor_indices: Array, out: Array) -> Array:
    """Writes (M, C) maxima to `out`. K must be a multiple of four: unrolling saves loads and stores of `out`."""
    for i in range(len(neighbor_indices)):
        indices = neighbor_indices[i]
        for channel in range(values.shape[1]):
            out[i, channel] = -np.inf
        for rank in range(0, len(indices), 4):
            a = np.uint32(indices[rank])
            b = np.uint32(indices[rank + 1])
            c = np.uint32(indices[rank + 2])
            d = np.uint32(indices[rank + 3])
            for k in range(values.shape[1]):
                out[i, k] = max(out[i, k], max(values[a, k], values[b, k]), max(values[c, k], values[d, k]))
    return out
