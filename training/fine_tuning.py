"""What a fine-tuned model inherits from its parent, other than weights and classes."""

import dataclasses

import numpy as np

from pointseg.data_prep.planning.plan import DatasetPlan
from pointseg.data_prep.planning.training_files import TRAINING_FILES_KEY, parse_training_files
from pointseg.models.spec import ModelSpec
from pointseg.training.config import TrainingConfig
from pointseg.utils.asprs import VEGETATION_CODES, AsprsClass
from pointseg.utils.cloud import Array

GENERATED_DATA_KEY = "generated_data_only"  # In the training record of a model that has seen no real scan.

# The default rates of a run that keeps its parent's classes, by optimiser.
_LEARNING_RATES = {"muon": 3e-4, "adam": 2e-4, "momentum": 2e-4}
_GENERATED_PARENT_RATE_FACTOR = 5
_DISTILLATION_WEIGHT = 0.4  # Below a half, so that a label outweighs even a certain prediction of the parent.
_GENERATED_PARENT_DISTILLATION_WEIGHT = 0.25
_SCALE_KEYS = ("height_range", "points_per_m2")


def resolve_settings(config: TrainingConfig, parent: ModelSpec, plan: DatasetPlan) -> TrainingConfig:
    """Returns `config` with the defaults that protect what `parent` knows, for the flags that the user left open.

    If `plan` includes all the files that `parent` was trained on, it cannot forget, and the usual defaults apply. If
    `parent` has seen only generated data, real labels count for more: it is distilled less, and the rate is higher.
    """
    is_generated = parent.training.get(GENERATED_DATA_KEY) is True
    parent_files = parse_training_files(parent.training)
    is_continuation = bool(parent_files) and all(
        any(parent_file.fingerprint.matches(file.fingerprint) for file in plan.files.values())
        for parent_file in parent_files
    )
    if config.distillation_weight is None:
        weight = _GENERATED_PARENT_DISTILLATION_WEIGHT if is_generated else _DISTILLATION_WEIGHT
        config = dataclasses.replace(config, distillation_weight=0.0 if is_continuation else weight)
    if config.has_default_learning_rate and not is_continuation:
        factor = _GENERATED_PARENT_RATE_FACTOR if is_generated else 1
        config = dataclasses.replace(config, learning_rate=factor * _LEARNING_RATES[config.optimizer])
    return config


def compute_class_rate_factors(config: TrainingConfig, spec: ModelSpec, parent: ModelSpec) -> Array | None:
    """Returns (class count,) factors that raise the output layer's rate to the usual one for classes `parent` lacks.

    Their weights start at random, and would not converge at the rate of fine-tuning. Returns None if there are none.
    """
    new_class_mask = ~np.isin(spec.dataset.codes, parent.dataset.codes)
    usual_rate = config.architecture.defaults.get("learning_rate", TrainingConfig.learning_rate)
    factor = max(usual_rate / config.learning_rate, 1)
    return np.where(new_class_mask, factor, 1).astype(np.float32) if new_class_mask.any() else None


def inherit_spec(spec: ModelSpec, parent: ModelSpec, plan: DatasetPlan | None) -> ModelSpec:
    """Returns `spec` with what it takes from `parent`. `plan` is None for an HDF5 directory."""
    # The learnt weights depend on the radii in metres, whatever the size of the new blocks.
    sampling = dataclasses.replace(spec.sampling, unit=parent.sampling.unit)
    record = dict(spec.training)
    if TRAINING_FILES_KEY in record:
        record[TRAINING_FILES_KEY] = [*record[TRAINING_FILES_KEY], *parent.training.get(TRAINING_FILES_KEY, ())]
    inference = {}
    if plan and plan.encoding.inherited_codes:
        inference = dict(parent.inference)
        required_codes = {AsprsClass.GROUND, AsprsClass.HIGH_VEGETATION}
        if set(spec.dataset.codes) & {*required_codes, *VEGETATION_CODES} != required_codes:
            inference.pop("vegetation_heights", None)
        if plan.is_airborne_survey and sampling.block_size == parent.sampling.block_size:
            # Prediction validates a scan's scale against these, and one tile is not typical of what the model knows.
            record |= {key: parent.training[key] for key in _SCALE_KEYS if key in parent.training}
    return dataclasses.replace(spec, sampling=sampling, training=record, inference=inference)
