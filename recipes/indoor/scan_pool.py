"""Draws training crops from a pool of generated scans, in which new scans keep replacing the oldest."""

import collections
import dataclasses
from collections.abc import Iterator

import numpy as np

from pointseg.data_prep.crops.sampler import CropSampler
from pointseg.data_prep.crops.store import Shard, build_shard
from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.synthetic.indoor import generate_storey_scan
from pointseg.data_prep.synthetic.interior.scene import Catalog
from pointseg.models.spec import ModelSpec
from pointseg.training.data.loader import Batch

_SCANNER_PROBABILITIES = {"panorama": 0.48, "handheld": 0.33, "phone": 0.06, "tripod": 0.11, None: 0.02}
_ROOM_COUNT_PROBABILITIES = {1: 0.92, 2: 0.05, 3: 0.03}
_MIN_POINT_COUNT = 2000
_COLOR_REMOVAL_PROBABILITY = 0.12  # In addition to the scanners without colour and the crops' own dropout.
_POOL_SIZE = 128


class ScanPool:
    """A `FragmentSource`. A scan takes as long to generate as several crops take to train on, so each is reused.

    Args:
        crops_per_scan: The number of crops after which a new scan is added. The pool fills faster at the start.
    """

    def __init__(self, catalog: Catalog, spec: ModelSpec, crops_per_scan: int) -> None:
        self._catalog, self._spec, self._crops_per_scan = catalog, spec, crops_per_scan
        self._shards = collections.deque[Shard](maxlen=_POOL_SIZE)

    def __call__(self, generator: np.random.Generator) -> Iterator[Batch]:
        while True:
            if shard := self._generate_shard(generator):
                self._shards.append(shard)
                sampler = CropSampler(self._shards, self._spec.channels, self._spec.sampling.num_point, favor_rare=True)
                for _ in range(min(self._crops_per_scan, len(self._shards) // 4 + 1)):
                    yield sampler.draw_crop(generator, augment=True)

    def _generate_shard(self, generator: np.random.Generator) -> Shard | None:
        spec = self._spec
        room_count = _draw_key(_ROOM_COUNT_PROBABILITIES, generator)
        scan = generate_storey_scan(generator, room_count, _draw_key(_SCANNER_PROBABILITIES, generator), self._catalog)
        if len(scan) < _MIN_POINT_COUNT:
            return None
        if generator.random() < _COLOR_REMOVAL_PROBABILITY:
            scan = dataclasses.replace(scan, rgb=None)
        cloud, labels = spec.prepare_cloud(PreparedCloud.from_cloud(scan)), np.asarray(scan.labels)
        return build_shard(cloud, labels, np.arange(len(scan)), spec.sampling, spec.channels, spec.dataset.num_classes)


def _draw_key[Key](probabilities: dict[Key, float], generator: np.random.Generator) -> Key:
    return list(probabilities)[generator.choice(len(probabilities), p=list(probabilities.values()))]
