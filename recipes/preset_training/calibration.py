"""Temperature scaling (Guo et al., 2017), which makes a model's confidence match its accuracy on held-out data."""

import dataclasses
import itertools

import numpy as np
from scipy import optimize, special

from pointseg.models.storage.model_file import Model
from pointseg.utils.cloud import Array
from recipes.preset_training.recipe import Recipe

_FRAGMENT_COUNT = 64


def fit_temperature(logits: Array, is_allowed: Array) -> float:
    """Returns the divisor of (N, C) `logits` that maximises the likelihood of the (N, C) sets `is_allowed`."""

    def compute_loss(temperature: float) -> float:
        scaled = logits / temperature
        return float(np.mean(special.logsumexp(scaled, axis=1) - special.logsumexp(scaled, axis=1, b=is_allowed)))

    return float(optimize.minimize_scalar(compute_loss, bounds=(0.25, 4), options={"xatol": 1e-3}).x)


def calibrate_model(model: Model, recipe: Recipe) -> Model:
    """Folds the logit offsets and the temperature into the head of `model`; returns it with the latter recorded."""
    bias = model.network.head.bias
    bias.assign(bias + np.array([recipe.logit_offsets.get(name, 0) for name in model.spec.dataset.classes], np.float32))
    predict_logits = model.network.build_predict_function()
    logits, is_allowed = [], []
    fragments = recipe.load_validation_source()(np.random.default_rng(0))
    for features, labels in itertools.islice(fragments, _FRAGMENT_COUNT):
        logits.append(np.asarray(predict_logits(model.spec.build_inputs(features)), np.float64)[labels >= 0])
        is_allowed.append(recipe.label_sets[labels[labels >= 0]])
    temperature = fit_temperature(np.concatenate(logits), np.concatenate(is_allowed))
    for weight in model.network.head.weights:
        weight.assign(weight / temperature)
    spec = dataclasses.replace(model.spec, training=model.spec.training | {"temperature": round(temperature, 3)})
    return Model(spec, model.network)
