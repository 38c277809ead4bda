"""Prediction on square blocks, for PointNet and its derivatives."""

from collections.abc import Iterable, Iterator

import numpy as np

from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.sampling import partition_into_samples
from pointseg.inference.predictor import Prediction, Predictor
from pointseg.utils.cloud import Array, Cloud


class BlockPredictor(Predictor):
    """Partitions each block into samples, so that each point passes through the network once."""

    def predict_sampled_points(self, cloud: Cloud, generators: Iterable[np.random.Generator]) -> Iterator[Prediction]:
        sampling, class_count = self._spec.sampling, self._spec.dataset.num_classes
        prepared_cloud = self._spec.prepare_cloud(PreparedCloud.from_cloud(cloud, sampling.block_size))
        for samples in self._draw_block_samples(prepared_cloud, sampling.num_point, generators):
            log_probabilities = np.empty((*samples.shape, class_count), np.float32)
            # Duplicate points do not affect max pooling, so the network gets each point once.
            results = self._run_samples(prepared_cloud, map(np.unique, samples))
            for block_index, (unique_indices, outputs) in enumerate(results):
                log_probabilities[block_index] = outputs[np.searchsorted(unique_indices, samples[block_index])]
            yield Prediction(prepared_cloud.point_indices[samples.ravel()], log_probabilities.reshape(-1, class_count))

    def _predict_core(self, prepared_cloud: PreparedCloud, core_count: int) -> Prediction:
        outlier_mask = prepared_cloud.outlier_mask
        # Outliers get separate samples: one distant point would change the pooled feature of its whole block.
        subsets = [indices for indices in map(np.flatnonzero, (~outlier_mask, outlier_mask)) if len(indices)]
        samples = (
            indices[sample]
            for indices in subsets
            for sample in partition_into_samples(prepared_cloud.xyz[indices], self._spec.sampling)
        )
        core_samples = (sample for sample in samples if sample.min() < core_count)
        log_probabilities = np.full((len(outlier_mask), self._spec.dataset.num_classes), np.nan, np.float32)
        for sample, outputs in self._run_samples(prepared_cloud, core_samples):
            log_probabilities[sample] = outputs
        return Prediction(prepared_cloud.point_indices, log_probabilities)

    def _run_samples(self, prepared_cloud: PreparedCloud, samples: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """Yields each sample of (n,) point indices with its (n, classes) log-probabilities."""
        block_size, channels = self._spec.sampling.block_size, self._spec.channels
        return self._runner.map(samples, lambda sample: prepared_cloud.compute_features(sample, block_size, channels))
