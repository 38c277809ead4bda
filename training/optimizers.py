"""The optimisers that `--optimizer` names. Requires `runtime.initialize_tensorflow` before import."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import ops

from pointseg.models.families import SegmentationNetwork, Tensor
from pointseg.training.config import TrainingConfig
from pointseg.utils.cloud import Array

_MUON_WEIGHT_DECAY = 0.05
_MUON_MOMENTUM = 0.95
_NEWTON_SCHULZ_ITERATION_COUNT = 3


class OptimizerOptions(NamedTuple):
    """How fine-tuning departs from the usual updates."""

    decays_weights: bool = True  # Only Muon has weight decay.
    class_rate_factors: Array | None = None  # (class count,) factors on the output layer's rate, in Adam and Muon.


class Momentum(keras.optimizers.SGD):  # type: ignore[misc]
    """TensorFlow 1's momentum. The velocity accumulates unscaled gradients, so a new learning rate applies at once."""

    @property
    def slots(self) -> dict[str, list[Any]]:
        """The state of each trainable variable, by its name in a checkpoint."""
        return {"velocity": self.momentums}

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if self.momentum:
            velocity = self.momentums[self._get_variable_index(variable)]
            gradient = self.momentum * velocity + gradient
            self.assign(velocity, gradient)
        self.assign_sub(variable, learning_rate * gradient)


class Adam(keras.optimizers.Optimizer):  # type: ignore[misc]
    """TensorFlow 1's Adam, as one fused operation per variable. Keras's takes seconds to trace for a large network.

    Args:
        update_factors: By a variable's path, the factors on its updates along its last axis.
    """

    betas = 0.9, 0.999

    def __init__(self, update_factors: Mapping[str, Array]) -> None:
        super().__init__(learning_rate=0.0)
        self._get_update_factors = dict(update_factors).get

    @property
    def slots(self) -> dict[str, list[Any]]:
        """The state of each trainable variable, or None, by its name in a checkpoint."""
        return {"adam_m": self._momentums, "adam_v": self._velocities}

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self._paths = [variable.path for variable in variables]
        self._momentums = [self.add_variable_from_reference(variable) for variable in variables]
        self._velocities = [
            self.add_variable_from_reference(variable) if self._uses_adam(variable) else None for variable in variables
        ]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        beta1, beta2 = self.betas
        step = tf.cast(self.iterations.value + 1, tf.float32)
        factors = self._get_update_factors(self._paths[index])
        previous = None if factors is None else tf.convert_to_tensor(variable)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].handle,
            v=self._velocities[index].handle,
            beta1_power=beta1**step,
            beta2_power=beta2**step,
            lr=learning_rate,
            beta1=beta1,
            beta2=beta2,
            epsilon=1e-8,
            grad=gradient,
        )
        if factors is not None:
            self.assign(variable, previous + (tf.convert_to_tensor(variable) - previous) * factors)

    def _uses_adam(self, variable: Any) -> bool:
        return True


class Muon(Adam):
    """Muon (Jordan et al., 2024): orthogonalised momentum for hidden kernels, and Adam for `head` and the rest.

    The orthogonalisation runs in `compute_dtype`. Keras's Muon uses float32, where it takes a third of LeanNet's step.
    """

    betas = 0.9, 0.99

    def __init__(self, head: Any, compute_dtype: str, weight_decay: float, update_factors: Mapping[str, Array]) -> None:
        super().__init__(update_factors)
        self._head_path = head.kernel.path
        self._compute_dtype = compute_dtype
        self._kernel_decay = weight_decay

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        if self._velocities[index] is not None:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = _MUON_MOMENTUM * self._momentums[index] + gradient
        direction = _orthogonalize_matrix(_MUON_MOMENTUM * momentum + gradient, self._compute_dtype)
        self.assign(self._momentums[index], momentum)
        self.assign_sub(variable, learning_rate * (direction + self._kernel_decay * variable))

    def _uses_adam(self, variable: Any) -> bool:
        return bool(variable.ndim != 2 or variable.path == self._head_path)


def _orthogonalize_matrix(matrix: Tensor, dtype: str) -> Tensor:
    """Approximately equalises the singular values of `matrix` by Newton-Schulz iteration in `dtype`.

    The float32 result is scaled so that its entries, like Adam's updates, have a magnitude of up to about 0.2.
    """
    is_tall = matrix.shape[0] > matrix.shape[1]
    identity = tf.eye(min(matrix.shape), dtype=dtype)
    x = ops.cast(matrix * ops.rsqrt(ops.sum(ops.square(matrix)) + 1e-20), dtype)
    for _ in range(_NEWTON_SCHULZ_ITERATION_COUNT):
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
        polynomial = 3.4445 * identity + tf.matmul(gram, 2.0315 * gram - 4.775 * identity)
        x = tf.matmul(x, polynomial) if is_tall else tf.matmul(polynomial, x)
    return ops.cast(x, "float32") * (0.2 * max(matrix.shape) ** 0.5)


def create_optimizer(
    config: TrainingConfig, network: SegmentationNetwork, dtype_policy: str, options: OptimizerOptions
) -> Adam | Momentum:
    """Returns the optimiser that `config.optimizer` names, with a learning rate that each step must set."""
    factors = options.class_rate_factors
    update_factors = {} if factors is None else {weight.path: factors for weight in network.head.trainable_weights}
    if config.optimizer == "muon":
        weight_decay = _MUON_WEIGHT_DECAY if options.decays_weights else 0.0
        return Muon(network.head, keras.DTypePolicy(dtype_policy).compute_dtype, weight_decay, update_factors)
    if config.optimizer == "adam":
        return Adam(update_factors)
    return Momentum(momentum=config.momentum)
