"""The hyperparameters and stopping criteria of a training run. Fields are named after their flags."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pointseg.models.registry import ARCHITECTURES, Architecture

# Defaults of the original PointNet code.
ORIGINAL_DECAY_STEP = 300_000
ORIGINAL_MAX_EPOCH = 50
ORIGINAL_TEST_AREA = 6


@dataclasses.dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters, which cannot change when a run resumes. The defaults are the original PointNet's."""

    model: str | None = None  # None: the network of `init_from`, or else pointnet.
    num_point: int | None = None  # Points per sample. None: all stored points, or a count fitted to the clouds.
    batch_size: int = 24
    learning_rate: float = 0.001
    momentum: float = 0.9
    optimizer: str = "adam"
    decay_step: int | None = ORIGINAL_DECAY_STEP  # Samples between decays. None: the decay is fitted to the budget.
    decay_rate: float = 0.5
    seed: int = 0
    precision: str = "auto"
    augment: bool | None = None  # None: off for S3DIS blocks, on otherwise.
    weight_rare_classes: bool = False
    init_from: str | None = None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # The network's options, serialized.
    distillation_weight: float | None = None  # See `Loss.teacher_weight`. None: the default, where there is a parent.
    has_default_learning_rate: bool = False  # Lets fine-tuning lower `learning_rate`. Not a flag, and not stored.

    @property
    def network(self) -> str:
        return self.model or "pointnet"

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.network]

    def to_json(self) -> dict[str, Any]:
        """Returns the stored schema of a checkpoint's identity and a model's `settings`. Keys are flag names."""
        return {
            "model": self.model,
            "num_point": self.num_point,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "momentum": self.momentum,
            "optimizer": self.optimizer,
            "decay_step": self.decay_step,
            "decay_rate": self.decay_rate,
            "seed": self.seed,
            "precision": self.precision,
            "augment": self.augment,
            "weight_rare_classes": self.weight_rare_classes,
            "init_from": self.init_from,
            "options": dict(self.options),
            **({} if self.distillation_weight is None else {"distillation_weight": self.distillation_weight}),
        }


@dataclasses.dataclass(frozen=True)
class StoppingCriteria:
    """A run's budget. It stops at the first limit reached; limits count across resumptions and may be raised."""

    max_epoch: int | None = ORIGINAL_MAX_EPOCH
    max_minutes: float | None = None
    max_steps: int | None = None

    def to_json(self) -> dict[str, Any]:
        """Returns the limits by flag name, as the training log records them."""
        return {"max_epoch": self.max_epoch, "max_minutes": self.max_minutes, "max_steps": self.max_steps}
