"""Training crops that are cut from freshly generated clouds, and never stored."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pointseg.data_prep.augmentation.transforms import augment_crop_features, draw_affine_transform
from pointseg.data_prep.crops.sampler import join_fragments
from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.models.spec import ModelSpec
from pointseg.training.data.loader import Batch
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.geometry.voxels import voxelize
from pointseg.utils.system.parallel import map_with_prefetch
from recipes.preset_training.recipe import FragmentSource

_RARITY_EXPONENT = 0.7  # A voxel is a crop's centre in proportion to its label's count in the cloud to minus this.
_CENTER_JITTER = 12.0  # Voxels.
_SHUFFLED_BATCH_COUNT = 25  # The crops of so many batches are shuffled together, since a cloud yields several.


def cut_fragments(cloud: Cloud, spec: ModelSpec, generator: np.random.Generator, max_count: int = 6) -> Iterator[Batch]:
    """Yields up to `max_count` vertical cylinders of at most `spec.sampling.num_point` voxels, augmented.

    Their layout is that of `CropSampler`'s crops. `cloud.labels` are rows of the recipe's `label_sets`, or negative.
    """
    voxel_size, voxel_count = spec.sampling.voxel_size, spec.sampling.num_point
    prepared = spec.prepare_cloud(PreparedCloud.from_cloud(cloud))
    transform = draw_affine_transform(generator)
    input_indices, members, starts = voxelize(prepared.xyz, transform / voxel_size, generator.random(3) + 2**12)
    target_indices = members.take(generator.integers(starts[:-1], starts[1:]))
    labels = np.asarray(cloud.labels, np.int32).take(target_indices)
    x, y = prepared.xyz.take(input_indices, axis=0)[:, :2].T.copy()
    # Labels that allow several classes are pooled with the unlabelled points, so that a rare set does not dominate.
    groups = np.where(labels < spec.dataset.num_classes, np.maximum(labels, -1) + 1, 0)
    center_weights = np.bincount(groups).take(groups) ** -_RARITY_EXPONENT
    fragment_count = min(len(x) // voxel_count + 1, max_count)
    for center in generator.choice(len(x), fragment_count, p=center_weights / center_weights.sum()):
        nearest = np.arange(len(x))
        if len(x) > voxel_count:
            center_x, center_y = generator.normal((x[center], y[center]), _CENTER_JITTER * voxel_size)
            distances = (x - center_x) ** 2 + (y - center_y) ** 2
            nearest = np.sort(np.argpartition(distances, voxel_count)[:voxel_count])
        inputs, targets = input_indices.take(nearest), target_indices.take(nearest)
        features = prepared.compute_features(inputs, spec.sampling.block_size, spec.channels)
        features[:, :3] = features[:, :3] @ transform
        augment_crop_features(features, spec.channels, transform[2, 2], generator)
        offsets = (prepared.xyz.take(targets, axis=0) - prepared.xyz.take(inputs, axis=0)) @ transform / voxel_size
        yield np.concatenate([features, offsets], axis=1, dtype=np.float32), labels.take(nearest)


def generate_crops(source: FragmentSource, voxel_count: int, generator: np.random.Generator) -> Iterator[Batch]:
    """Yields crops of exactly `voxel_count` voxels endlessly."""
    fragments = source(generator)

    def draw_fragment(max_voxel_count: int) -> Batch:
        features, labels = next(fragments)
        return features[:max_voxel_count], labels[:max_voxel_count]  # A prefix in Morton order is compact.

    while True:
        yield join_fragments(draw_fragment, voxel_count)


@dataclasses.dataclass(frozen=True)
class GeneratedCropLoader:
    """A `DataLoader` that never repeats a crop."""

    source: FragmentSource
    voxel_count: int
    label_count: int
    batch_count: int
    batch_size: int

    def __len__(self) -> int:
        return self.batch_count * self.batch_size

    def count_labels(self) -> Array:
        labels = np.concatenate([labels.ravel() for _, labels in self._generate_batches((0, 0, 0))])
        return np.bincount(labels[labels >= 0], minlength=self.label_count)

    def iterate_in_order(self) -> Iterator[Batch]:
        return self.iterate_shuffled(seed=0, epoch=0)

    def iterate_shuffled(self, seed: int, epoch: int, first_batch: int = 0) -> Iterator[Batch]:
        first_group, skipped_count = divmod(first_batch, _SHUFFLED_BATCH_COUNT)
        group_count = math.ceil(self.batch_count / _SHUFFLED_BATCH_COUNT)
        seeds = ((seed, epoch, group) for group in range(first_group, group_count))
        batches = itertools.chain.from_iterable(map_with_prefetch(self._generate_batches, seeds, 1, 1))
        return itertools.islice(batches, skipped_count, skipped_count + self.batch_count - first_batch)

    def _generate_batches(self, seed: Sequence[int]) -> list[Batch]:
        generator = np.random.default_rng(seed)
        crop_count = min(self.batch_count, _SHUFFLED_BATCH_COUNT) * self.batch_size
        crops = list(itertools.islice(generate_crops(self.source, self.voxel_count, generator), crop_count))
        return [
            (np.stack([crops[i][0] for i in indices]), np.stack([crops[i][1] for i in indices]))
            for indices in generator.permutation(crop_count).reshape(-1, self.batch_size)
        ]
