"""The interface of a data loader."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from pointseg.utils.cloud import UNLABELLED, Array
from pointseg.utils.system.parallel import get_cpu_count

_MAX_LOADER_THREAD_COUNT = 16

type Batch = tuple[Array, Array]  # float32 (B, N, C) features and integer (B, N) labels.


class DataLoader(Protocol):
    @property
    def batch_size(self) -> int: ...

    @property
    def batch_count(self) -> int:
        """The number of full batches in an epoch."""

    def __len__(self) -> int:
        """Returns the number of samples in an epoch."""

    def count_labels(self) -> Array:
        """Returns values proportional to the number of points with each label."""

    def iterate_in_order(self) -> Iterator[Batch]:
        """Yields the same samples on every call. The last batch may be smaller than `batch_size`."""

    def iterate_shuffled(self, seed: int, epoch: int, first_batch: int = 0) -> Iterator[Batch]:
        """Yields the full batches of `epoch` from the index `first_batch`.

        A batch depends only on `seed`, `epoch` and its index, so that a run resumes exactly.
        """


def get_loader_thread_count() -> int:
    """Returns the number of batches to prepare at once. The other cores run the training step."""
    return min(max(get_cpu_count() // 2, 1), _MAX_LOADER_THREAD_COUNT)


def stack_samples(samples: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Stacks the named network inputs of B `samples` along a new first axis."""
    return {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}


def mask_ambiguous_labels(labels: Array, class_count: int) -> Array:
    """Returns `labels` with the ambiguous ones, from `class_count` upwards, set to `UNLABELLED` for scoring."""
    return np.where(labels < class_count, labels, UNLABELLED)
