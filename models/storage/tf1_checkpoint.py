"""Reading the TensorFlow 1 checkpoints of the original PointNet code."""

import re
from pathlib import Path

import tensorflow as tf

from pointseg.models.pointnet import PointNet
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import translate_read_errors

# The moving statistics' names follow how the TensorFlow version that wrote them computed moments.
_NAME_PATTERNS = {
    "kernel": "weights",
    "bias": "biases",
    "gamma": "bn/gamma",
    "beta": "bn/beta",
    "moving_mean": "bn/.*/(Squeeze|mean)/ExponentialMovingAverage",
    "moving_variance": "bn/.*/(Squeeze_1|variance)/ExponentialMovingAverage",
}


def find_variable_name(layer_name: str, weight_name: str, variable_names: list[str]) -> str:
    """Returns the one of a checkpoint's `variable_names` that holds the weight `weight_name` of `layer_name`."""
    for name in variable_names:
        if re.fullmatch(f"{layer_name}/{_NAME_PATTERNS[weight_name]}", name):
            return name
    raise KeyError(f"{layer_name} {weight_name}")


def load_tf1_checkpoint(prefix: Path, dtype_policy: str = "float32") -> PointNet:
    """Loads the checkpoint whose path without `.index` is `prefix`, taking the channel and class counts from it."""
    index_path = prefix.with_name(f"{prefix.name}.index")
    with translate_read_errors(index_path, "PointNet checkpoint", tf.errors.OpError, RuntimeError):
        reader = tf.train.load_checkpoint(str(prefix))
        shapes = reader.get_variable_to_shape_map()
        network = PointNet(shapes["conv1/weights"][1], shapes["conv8/weights"][-1], dtype=dtype_policy)
        for layer in network.layers:
            for weight in layer.weights:
                values = reader.get_tensor(find_variable_name(layer.name, weight.name, list(shapes)))
                if values.shape[-1] != weight.shape[-1]:
                    raise InputError(
                        f"{prefix}: {layer.name} must have {weight.shape[-1]} outputs, as in PointNet's sem_seg "
                        f"network; received {values.shape[-1]}"
                    )
                weight.assign(values.reshape(weight.shape))
    return network
