"""The inference stage of the pipeline: the interface from a prepared cloud to class probabilities."""

import abc
import dataclasses
from collections.abc import Iterable, Iterator
from typing import ClassVar

import numpy as np

from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.sampling import sample_points, split_into_blocks
from pointseg.inference.engines.base import InferenceRunner
from pointseg.utils.cloud import UNLABELLED, Array, Cloud


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Class probabilities for some points of a cloud.

    Attributes:
        point_indices: (n,) indices into the cloud. The sampled protocol repeats some points and omits others.
        log_probabilities: float32 (n, classes); NaN for a point that the network has not processed.
        vote_count: The number of passes that were averaged.
    """

    point_indices: Array
    log_probabilities: Array
    vote_count: int = 1

    def select_top_class(self, excluded_class_index: int | None = None) -> tuple[Array, Array]:
        """Returns each point's most probable class other than `excluded_class_index`.

        Returns:
            int32 (n,) class indices and float32 (n,) probabilities; UNLABELLED and 0 for a row of NaN.
        """
        scores = self.log_probabilities
        class_count = scores.shape[1]
        if excluded_class_index is not None:
            scores = np.where(np.arange(class_count) == excluded_class_index, -np.inf, scores)
        class_indices = scores.argmax(axis=1)
        confidence = np.exp(scores.ravel().take(class_indices + np.arange(0, scores.size, class_count)))
        is_missing = np.isnan(confidence)
        class_indices[is_missing] = UNLABELLED
        confidence[is_missing] = 0
        return class_indices.astype(np.int32), confidence

    def expand_to(self, point_count: int) -> Prediction:
        """Returns one row for each of the cloud's `point_count` points. `point_indices` must be strictly ascending."""
        if len(self.point_indices) == point_count:
            return self
        log_probabilities = np.full((point_count, self.log_probabilities.shape[1]), np.nan, np.float32)
        log_probabilities[self.point_indices] = self.log_probabilities
        return Prediction(np.arange(point_count), log_probabilities, self.vote_count)


class Predictor(abc.ABC):
    """Divides a cloud into a network's samples and merges their outputs. There is a subclass for each layout."""

    max_vote_count: ClassVar[int] = 1
    default_point_count: ClassVar[int | None] = None  # Points per sample; None: as in training.

    def __init__(self, runner: InferenceRunner, vote_count: int | None = None) -> None:
        self._runner = runner
        self._spec = runner.spec
        self._vote_count = vote_count

    def predict_all_points(self, prepared_cloud: PreparedCloud, core_count: int) -> Prediction:
        """Returns a row for each point of `prepared_cloud`.

        Args:
            prepared_cloud: The points of a `BufferedCloud` that have a finite position, with their features.
            core_count: That `BufferedCloud`'s core count. Every core point gets probabilities. A buffer point gets
                them if it is in a sample that was run for core points, and NaN otherwise.
        """
        point_indices = prepared_cloud.point_indices
        if finite_core_count := int(np.searchsorted(point_indices, core_count)):
            return self._predict_core(prepared_cloud, finite_core_count)
        shape = len(point_indices), self._spec.dataset.num_classes
        return Prediction(point_indices, np.full(shape, np.nan, np.float32))

    def predict_top_classes(
        self, prepared_cloud: PreparedCloud, core_count: int, excluded_class_index: int | None = None
    ) -> tuple[Array, Array]:
        """Returns `predict_all_points(...).select_top_class(...)`. A subclass may skip the table of probabilities."""
        return self.predict_all_points(prepared_cloud, core_count).select_top_class(excluded_class_index)

    @abc.abstractmethod
    def predict_sampled_points(self, cloud: Cloud, generators: Iterable[np.random.Generator]) -> Iterator[Prediction]:
        """Follows the original PointNet protocol, which draws points from each block, once for each of `generators`."""

    @abc.abstractmethod
    def _predict_core(self, prepared_cloud: PreparedCloud, core_count: int) -> Prediction:
        """As `predict_all_points`, but `core_count` is positive and counts points of `prepared_cloud`."""

    def _draw_block_samples(
        self, prepared_cloud: PreparedCloud, point_count: int, generators: Iterable[np.random.Generator]
    ) -> Iterator[Array]:
        """Yields (blocks, point_count) indices into `prepared_cloud` for each of `generators`."""
        block_size = self._spec.sampling.block_size
        blocks = split_into_blocks(prepared_cloud.xyz, block_size, stride=block_size)
        for generator in generators:
            samples = [sample_points(block, point_count, generator) for block in blocks]
            yield np.array(samples, int).reshape(-1, point_count)
