"""Streams batches of stored blocks from an HDF5 directory."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.training.data.loader import Batch, get_loader_thread_count
from pointseg.utils.cloud import Array
from pointseg.utils.system.parallel import map_with_prefetch

# The original PointNet files compress dozens of blocks per chunk, so reading one block costs as much as reading all.
# For those, groups of consecutive blocks are shuffled, read a window at a time, and shuffled again within the window.
_MAX_GROUP_SIZE = 16
_WINDOW_BLOCK_COUNT = 384
_MAX_COUNTED_BLOCK_COUNT = 500


@dataclasses.dataclass(frozen=True)
class BlockLoader:
    """A `DataLoader` over some of the blocks in `store`."""

    store: BlockStore
    block_indices: Array  # Ascending.
    batch_size: int
    num_point: int
    channel_count: int
    augment: Callable[[Array, Array, np.random.Generator], None] | None = None  # Modifies a training batch in place.

    def __len__(self) -> int:
        return len(self.block_indices)

    @property
    def batch_count(self) -> int:
        return len(self) // self.batch_size

    def iterate_in_order(self) -> Iterator[Batch]:
        return self._stream_batches(self.block_indices)

    def iterate_shuffled(self, seed: int, epoch: int, first_batch: int = 0) -> Iterator[Batch]:
        """Drops the remainder, as the original PointNet code does; it consists of other blocks in each epoch."""
        order = self._shuffle_indices(np.random.default_rng([seed, epoch]))
        batches = self._stream_batches(order[first_batch * self.batch_size : self.batch_count * self.batch_size])

        def augment_batch(step_and_batch: tuple[int, Batch]) -> Batch:
            step, batch = step_and_batch
            if self.augment:
                self.augment(*batch, np.random.default_rng([seed, step, 1]))
            return batch

        thread_count = get_loader_thread_count()
        first_step = epoch * self.batch_count + first_batch
        return map_with_prefetch(augment_batch, enumerate(batches, first_step), thread_count, ahead=thread_count)

    def count_labels(self) -> Array:
        """Counts in an evenly spaced subset of the blocks."""
        _, labels = self.store.read(self.block_indices[:: len(self) // _MAX_COUNTED_BLOCK_COUNT + 1], self.num_point, 0)
        return np.bincount(labels[labels >= 0], minlength=self.store.dataset.num_classes).astype(float)

    @property
    def _window_size(self) -> int:
        """The number of blocks per read, a multiple of `batch_size`."""
        batch_count = 1 if self.store.blocks_per_chunk == 1 else max(_WINDOW_BLOCK_COUNT // self.batch_size, 1)
        return batch_count * self.batch_size

    def _shuffle_indices(self, generator: np.random.Generator) -> Array:
        group_size = min(self.store.blocks_per_chunk, _MAX_GROUP_SIZE)
        group_ranks = generator.permutation(len(self) // group_size + 1)
        order = self.block_indices[np.argsort(group_ranks[np.arange(len(self)) // group_size], kind="stable")]
        for start in range(0, len(order), self._window_size):
            generator.shuffle(order[start : start + self._window_size])
        return order

    def _stream_batches(self, block_indices: Array) -> Iterator[Batch]:
        """Yields the blocks of `block_indices` in that order, reading the next windows in threads."""

        def read_window(start: int) -> Batch:
            return self.store.read(block_indices[start : start + self._window_size], self.num_point, self.channel_count)

        window_starts = range(0, len(block_indices), self._window_size)
        thread_count = get_loader_thread_count() if self.store.blocks_per_chunk == 1 else 1  # Other windows are large.
        for features, labels in map_with_prefetch(read_window, window_starts, thread_count, ahead=thread_count):
            for start in range(0, len(labels), self.batch_size):
                # Copied, so that a batch in use does not keep its window in memory.
                yield features[start : start + self.batch_size].copy(), labels[start : start + self.batch_size]
