"""Draws random crops from shards."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from pointseg.data_prep.augmentation.transforms import augment_crop_features, draw_affine_transform, draw_keep_fraction
from pointseg.data_prep.crops.store import Shard
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.voxels import Voxels, compute_box_distances, voxelize

_FRAGMENT_SPACING = 2048  # Voxels between the fragments of one crop; more than any level's neighbour radius.
_RARITY_EXPONENT = 0.5  # A point is drawn as a centre in proportion to its label's count to minus this power.
_READ_MARGIN = 1.3  # Records read, relative to the estimate of what a crop needs.


class CropSampler:
    """Draws crops of a fixed number of voxels around random labelled points.

    Args:
        shards: The stored clouds.
        channels: The names of their channels.
        num_point: Voxels per crop.
        favor_rare: Whether points of rare labels are more likely to be a crop's centre.

    Attributes:
        label_counts: (labels,) point counts over all shards.
    """

    def __init__(self, shards: Sequence[Shard], channels: Sequence[str], num_point: int, favor_rare: bool) -> None:
        self._shards = shards
        self._channels = channels
        self._num_point = num_point
        self.label_counts: Array = np.sum([shard.label_counts.sum(axis=0, dtype=np.int64) for shard in shards], axis=0)
        self._label_weights = np.maximum(self.label_counts, 1) ** (-_RARITY_EXPONENT if favor_rare else 0.0)
        self._cumulative_patch_weights = [np.cumsum(shard.label_counts @ self._label_weights) for shard in shards]
        # The square root keeps a large survey from dominating the small ones.
        shard_weights = np.sqrt([weights[-1] for weights in self._cumulative_patch_weights])
        self._cumulative_shard_weights = np.cumsum(shard_weights * [shard.weight for shard in shards])

    def draw_crop(self, generator: np.random.Generator, augment: bool) -> tuple[Array, Array]:
        """Draws one crop. If a shard has too few voxels, fragments of further shards are appended along x.

        Args:
            generator: The source of randomness.
            augment: Whether to transform, subsample and jitter the crop.

        Returns:
            (num_point, len(channels) + 3) float32 features and (num_point,) int32 labels. Each label is that of a
            random point in the voxel, and the last three columns are the offset to that point in voxels.
        """
        return join_fragments(functools.partial(self._draw_fragment, generator, augment), self._num_point)

    def _draw_fragment(self, generator: np.random.Generator, augment: bool, voxel_count: int) -> tuple[Array, Array]:
        """Returns the features and labels of at most `voxel_count` voxels around one point, in Morton order."""
        shard_index = _draw_weighted_index(self._cumulative_shard_weights, generator)
        shard = self._shards[shard_index]
        shard_records = shard.load_records()
        center = self._draw_center(shard_index, shard_records, generator)
        transform = draw_affine_transform(generator) if augment else np.eye(3)
        keep_fraction = draw_keep_fraction(generator) if augment else 1.0
        records, xyz, voxels = _read_neighborhood(
            shard, shard_records, center, transform, keep_fraction, voxel_count, generator
        )

        xyz = xyz @ transform
        input_indices = voxels.kept
        target_indices = voxels.members.take(generator.integers(voxels.starts[:-1], voxels.starts[1:]))
        if len(input_indices) > voxel_count:
            nearest = _find_nearest_to_origin(xyz.take(input_indices, axis=0), voxel_count)
            input_indices, target_indices = input_indices.take(nearest), target_indices.take(nearest)
        input_xyz = xyz.take(input_indices, axis=0)
        target_offsets = xyz.take(target_indices, axis=0) - input_xyz
        columns = [input_xyz, records.take(input_indices)["features"], target_offsets]
        features = np.concatenate(columns, axis=1, dtype=np.float32)
        if augment:
            augment_crop_features(features, self._channels, transform[2, 2], generator)
        return features, records["label"].take(target_indices).astype(np.int32)

    def _draw_center(self, shard_index: int, shard_records: Array, generator: np.random.Generator) -> Array:
        """Returns the (3,) position in voxels of a random labelled record."""
        patch_index = _draw_weighted_index(self._cumulative_patch_weights[shard_index], generator)
        candidates = shard_records[self._shards[shard_index].patches.get_point_indices(np.array([patch_index]))]
        weights = self._label_weights[candidates["label"]] * (candidates["label"] >= 0)
        return np.asarray(candidates["xyz"][_draw_weighted_index(np.cumsum(weights), generator)], np.float64)


def join_fragments(draw_fragment: Callable[[int], tuple[Array, Array]], voxel_count: int) -> tuple[Array, Array]:
    """Places fragments side by side along x until they have `voxel_count` voxels.

    Args:
        draw_fragment: Takes a maximum voxel count M, and returns at most (M, C) features and (M,) labels.
    """
    fragments: list[tuple[Array, Array]] = []
    while voxel_count:
        features, labels = draw_fragment(voxel_count)
        features[:, 0] += _FRAGMENT_SPACING * len(fragments)
        fragments.append((features, labels))
        voxel_count -= len(labels)
    features, labels = map(np.concatenate, zip(*fragments, strict=True))
    return features, labels


def _read_neighborhood(
    shard: Shard,
    shard_records: Array,
    center: Array,
    transform: Array,
    keep_fraction: float,
    voxel_count: int,
    generator: np.random.Generator,
) -> tuple[Array, Array, Voxels]:
    """Reads the patches nearest to `center` until they occupy `voxel_count` voxels or the shard is exhausted.

    Returns:
        A random `keep_fraction` of the patches' records, their (N, 3) offsets from `center`, and the voxels of
        those offsets after the (3, 3) `transform`.
    """
    patch_order = np.argsort(shard.patches.compute_distances(center, center))
    records_per_voxel = shard.points_per_voxel + 1 / keep_fraction - 1
    patch_count = int(_READ_MARGIN * voxel_count * records_per_voxel / shard.patches.size) + 1
    while True:
        record_indices = shard.patches.get_point_indices(patch_order[:patch_count])
        if keep_fraction < 1:
            kept_count = int(keep_fraction * len(record_indices)) + 1
            record_indices = generator.choice(record_indices, kept_count, replace=False)
        records = shard_records.take(record_indices)
        xyz = records["xyz"] - center
        voxels = voxelize(xyz, transform, generator.random(3) + _FRAGMENT_SPACING / 3)
        if len(voxels.kept) >= voxel_count or patch_count >= len(patch_order):
            return records, xyz, voxels
        patch_count *= 2


def _find_nearest_to_origin(xyz: Array, count: int) -> Array:
    """Returns the ascending indices of the `count` points of `xyz` (N, 3) that are nearest to the origin."""
    distances = compute_box_distances(xyz.T, xyz.T, np.zeros(3), np.zeros(3))
    return np.sort(np.argpartition(distances, count)[:count])


def _draw_weighted_index(cumulative_weights: Array, generator: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative_weights, generator.random() * cumulative_weights[-1], "right"))
