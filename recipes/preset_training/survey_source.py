"""Fragments of outdoor surveys: from simulated windows for training, and from the unchanged files for validation."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pointseg.data_prep.simulation.windows import WindowSampler
from pointseg.models.spec import ModelSpec
from pointseg.training.data.loader import Batch
from pointseg.utils.cloud import Cloud
from recipes.preset_training.class_sets import ClassSets
from recipes.preset_training.crops import cut_fragments

_WINDOW_POINT_COUNTS = 15_000, 400_000
_SIZE_EXPONENT = 0.6  # A file is drawn in proportion to its point count to this power.


def generate_simulated_fragments(
    samplers: Sequence[WindowSampler], spec: ModelSpec, class_sets: ClassSets, generator: np.random.Generator
) -> Iterator[Batch]:
    """A `FragmentSource` once its first arguments are bound. `samplers` has one entry for each file."""
    weights = np.array([sampler.point_count for sampler in samplers]) ** _SIZE_EXPONENT
    while True:
        sampler = samplers[generator.choice(len(weights), p=weights / weights.sum())]
        if window := sampler.draw_window(math.exp(generator.uniform(*np.log(_WINDOW_POINT_COUNTS))), generator):
            yield from cut_fragments(_encode_labels(window, class_sets), spec, generator)


def generate_real_fragments(
    clouds: Sequence[Cloud], spec: ModelSpec, class_sets: ClassSets, generator: np.random.Generator
) -> Iterator[Batch]:
    """A `FragmentSource` once its first arguments are bound. It takes `clouds` in turn."""
    for cloud in itertools.cycle(clouds):
        yield from cut_fragments(_encode_labels(cloud, class_sets), spec, generator)


def _encode_labels(cloud: Cloud, class_sets: ClassSets) -> Cloud:
    return dataclasses.replace(cloud, labels=class_sets.encode_labels(np.asarray(cloud.labels)))
