"""The interfaces of a network, and the inputs that each family of networks reads. Does not load TensorFlow."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

from pointseg.models.options import POSITION_CHANNEL_COUNT, LeanNetOptions, NetworkOptions
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.hierarchy import build_hierarchy
from pointseg.utils.geometry.pyramid import build_pyramid

Tensor = Any  # Keras has no static types.
Inputs = dict[str, Tensor]  # A network's features and neighbour indices, by name.
WeightReader = Callable[[str, str, tuple[int, ...]], Array]  # (layer attribute, weight name, shape) to float32 values.


class SegmentationNetwork(Protocol):
    """A `keras.Model` that classifies points. Its constructor takes the two counts, `dtype` and the stored options."""

    num_channels: int
    num_classes: int

    def __call__(self, inputs: Inputs, *, training: bool = False, bn_decay: Tensor = ...) -> Tensor:
        """Maps a batch of named (B, ...) `inputs` to float32 (B, N, num_classes) logits.

        In training, the moving statistics of batch normalisation are updated with the momentum `bn_decay`.
        """

    def build_predict_function(self) -> Callable[[Inputs], Tensor]:
        """Returns a function from one sample's inputs, without a batch axis, to (N, num_classes) logits."""

    @property
    def head(self) -> Any:
        """The output layer. The last axis of each of its weights is the class."""

    # Inherited from keras.Model.

    @property
    def compute_dtype(self) -> str: ...
    @property
    def layers(self) -> Sequence[Any]: ...
    @property
    def weights(self) -> Sequence[Any]: ...
    @property
    def trainable_variables(self) -> Sequence[Any]: ...
    @property
    def losses(self) -> Sequence[Tensor]: ...
    def get_layer(self, name: str) -> Any: ...
    def save(self, filepath: Path) -> None: ...
    def load_weights(self, filepath: Path) -> None: ...


class VoxelNetwork(SegmentationNetwork, Protocol):
    """A network whose layout is `SampleLayout.VOXELS`. The samples of a batch share no statistics."""

    def forward(self, inputs: Inputs) -> Tensor:
        """Maps one training crop to (N, num_classes) logits."""

    def compute_voxel_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Maps one tile to (N, 4, num_classes): each voxel's logits, then their slopes in x, y and z."""


class NumpyNetwork(Protocol):
    """An implementation of a network for inference without TensorFlow."""

    @classmethod
    def from_weights(cls, num_channels: int, num_classes: int, options: Any, read_weight: WeightReader) -> Self:
        """Loads the Keras network's weights. `options` is an instance of the architecture's options class."""

    def __call__(self, inputs: Mapping[str, Array]) -> Array:
        """Maps one sample's `inputs` to the outputs that `Engine.infer` documents."""


class SampleLayout(enum.Enum):
    """How a cloud is divided into samples. Training selects its data source, and inference its predictor, by this."""

    BLOCKS = enum.auto()  # Stored square blocks for training; every point of every block for inference.
    VOXELS = enum.auto()  # Random crops of voxels for training; overlapping tiles of voxels for inference.


class NetworkFamily[Options: NetworkOptions](Protocol):
    layout: ClassVar[SampleLayout]
    has_fixed_point_count: ClassVar[bool]  # Every sample must have exactly `num_point` points.

    def build_inputs(self, features: Array, position_scale: float, options: Options) -> dict[str, Array]:
        """Returns the network's named inputs for one sample.

        Args:
            features: float32 (N, C); the first three channels are the position.
            position_scale: The factor from those three channels to the unit of the family's radii.
            options: The network's options.
        """


@dataclasses.dataclass(frozen=True)
class PointwiseFamily:
    """PointNet and PPCAN, which read no neighbourhoods."""

    layout: ClassVar[SampleLayout] = SampleLayout.BLOCKS
    has_fixed_point_count: ClassVar[bool] = False

    def build_inputs(self, features: Array, position_scale: float, options: NetworkOptions) -> dict[str, Array]:
        return {"features": features}


@dataclasses.dataclass(frozen=True)
class HierarchyFamily:
    """PointNet++ and its derivatives. Radii are in units of `SamplingConfig.unit`."""

    levels: tuple[tuple[int, float], ...]  # The centre count and the group radius of each level.
    octant_radii: tuple[float, ...] = ()  # One radius per level, starting at level 0.

    layout: ClassVar[SampleLayout] = SampleLayout.BLOCKS
    has_fixed_point_count: ClassVar[bool] = True

    def build_inputs(self, features: Array, position_scale: float, options: NetworkOptions) -> dict[str, Array]:
        xyz = features[:, :POSITION_CHANNEL_COUNT] * position_scale
        return {"features": features, **build_hierarchy(xyz, self.levels, self.octant_radii)}


@dataclasses.dataclass(frozen=True)
class PyramidFamily:
    """LeanNet, which reads nearest neighbours on a pyramid of voxels."""

    layout: ClassVar[SampleLayout] = SampleLayout.VOXELS
    has_fixed_point_count: ClassVar[bool] = False

    def build_inputs(self, features: Array, position_scale: float, options: LeanNetOptions) -> dict[str, Array]:
        return {"features": features, **build_pyramid(features[:, :POSITION_CHANNEL_COUNT], options.neighbor_counts)}
