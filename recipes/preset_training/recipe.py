"""The description of how one preset is trained."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from pointseg.models.spec import ModelSpec
from pointseg.training.data.loader import Batch
from pointseg.utils.cloud import Array

# Yields the features and labels of `cut_fragments` endlessly.
type FragmentSource = Callable[[np.random.Generator], Iterator[Batch]]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The model and its data. The sources are loaded only when they are needed.

    Attributes:
        name: The preset's name, which is a `ScanKind`.
        spec: A LeanNet's specification. `sampling.num_point` is the voxel count of a crop.
        load_training_source: Loads the data that gives gradients.
        load_validation_source: Loads the data that follows the training and calibrates the confidence.
        label_sets: Boolean (label count, class count): the classes that are correct for each label. It starts with
            the identity matrix.
        label_weights: (label count,) weights in the loss.
        logit_offsets: By class name. They are added to the logits after training.
    """

    name: str
    spec: ModelSpec
    load_training_source: Callable[[], FragmentSource]
    load_validation_source: Callable[[], FragmentSource]
    label_sets: Array
    label_weights: Array
    logit_offsets: Mapping[str, float] = dataclasses.field(default_factory=dict)
