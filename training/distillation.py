"""The parent of a fine-tuned model, as a source of targets. Requires `runtime.initialize_tensorflow` before import."""

import numpy as np
from keras import ops

from pointseg.data_prep.labels.class_schema import ClassSchema
from pointseg.models.families import Tensor
from pointseg.models.storage.model_file import Model


class Teacher:
    """A frozen `parent`, whose outputs are arranged in the class order of `schema`.

    Attributes:
        network: The parent's network.
        class_mask: (class count,) marks the classes of `schema` that the parent has.
    """

    def __init__(self, parent: Model, schema: ClassSchema) -> None:
        self.network = parent.network
        self._class_matrix = np.equal.outer(parent.spec.dataset.codes, schema.codes).astype(np.float32)
        self.class_mask = self._class_matrix.any(axis=0)

    def arrange_logits(self, logits: Tensor) -> Tensor:
        """Maps the `logits` of `network` to (..., class count). Those of classes outside `class_mask` are 0."""
        return ops.stop_gradient(ops.matmul(logits, self._class_matrix))
