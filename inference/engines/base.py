"""Running a network on samples in parallel, whichever library computes it."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from pointseg.models.spec import ModelSpec
from pointseg.utils.cloud import Array
from pointseg.utils.system.parallel import get_cpu_count, map_with_prefetch

_POINT_COUNT_MULTIPLE = 64  # oneDNN builds kernels for each new shape, so point counts are rounded up.
_MAX_CONCURRENT_SAMPLES = 4  # For a multithreaded engine. They fill its serial gaps, and more only take memory.


@dataclasses.dataclass(frozen=True)
class Engine:
    """A loaded network.

    Attributes:
        infer: Maps the result of `ModelSpec.build_inputs` to (N, num_classes) log-probabilities or, for a network of
            voxels, to the (N, 4, num_classes) result of `compute_voxel_logits`. It is thread-safe.
        precision: The dtype that it computes in.
        compiles_per_shape: Each new point count has a start-up cost.
        is_multithreaded: One call uses all cores, in little memory per point.
    """

    infer: Callable[[dict[str, Array]], Array]
    precision: str
    compiles_per_shape: bool = False
    is_multithreaded: bool = False


@dataclasses.dataclass(frozen=True)
class InferenceRunner:
    """Pads samples, builds their inputs and runs `engine` on them."""

    spec: ModelSpec
    engine: Engine
    queue_depth: int = 1  # The number of samples that wait for each thread.

    def __call__(self, features: Array) -> Array:
        """Maps one sample's float32 (N, C) `features` to the engine's N outputs."""
        inputs = self.spec.build_inputs(features, self._get_padded_count(len(features)))
        return self.engine.infer(inputs)[: len(features)]

    def map[Sample](
        self, samples: Iterable[Sample], get_features: Callable[[Sample], Array]
    ) -> Iterator[tuple[Sample, Array]]:
        """Yields each of `samples` with its outputs, in order. `get_features` runs in the worker threads."""
        thread_count = get_cpu_count() + 1  # The extra thread runs while another waits for the GIL.
        if self.engine.is_multithreaded:
            thread_count = min(thread_count, _MAX_CONCURRENT_SAMPLES)
        prefetch_count = thread_count * (self.queue_depth + 1)
        return map_with_prefetch(
            lambda sample: (sample, self(get_features(sample))), samples, thread_count, prefetch_count
        )

    def _get_padded_count(self, point_count: int) -> int:
        if self.spec.architecture.family.has_fixed_point_count:
            return self.spec.sampling.num_point
        if self.engine.compiles_per_shape:
            return point_count + -point_count % _POINT_COUNT_MULTIPLE
        return point_count
