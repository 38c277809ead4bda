"""Draws batches of random voxel crops."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from pointseg.data_prep.crops.sampler import CropSampler
from pointseg.training.data.loader import Batch, get_loader_thread_count
from pointseg.utils.cloud import Array
from pointseg.utils.system.parallel import map_with_prefetch


@dataclasses.dataclass(frozen=True)
class CropLoader:
    """A `DataLoader` that draws new crops from `sampler` for every batch."""

    sampler: CropSampler
    batch_count: int
    batch_size: int
    augment: bool = False

    def __len__(self) -> int:
        return self.batch_count * self.batch_size

    def count_labels(self) -> Array:
        return self.sampler.label_counts

    def iterate_in_order(self) -> Iterator[Batch]:
        return self.iterate_shuffled(seed=0, epoch=0)

    def iterate_shuffled(self, seed: int, epoch: int, first_batch: int = 0) -> Iterator[Batch]:
        def draw_batch(batch_index: int) -> Batch:
            generator = np.random.default_rng([seed, epoch, batch_index])
            crops = [self.sampler.draw_crop(generator, self.augment) for _ in range(self.batch_size)]
            features, labels = map(np.stack, zip(*crops, strict=True))
            return features, labels

        thread_count = get_loader_thread_count()
        return map_with_prefetch(draw_batch, range(first_batch, self.batch_count), thread_count, ahead=thread_count)
