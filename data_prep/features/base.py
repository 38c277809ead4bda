"""The interface of a feature group: consecutive input channels that are computed together."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from pointseg.data_prep.sampling import VOXELS_PER_BLOCK
from pointseg.utils.cloud import Array, Cloud

# Maps (N, 3) points and a neighbour count to (N, 3) unit normals.
type NormalEstimator = Callable[[Array, int], Array]

_CHANNEL_GAIN_STDDEV = 0.03  # Of the logarithm of each channel's own gain, which shifts the white balance.


@dataclasses.dataclass(frozen=True)
class FeatureContext:
    """The input of a group's precomputation.

    Attributes:
        xyz: (N, 3) finite float64 coordinates in metres, relative to `origin`.
        origin: (3,) position of the local origin in the coordinates of `source`.
        extent: (3,) maximum of the local coordinates, without outliers.
        source: The same N points with their attributes.
        reference: The points from which to take statistics of the entire file: `source`, or the file's global
            sample if `source` is one region of it.
        outlier_mask: (N,) marks points that are far from the others.
        channels: All channels of the model.
        block_size: The model's scale in metres.
        normals_k: Neighbours per normal, or None if the model reads no normals.
        normal_estimator: The function that estimates normals.
    """

    xyz: Array
    origin: Array
    extent: Array
    source: Cloud
    reference: Cloud
    outlier_mask: Array
    channels: tuple[str, ...]
    block_size: float
    normals_k: int | None
    normal_estimator: NormalEstimator

    @property
    def inliers(self) -> Array | slice:
        """Indexes the points outside `outlier_mask`. If that is all of them, it is a slice, which avoids a copy."""
        return ~self.outlier_mask if self.outlier_mask.any() else slice(None)


class Sample(NamedTuple):
    """The points of one block, crop or tile. A pointwise group may receive a range of them."""

    point_indices: Array  # (M,) indices into the prepared cloud.
    xyz: Array  # (M, 3) local coordinates of those points in metres.
    block_size: float  # Metres.
    middle_xyz: Array  # (3,) local coordinates of the middle point of the entire block, crop or tile.

    @property
    def voxels_per_meter(self) -> float:
        return VOXELS_PER_BLOCK / self.block_size


class FeatureGroup[State](abc.ABC):
    """Consecutive input channels. Instances hold no data: `State` is the result of `precompute_state`.

    Channel names are stored in model files. A group whose values change must therefore get new names.

    Attributes:
        channels: The names of the channels.
        is_pointwise: A point's values depend on no other row of the `Sample`, so its ranges can run in parallel.
    """

    channels: ClassVar[tuple[str, ...]]
    is_pointwise: ClassVar[bool] = False

    def find_outliers(self, context: FeatureContext) -> Array | None:
        """Returns an (N,) mask of further outliers, or None. It is merged before any `precompute_state` runs."""
        return None

    @abc.abstractmethod
    def precompute_state(self, context: FeatureContext) -> State:
        """Computes, once per cloud, everything that depends on points outside a sample."""

    @abc.abstractmethod
    def compute_values(self, state: State, sample: Sample) -> Array:
        """Returns the (M, len(channels)) values of the points in `sample`, given their cloud's `state`."""

    def rotate_values(self, values: Array, rotation: Array) -> None:
        """Updates a block's (M, len(channels)) `values` in place for a (2, 2) `rotation` of x and y."""
        return

    def scale_height(self, values: Array, z_scale: float) -> None:
        """Updates a crop's (M, len(channels)) `values` in place after its z was multiplied by `z_scale`."""
        return


class AttributeGroup(FeatureGroup[Array | None]):
    """Channels of an attribute that a file may lack. `precompute_state` returns its per-point values, or None.

    Attributes:
        attribute_name: The attribute's name in messages.
        fill_values: The value of each channel where the attribute is missing.
        flag_channel: The channel that is 1 where the attribute is present and 0 where it is filled.
        dropout_rate: The fraction of training crops in which the attribute is replaced with `fill_values`.
        jitter_stddev: Standard deviation of the logarithms of a training crop's gain and gamma. 0 disables jitter.
    """

    is_pointwise = True
    attribute_name: ClassVar[str]
    fill_values: ClassVar[tuple[float, ...]]
    flag_channel: ClassVar[str]
    dropout_rate: ClassVar[float]
    jitter_stddev: ClassVar[float] = 0.0

    @abc.abstractmethod
    def is_available(self, cloud: Cloud) -> bool:
        """Returns whether `cloud` has usable values of the attribute."""

    @abc.abstractmethod
    def encode_values(self, values: Array) -> Array:
        """Maps M rows of the array from `precompute_state` to (M, len(channels)) values."""

    def compute_values(self, state: Array | None, sample: Sample) -> Array:
        if state is None:
            return np.broadcast_to(self.fill_values, (len(sample.point_indices), len(self.channels)))
        return self.encode_values(state.take(sample.point_indices, axis=0))

    def jitter_values(self, values: Array, generator: np.random.Generator) -> None:
        """Applies a random gain and gamma in place to a crop's (M, len(channels)) `values` in [0, 1]."""
        if self.jitter_stddev:
            log_gain = generator.normal(0, self.jitter_stddev)
            gains = np.exp(log_gain + generator.normal(0, _CHANNEL_GAIN_STDDEV, len(self.channels)))
            gamma = math.exp(generator.normal(0, self.jitter_stddev))
            values[:] = np.minimum(values**gamma * gains, 1)
