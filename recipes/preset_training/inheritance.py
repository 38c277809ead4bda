"""Starts a preset from another LeanNet that has the same sizes, but may have other attributes and classes."""

from pointseg.models.options import LeanNetOptions
from pointseg.models.storage.model_file import Model
from pointseg.utils.geometry.pyramid import SHAPE_CHANNELS

_FIRST_LAYER_NAME = "entry0"


def inherit_weights(model: Model, parent: Model, fraction: float = 1.0) -> None:
    """Moves each weight of `model` by `fraction` of the way to that of `parent`, if their shapes are equal.

    With other attributes, only the first layer's rows for the lengths and the shape descriptors are moved.
    """
    length_count = LeanNetOptions.from_json(model.spec.options).length_channel_count
    for layer in model.network.layers:
        for weight, parent_weight in zip(layer.weights, parent.network.get_layer(layer.name).weights, strict=True):
            values, parent_values = weight.numpy(), parent_weight.numpy()
            if values.shape == parent_values.shape:
                values += fraction * (parent_values - values)
            elif layer.name == _FIRST_LAYER_NAME:
                for rows in (slice(length_count), slice(-SHAPE_CHANNELS, None)):
                    values[rows] += fraction * (parent_values[rows] - values[rows])
            weight.assign(values)
