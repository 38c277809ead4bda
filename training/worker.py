"""The part of a run that every worker executes. Requires `runtime.initialize_tensorflow` before import."""

from collections.abc import Iterator
from typing import NamedTuple

import keras

from pointseg.models.storage.model_file import Model, load_model
from pointseg.training.data.loader import Batch, get_loader_thread_count, stack_samples
from pointseg.training.distillation import Teacher
from pointseg.training.distributed.replicas import Replicas
from pointseg.training.fine_tuning import compute_class_rate_factors
from pointseg.training.losses import create_loss
from pointseg.training.optimizers import OptimizerOptions
from pointseg.training.preparation import PreparedRun
from pointseg.training.train_step import TRAINER_TYPES
from pointseg.utils.cloud import Array
from pointseg.utils.system.parallel import map_with_prefetch
from pointseg.utils.system.signals import StopRequest

# The network inputs of this worker's samples, and the labels of the entire batch.
type PreparedBatch = tuple[dict[str, Array], Array]


class StepCommand(NamedTuple):
    """The parameters of the next step. The chief broadcasts them, because its schedule may depend on its clock.

    A zero `learning_rate` ends the run.
    """

    epoch: int = 0
    batch_index: int = 0
    learning_rate: float = 0
    bn_decay: float = 0


class TrainingWorker:
    """Owns this process's copy of the model, and prepares its slice of each batch.

    Attributes:
        parent: The initial model, if the loss needs its predictions.
    """

    def __init__(self, run: PreparedRun, dtype_policy: str, replicas: Replicas) -> None:
        self.spec = run.spec
        self.config = run.config
        self._loader = run.training_loader
        self._replicas = replicas
        keras.utils.set_random_seed(run.config.seed)
        trainer_type = TRAINER_TYPES[run.spec.architecture.family.layout]
        with replicas.strategy.scope():
            self.model = Model.from_spec(run.spec, dtype_policy)
            self.parent = _load_teacher_model(run, dtype_policy)
            teacher = Teacher(self.parent, run.spec.dataset) if self.parent else None
            loss = create_loss(run, teacher.class_mask if teacher else None)
            specs = [run.spec, *([self.parent.spec] if self.parent else [])]
            cache_key = repr([(spec.network, spec.options, spec.channels, spec.dataset.to_json()) for spec in specs])
            optimizer_options = _create_optimizer_options(run)
            self.trainer = trainer_type(
                self.model.network, run.config, loss, dtype_policy, replicas, teacher, optimizer_options, cache_key
            )

    def iterate_batches(self, epoch: int, first_batch: int) -> Iterator[PreparedBatch]:
        """Yields the batches of `epoch` from the index `first_batch`, preparing the next ones in threads."""
        batches = self._loader.iterate_shuffled(self.config.seed, epoch, first_batch)
        thread_count = get_loader_thread_count()
        return map_with_prefetch(self._prepare_batch, batches, thread_count, ahead=thread_count)

    def broadcast_variables(self) -> None:
        """Copies the chief's variables to every worker, since only the chief reads the checkpoint."""
        if self._replicas.worker_rank.worker_count > 1:
            self.trainer.assign_variables(self._replicas.broadcast_from_chief(self.trainer.read_variables()))

    def synchronize_step(self, command: StepCommand, requests_stop: bool = False) -> tuple[StepCommand, bool]:
        """Returns the chief's `command`, and whether any worker requests a stop. The others pass all zeros."""
        totals = self._replicas.sum_over_workers([*command, requests_stop]).tolist()
        epoch, batch_index, learning_rate, bn_decay, stop_count = totals
        return StepCommand(int(epoch), int(batch_index), learning_rate, bn_decay), stop_count > 0

    def stop_followers(self) -> None:
        """Called on the chief; makes `follow_chief` return on the other workers."""
        self.synchronize_step(StepCommand())

    def follow_chief(self) -> None:
        """Executes the chief's commands until it ends the run."""
        self.broadcast_variables()
        stop_request = StopRequest()
        epoch = None
        batches: Iterator[PreparedBatch] = iter(())
        with stop_request:
            while True:
                command, _ = self.synchronize_step(StepCommand(), requests_stop=bool(stop_request.requested))
                if not command.learning_rate:
                    return
                if command.epoch != epoch:
                    epoch = command.epoch
                    batches = self.iterate_batches(epoch, command.batch_index)
                    print(f"Worker {self._replicas.worker_rank.rank}: epoch {epoch}, from batch {command.batch_index}")
                self.trainer.step(*next(batches), command.learning_rate, command.bn_decay)

    def _prepare_batch(self, batch: Batch) -> PreparedBatch:
        features, labels = batch
        local_features = features[self._replicas.get_worker_slice(len(labels))]
        return stack_samples([self.spec.build_inputs(sample) for sample in local_features]), labels


def _load_teacher_model(run: PreparedRun, dtype_policy: str) -> Model | None:
    """Loads the parent if the run keeps its classes, and distils it or has a label that allows several classes."""
    has_ambiguous_label = run.label_sets is not None and (run.label_sets.sum(axis=1) > 1).any()
    if run.initial_model and run.keeps_parent_classes and (has_ambiguous_label or run.config.distillation_weight):
        return load_model(run.initial_model.path, dtype_policy)
    return None


def _create_optimizer_options(run: PreparedRun) -> OptimizerOptions:
    if not (run.initial_model and run.keeps_parent_classes):
        return OptimizerOptions()
    factors = compute_class_rate_factors(run.config, run.spec, run.initial_model.spec)
    return OptimizerOptions(decays_weights=False, class_rate_factors=factors)
