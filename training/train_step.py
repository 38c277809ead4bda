"""One optimisation step, for each sample layout. Requires `runtime.initialize_tensorflow` before import."""

import contextlib
import dataclasses
import json
from typing import Any, cast, override

import numpy as np
import tensorflow as tf
from keras import ops

from pointseg.models.families import Inputs, SampleLayout, SegmentationNetwork, Tensor, VoxelNetwork
from pointseg.models.layers import HierarchicalNetwork
from pointseg.models.ops.blockwise import compile_with_xla
from pointseg.models.ops.graph_cache import CachedFunction
from pointseg.models.ops.runtime import disable_graph_optimizer
from pointseg.training.config import TrainingConfig
from pointseg.training.distillation import Teacher
from pointseg.training.distributed.replicas import Replicas
from pointseg.training.losses import Loss
from pointseg.training.optimizers import OptimizerOptions, create_optimizer
from pointseg.utils.cloud import Array

type GradientResult = tuple[Tensor, list[Tensor], Tensor]  # The loss, each variable's gradient, and the logits.


class Trainer:
    """Owns the optimiser of `network`, and passes each batch through the network at once.

    A `teacher` supplies the logits that `Loss.teacher_class_mask` describes. With a `cache_key`, which must describe
    the architecture and classes of `network` and `teacher`, later processes reuse the graph of a single device.
    """

    def __init__(
        self,
        network: SegmentationNetwork,
        config: TrainingConfig,
        loss: Loss | None = None,
        dtype_policy: str = "float32",
        replicas: Replicas | None = None,
        teacher: Teacher | None = None,
        optimizer_options: OptimizerOptions | None = None,
        cache_key: str | None = None,
    ) -> None:
        self.network = network
        self.optimizer = create_optimizer(config, network, dtype_policy, optimizer_options or OptimizerOptions())
        self.optimizer.build(list(network.trainable_variables))
        self._loss = loss or Loss()
        self._teacher = teacher
        self._replicas = replicas or Replicas()
        self._compiled_step = tf.function(self._run_distributed_step, autograph=False)
        if cache_key and self._replicas.strategy.num_replicas_in_sync == 1:
            loss_settings = dataclasses.astuple(dataclasses.replace(self._loss, label_weights=None))
            settings = cache_key, dtype_policy, config.optimizer, config.momentum, optimizer_options, loss_settings
            self._enable_graph_cache(json.dumps(settings, default=np.ndarray.tolist))

    def step(self, inputs: Inputs, labels: Array, learning_rate: float, bn_decay: float) -> tuple[float, int]:
        """Updates the variables, and returns the batch's mean loss and its count of correctly classified points.

        Args:
            inputs: The network inputs of this worker's slice of the batch.
            labels: (B, N) labels of the entire batch.
            learning_rate: The rate for this step.
            bn_decay: The decay of batch normalisation's moving statistics.
        """
        # These networks do all their work in XLA functions, so optimising the graph around those only delays the start.
        with disable_graph_optimizer() if isinstance(self.network, HierarchicalNetwork) else contextlib.nullcontext():
            loss, correct_count = self._compiled_step(inputs, labels, tf.constant(learning_rate), tf.constant(bn_decay))
        return float(loss), int(correct_count)

    def compute_loss_and_gradients(
        self, inputs: Inputs, labels: Tensor, bn_decay: Tensor, batch_slice: slice | None = None
    ) -> GradientResult:
        """Differentiates one slice's term of the batch's loss, and updates the moving statistics.

        Args:
            inputs: The network inputs of the samples in `batch_slice`.
            labels: (B, N) labels of the entire batch, which normalise the loss so that the slices' terms add up.
            bn_decay: The decay of batch normalisation's moving statistics.
            batch_slice: A slice of B, or None for the entire batch.
        """
        local_labels, point_weights = self._slice_targets(labels, batch_slice)
        teacher_logits = self._teacher.arrange_logits(self._teacher.network(inputs)) if self._teacher else None
        with tf.GradientTape() as tape:
            logits = self.network(inputs, training=True, bn_decay=bn_decay)
            penalty = sum(self.network.losses) * (local_labels.shape[0] / labels.shape[0])
            loss = (
                compile_with_xla(self._loss.compute_weighted_sum)(logits, local_labels, point_weights, teacher_logits)
                + penalty
            )
        return loss, self._compute_gradients(tape, loss), logits

    def read_variables(self) -> dict[str, Array]:
        """Returns a copy of the weights, optimiser slots and dropout state, by their names in a checkpoint."""
        return {name: variable.numpy() for name, variable in self._get_named_variables().items()}

    def assign_variables(self, values: dict[str, Array]) -> None:
        """Restores the `values` that `read_variables` returned."""
        for name, variable in self._get_named_variables().items():
            variable.assign(values[name])

    def _enable_graph_cache(self, key: str) -> None:
        owners: list[Any] = [self.network, self.optimizer, *([self._teacher.network] if self._teacher else [])]
        variables = [variable.value for owner in owners for variable in owner.variables]
        if self._loss.label_weights is not None:  # As a variable, they leave the graph independent of the data.
            variables.append(tf.Variable(self._loss.label_weights, trainable=False))
            self._loss = dataclasses.replace(self._loss, label_weights=variables[-1])
        self._compiled_step = CachedFunction(self._compiled_step, 2, variables, key)

    def _slice_targets(self, labels: Tensor, batch_slice: slice | None) -> tuple[Tensor, Tensor]:
        """Returns the labels and the point weights of `batch_slice`."""
        return labels[batch_slice or ...], self._loss.compute_point_weights(labels)[batch_slice or ...]

    def _compute_gradients(self, tape: Any, loss: Tensor) -> list[Tensor]:
        variables = [variable.value for variable in self.network.trainable_variables]
        return list(tape.gradient(loss, variables, unconnected_gradients="zero"))

    def _run_distributed_step(
        self, inputs: Inputs, labels: Tensor, learning_rate: Tensor, bn_decay: Tensor
    ) -> tuple[Tensor, Tensor]:
        strategy = self._replicas.strategy
        batch_size = labels.shape[0]
        worker_offset = self._replicas.get_worker_slice(batch_size).start

        def run_replica_step(replica_id: int) -> tuple[Tensor, Tensor]:
            batch_slice = self._replicas.get_replica_slice(replica_id, batch_size)
            input_slice = slice(batch_slice.start - worker_offset, batch_slice.stop - worker_offset)
            replica_inputs = tf.nest.map_structure(lambda tensor: tensor[input_slice], inputs)
            loss, gradients, logits = self.compute_loss_and_gradients(replica_inputs, labels, bn_decay, batch_slice)
            self.optimizer.apply(gradients)  # Sums the gradients over the replicas.
            return loss, ops.cast(self._loss.count_correct(logits, labels[batch_slice]), "float32")

        self.optimizer.learning_rate = learning_rate
        replica_ids = strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        losses, correct_counts = strategy.run(run_replica_step, (replica_ids,))
        return strategy.reduce("sum", losses, axis=None), strategy.reduce("sum", correct_counts, axis=None)

    def _get_named_variables(self) -> dict[str, Any]:
        """Avoids Keras's automatic names, which depend on how many objects the process has created."""
        variables = {f"{layer.name}/{weight.name}": weight for layer in self.network.layers for weight in layer.weights}
        trainable_names = [name for name, weight in variables.items() if weight.trainable]
        for slot_name, slots in self.optimizer.slots.items():
            named_slots = zip(trainable_names, slots, strict=False)  # SGD without momentum has no slots.
            variables |= {f"{name}/{slot_name}": slot for name, slot in named_slots if slot is not None}
        if hasattr(self.network, "dropout_seeds"):
            variables["dropout_seed"] = self.network.dropout_seeds.state
        return {**variables, "iterations": self.optimizer.iterations}


class CropTrainer(Trainer):
    """Differentiates each crop separately, so that it stays in one core's cache. Requires no batch statistics."""

    network: VoxelNetwork

    @override
    def compute_loss_and_gradients(
        self, inputs: Inputs, labels: Tensor, bn_decay: Tensor, batch_slice: slice | None = None
    ) -> GradientResult:
        # Not inlined, so that the graph is optimised once for all crops.
        @tf.function(autograph=False, experimental_attributes={"_noinline": True})  # type: ignore[untyped-decorator]
        def compute_crop_gradients(crop: Inputs, crop_labels: Tensor, point_weights: Tensor) -> GradientResult:
            teacher_logits = None
            if self._teacher:
                teacher_logits = self._teacher.arrange_logits(cast(VoxelNetwork, self._teacher.network).forward(crop))
            with tf.GradientTape() as tape:
                logits = self.network.forward(crop)
                loss = self._loss.compute_weighted_sum(logits, crop_labels, point_weights, teacher_logits)
            return loss, self._compute_gradients(tape, loss), logits

        batch = inputs, *self._slice_targets(labels, batch_slice)
        flat_crops = zip(*map(tf.unstack, tf.nest.flatten(batch)), strict=True)
        results = [compute_crop_gradients(*tf.nest.pack_sequence_as(batch, flat_crop)) for flat_crop in flat_crops]
        losses, gradients, logits = zip(*results, strict=True)
        return tf.add_n(losses), [tf.add_n(terms) for terms in zip(*gradients, strict=True)], tf.stack(logits)


TRAINER_TYPES: dict[SampleLayout, type[Trainer]] = {SampleLayout.BLOCKS: Trainer, SampleLayout.VOXELS: CropTrainer}
