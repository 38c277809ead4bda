"""Labels that allow a set of classes, in a form that passes through the simulations."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from pointseg.utils.cloud import UNLABELLED, Array

_MASK_SHIFT = 8


@dataclasses.dataclass(frozen=True)
class ClassSets:
    """A label is the ASPRS code of a set's first class, which simulations go by, below a bit mask of the whole set.

    A simulated point has a code and no mask, and gets the first class with that code.

    Attributes:
        class_codes: For each class in the model's order, the code by which simulations know it.
    """

    class_codes: Mapping[str, int]

    @property
    def label_sets(self) -> Array:
        """(loss labels, classes) marks what each label of the loss allows: each class alone, then each bit mask."""
        class_bits = 2 ** np.arange(len(self.class_codes))
        return np.asarray(np.concatenate([class_bits, np.arange(2 * class_bits[-1])])[:, None] & class_bits > 0)

    def create_label(self, class_names: str) -> int:
        """Returns the label that allows the space-separated `class_names`; UNLABELLED if there are none."""
        names = class_names.split()
        mask = sum(1 << list(self.class_codes).index(name) for name in names)
        return self.class_codes[names[0]] | mask << _MASK_SHIFT if names else UNLABELLED

    def encode_labels(self, labels: Array) -> Array:
        """Maps (N,) `labels` to int32 rows of `label_sets`, or to UNLABELLED."""
        class_count = len(self.class_codes)
        rows_by_code = np.full(2**_MASK_SHIFT, UNLABELLED, np.int32)
        for index, code in reversed(list(enumerate(self.class_codes.values()))):
            rows_by_code[code] = index
        rows_by_mask = class_count + np.arange(2**class_count, dtype=np.int32)
        rows_by_mask[2 ** np.arange(class_count)] = np.arange(class_count)
        masks = np.maximum(labels, 0) >> _MASK_SHIFT
        return np.where(masks > 0, rows_by_mask.take(masks), rows_by_code.take(labels & 0xFF))

    def compute_label_weights(self, class_weights: Mapping[str, float]) -> Array:
        """Returns the loss weight of each row of `label_sets`: 1, except for the single classes in `class_weights`."""
        weights = np.ones(len(self.label_sets), np.float32)
        weights[: len(self.class_codes)] = [class_weights.get(name, 1) for name in self.class_codes]
        return weights
