"""LeanNet's forward pass, independent of the array library. docs/reference/leannet.md describes the design.

The network trains in Keras and predicts in NumPy, which starts seconds sooner. A subclass supplies the array library
and the abstract operations. N is the point count of a level, and C a channel count.
"""

import abc
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pointseg.models.families import Tensor
from pointseg.models.options import POSITION_CHANNEL_COUNT, LeanNetOptions
from pointseg.utils.geometry.pyramid import SHAPE_CHANNELS

HEAD_NAME = "logits"
RMS_EPSILON = 1e-3
POSITION_GAIN = 2.0  # Weights three coordinates against dozens of features.
_HEAD_GAINS = (1.0, 1.0, 1.0, 2.0)  # For the logits and their slopes in x, y and z. Classes change fastest with z.


class LayerShape(NamedTuple):
    name: str
    input_width: int
    output_width: int

    @property
    def attribute_name(self) -> str:
        """The Keras model's attribute, which is also the layer's key in the model file."""
        return f"dense_{self.name}"


def iterate_layer_shapes(num_channels: int, num_classes: int, options: LeanNetOptions) -> Iterator[LayerShape]:
    """Yields the dense layers in the order of their initialisation."""
    widths, decoder_widths = options.widths, options.decoder_widths
    for level, width in enumerate(widths):
        input_width = 2 * widths[level - 1] if level else num_channels - POSITION_CHANNEL_COUNT
        yield LayerShape(f"entry{level}", input_width + SHAPE_CHANNELS, width)
        for block_name in _list_block_names(level, options):
            yield LayerShape(f"{block_name}_edges", width + POSITION_CHANNEL_COUNT, width)
            yield LayerShape(f"{block_name}_widen", width, 2 * width)
            yield LayerShape(f"{block_name}_narrow", 2 * width, width)
    for level, width in enumerate(decoder_widths):
        yield LayerShape(f"decoder{level}", widths[level], width)
        yield LayerShape(f"above{level}", (*decoder_widths, widths[-1])[level + 1], width)
    yield LayerShape(HEAD_NAME, len(_HEAD_GAINS) * decoder_widths[0], num_classes)


class LeanNetBase(abc.ABC):
    """An encoder-decoder of dense layers and neighbourhood maxima on a pyramid of points.

    The inputs are the arrays of `build_pyramid`, and `features` (N, C): the position, `length_channel_count` lengths
    in voxels, then attributes in [0, 1]. Columns beyond `num_channels` are ignored.
    """

    num_channels: int
    options: LeanNetOptions
    _array_library: Any  # A module with NumPy's abs, concatenate, log, reshape, sign and split.

    def compute_voxel_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Returns (N, 4, num_classes): each voxel's logits, then their change over one voxel in x, y and z."""
        logits = self._apply_head(self._decode_levels(self._encode_levels(inputs), inputs))
        return self._array_library.reshape(logits, (-1, len(_HEAD_GAINS), logits.shape[1] // len(_HEAD_GAINS)))

    def _encode_levels(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Returns the (N, width) features of each level, finest first."""
        levels: list[Tensor] = []
        for level in range(len(self.options.widths)):
            name, shape = f"entry{level}", inputs[f"shape{level}"]
            if level:
                x = self._embed_finer_level(name, levels[-1], inputs[f"neighbours{level - 1}"], shape)
            else:
                x = self._embed_features(name, inputs["features"], shape)
            for block_name in _list_block_names(level, self.options):
                x = self._apply_residual_block(block_name, x, inputs[f"xyz{level}"], inputs[f"neighbours{level}"])
            levels.append(self._normalize_level(x))
        return levels

    def _embed_features(self, name: str, features: Tensor, shape: Tensor) -> Tensor:
        x = self._concatenate_channels(*self._scale_features(features), self._apply_signed_log(shape))
        return self._apply_dense(name, x)

    def _embed_finer_level(self, name: str, finer: Tensor, finer_neighbor_indices: Tensor, shape: Tensor) -> Tensor:
        pooled = self._max_pool_neighbors(finer, self._subsample_rows(finer_neighbor_indices))
        x = self._concatenate_channels(self._subsample_rows(finer), pooled, self._apply_signed_log(shape))
        return self._apply_dense(name, x)

    def _normalize_level(self, x: Tensor) -> Tensor:
        """May overwrite `x`."""
        return self._normalize_rms(x)

    def _apply_residual_block(self, name: str, x: Tensor, xyz: Tensor, neighbor_indices: Tensor) -> Tensor:
        """An edge convolution, then an inverted bottleneck. May overwrite `x`."""
        # W (a - b) = W a - W b, so each point is multiplied once instead of once per neighbour.
        projected = self._concatenate_channels(self._normalize_rms(x), POSITION_GAIN * xyz)
        projected = self._apply_dense(f"{name}_edges", projected)
        x += self._max_pool_neighbors(projected, neighbor_indices) - projected
        hidden = self._apply_relu(self._apply_dense(f"{name}_widen", self._normalize_rms(x)))
        x += self._apply_dense(f"{name}_narrow", hidden)
        return x

    def _decode_levels(self, levels: list[Tensor], inputs: Mapping[str, Tensor]) -> Tensor:
        """Empties `levels`, upsampling by nearest neighbour from the coarsest; returns (N, decoder_widths[0])."""
        x = levels.pop()
        for level in reversed(range(len(self.options.decoder_widths))):
            x = self._apply_dense(f"above{level}", x)
            x = self._merge_coarser_level(f"decoder{level}", levels.pop(), x, inputs[f"parent{level}"])
        return x

    def _merge_coarser_level(self, name: str, x: Tensor, coarser: Tensor, parent_indices: Tensor) -> Tensor:
        """May overwrite `x`."""
        upsampled = self._gather_rows(coarser, parent_indices)
        return self._apply_relu(self._apply_dense(name, x) + upsampled)

    def _apply_head(self, x: Tensor) -> Tensor:
        kernel, bias = self._build_head_weights()
        return x @ kernel + bias

    def _build_head_weights(self) -> tuple[Tensor, Tensor]:
        """Returns the kernel and bias that give the logits and their slopes side by side. Slopes have no bias."""
        library = self._array_library
        kernel, bias = self._get_weights(HEAD_NAME)
        kernels = library.split(kernel, len(_HEAD_GAINS))
        kernels = [gain * part for gain, part in zip(_HEAD_GAINS, kernels, strict=True)]
        biases = [bias, *[0 * bias] * POSITION_CHANNEL_COUNT]
        return library.concatenate(kernels, axis=1), library.concatenate(biases, axis=0)

    def _scale_features(self, features: Tensor) -> list[Tensor]:
        """Returns the lengths and the attributes, scaled to similar ranges."""
        attribute_start = POSITION_CHANNEL_COUNT + self.options.length_channel_count
        lengths = features[:, POSITION_CHANNEL_COUNT:attribute_start]
        attributes = features[:, attribute_start : self.num_channels]
        return [self._apply_signed_log(lengths) / 2, 4 * attributes - 2]

    def _apply_signed_log(self, lengths: Tensor) -> Tensor:
        """Compresses `lengths` in voxels, so that both a kerb and a tower are resolved."""
        library = self._array_library
        return library.sign(lengths) * library.log(1 + 4 * library.abs(lengths))

    def _concatenate_channels(self, *parts: Tensor) -> Tensor:
        return self._array_library.concatenate(parts, axis=1)

    @abc.abstractmethod
    def _get_weights(self, name: str) -> tuple[Tensor, Tensor]:
        """Returns the kernel and bias of the dense layer `name`."""

    @abc.abstractmethod
    def _apply_dense(self, name: str, x: Tensor) -> Tensor:
        """Returns `x @ kernel + bias` for the dense layer `name`."""

    @abc.abstractmethod
    def _apply_relu(self, x: Tensor) -> Tensor:
        """May overwrite `x`."""

    @abc.abstractmethod
    def _normalize_rms(self, x: Tensor) -> Tensor:
        """Divides each row of `x` by the root of its mean square plus `RMS_EPSILON`."""

    @abc.abstractmethod
    def _gather_rows(self, values: Tensor, indices: Tensor) -> Tensor:
        """Maps (N, C) `values` and (M,) `indices` to (M, C)."""

    @abc.abstractmethod
    def _subsample_rows(self, values: Tensor) -> Tensor:
        """Returns every `STRIDE`th row of `values`: the points of the next level."""

    @abc.abstractmethod
    def _max_pool_neighbors(self, values: Tensor, neighbor_indices: Tensor) -> Tensor:
        """Maps (N, C) `values` and (M, K) `neighbor_indices` to the (M, C) maxima."""


def _list_block_names(level: int, options: LeanNetOptions) -> list[str]:
    return [f"level{level}_{number}" for number in range(1, options.depths[level] + 1)]
