"""The devices that each batch is divided among. Requires `runtime.initialize_tensorflow` before import."""

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from pointseg.training.distributed.cluster import WorkerRank
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError


class Replicas:
    """A distribution strategy with one replica per device, and collective operations that every worker must call."""

    def __init__(self, worker_rank: WorkerRank = WorkerRank(), device_count: int = 1) -> None:
        """With several workers, blocks until all have connected; no TensorFlow operation may have run before."""
        self.worker_rank = worker_rank
        self.strategy: Any = tf.distribute.get_strategy()
        if worker_rank.worker_count > 1:
            print(f"Worker {worker_rank.rank} of {worker_rank.worker_count}: waiting for the others", flush=True)
            with self.translate_worker_errors():
                self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
        elif device_count > 1:
            devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")[:device_count]
            self.strategy = tf.distribute.MirroredStrategy(devices)
        self._replica_count: int = self.strategy.num_replicas_in_sync
        self._replicas_per_worker = self._replica_count // worker_rank.worker_count

    def get_worker_slice(self, batch_size: int) -> slice:
        """Returns the samples of a batch that this worker's replicas process."""
        first_replica_id = self.worker_rank.rank * self._replicas_per_worker
        return self._get_batch_slice(first_replica_id, first_replica_id + self._replicas_per_worker, batch_size)

    def get_replica_slice(self, replica_id: int, batch_size: int) -> slice:
        """Returns the samples of `replica_id`, which counts across workers. Slices differ by at most one sample."""
        return self._get_batch_slice(replica_id, replica_id + 1, batch_size)

    def sum_over_workers(self, values: ArrayLike) -> Array:
        """Returns the elementwise sum of every worker's `values` in float64, which represents each variable exactly."""
        if self.worker_rank.worker_count == 1:
            return np.asarray(values, np.float64)
        local_values = tf.constant(np.asarray(values, np.float64))

        def get_replica_values(context: Any) -> Any:
            is_first_local_replica = context.replica_id_in_sync_group % self._replicas_per_worker == 0
            return local_values if is_first_local_replica else tf.zeros_like(local_values)

        replica_values = self.strategy.experimental_distribute_values_from_function(get_replica_values)
        return np.asarray(self.strategy.reduce("sum", replica_values, axis=None))

    def require_equal(self, description: str) -> None:
        """Raises `InputError` on every worker unless all pass the same `description` of their run."""
        checksums = np.zeros(self.worker_rank.worker_count)
        checksums[self.worker_rank.rank] = zlib.crc32(description.encode())
        if len(set(self.sum_over_workers(checksums))) > 1:
            raise InputError("TF_CONFIG: the workers differ in their data, flags or precision; all must be identical")

    def broadcast_from_chief(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """Returns the chief's `arrays`. The other workers pass arrays of the same names, shapes and dtypes."""
        local_values = np.concatenate([array.ravel() for array in arrays.values()])
        chief_values = self.sum_over_workers(local_values * self.worker_rank.is_chief)
        segments = np.split(chief_values, np.cumsum([array.size for array in arrays.values()])[:-1])
        return {
            name: segment.reshape(array.shape).astype(array.dtype)
            for (name, array), segment in zip(arrays.items(), segments, strict=True)
        }

    @contextlib.contextmanager
    def translate_worker_errors(self) -> Iterator[None]:
        """Converts the failure of a collective operation into `InputError`."""
        try:
            yield
        except tf.errors.OpError as error:
            if self.worker_rank.worker_count == 1:
                raise
            raise InputError(
                f"TF_CONFIG: another worker was lost or is unreachable ({type(error).__name__}); "
                "repeat the command on every worker to resume from the last checkpoint"
            ) from error

    def _get_batch_slice(self, start_replica_id: int, stop_replica_id: int, batch_size: int) -> slice:
        count = self._replica_count
        return slice(batch_size * start_replica_id // count, batch_size * stop_replica_id // count)
