"""The entry point of training. TensorFlow is imported only after the run has been validated."""

import dataclasses
import functools
import json
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointseg.data_prep.planning.heuristics import HoldoutSpec
from pointseg.data_prep.planning.plan import LEGACY_PLAN_VERSION, CloudOptions
from pointseg.models.ops import runtime
from pointseg.models.storage.model_file import MODEL_NAME, Model, load_model
from pointseg.training.callbacks.base import DivergenceError
from pointseg.training.checkpoint import CHECKPOINT_NAME, TrainingProgress, read_plan_version
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.distributed.cluster import WorkerRank
from pointseg.training.preparation import PreparedRun, find_initial_model, prepare_run
from pointseg.training.state import TrainingState
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import translate_read_errors

if TYPE_CHECKING:
    from pointseg.training.worker import TrainingWorker

MIN_TRAINED_STEP_COUNT = 50  # If the time budget allows fewer steps, the model is reported as untrained.

_logger = logging.getLogger(__name__)


def train(
    data_dir: Path,
    log_dir: Path,
    held_out: HoldoutSpec,
    config: TrainingConfig,
    criteria: StoppingCriteria,
    gpu: int = 0,
    options: CloudOptions | None = None,
    devices: int = 1,
) -> TrainingProgress:
    """Starts or resumes a training run.

    Args:
        data_dir: An HDF5 directory, a directory of labelled clouds, or one such cloud.
        log_dir: The output directory of the model, the checkpoint and the logs.
        held_out: An S3DIS area number, the path of a list of test files, or None for the default split.
        config: The hyperparameters.
        criteria: The budget. Time counts from this call.
        gpu: The index of the first GPU, or -1 for the CPU.
        options: How labelled clouds are read and sampled.
        devices: The number of local devices that each batch is divided among.

    Returns:
        The final progress on the chief worker, and zero progress on the others.
    """
    start_time = time.monotonic()
    worker_rank = WorkerRank.from_environment()
    plan_version = read_plan_version(log_dir)
    initial_path = Path(config.init_from) if config.init_from else None
    if initial_path and plan_version == LEGACY_PLAN_VERSION and (log_dir / MODEL_NAME).exists():
        initial_path = log_dir / MODEL_NAME  # It has the parent's specification, and a preset may have changed since.
    if not worker_rank.is_chief:
        log_dir /= f".worker{worker_rank.rank}"  # For temporary samples; the workers may use the same disk.
    start_tensorflow = functools.partial(runtime.initialize_tensorflow, gpu, config.precision, devices)
    initial_model = find_initial_model(initial_path, start_tensorflow) if initial_path else None

    options = options or CloudOptions()
    with prepare_run(data_dir, log_dir, held_out, config, options, initial_model, plan_version) as run:
        _validate_batch_size(run.training_loader.batch_size, worker_rank.worker_count * devices, data_dir)
        split_flag = "test_filelist" if isinstance(held_out, Path) else "test_area"
        return execute_run(run, criteria, start_time, gpu, devices, {split_flag: held_out, "data_dir": data_dir})


def execute_run(
    run: PreparedRun,
    criteria: StoppingCriteria,
    start_time: float,
    gpu: int = 0,
    devices: int = 1,
    data_flags: dict[str, Any] | None = None,
) -> TrainingProgress:
    """Starts TensorFlow and trains `run`. See `train` for the other arguments and the result.

    Args:
        start_time: The `time.monotonic` value from which the time budget counts.
        data_flags: The flags that selected the data, for the log.
    """
    worker_rank = WorkerRank.from_environment()
    dtype_policy = runtime.initialize_tensorflow(gpu, run.config.precision, devices, run.training_loader.batch_size)
    from pointseg.training.distributed.replicas import Replicas
    from pointseg.training.worker import TrainingWorker

    replicas = Replicas(worker_rank, devices)
    with replicas.translate_worker_errors():
        replicas.require_equal(json.dumps([run.identity, run.spec.channels, dtype_policy]))
        worker = TrainingWorker(run, dtype_policy, replicas)
        if not worker_rank.is_chief:
            worker.follow_chief()
            return TrainingProgress()

        state = _restore_state(run, worker, criteria, start_time)
        other_flags = (data_flags or {}) | {"log_dir": run.log_dir, "gpu": gpu}
        _run_chief(run, worker, state, run.config.to_json() | criteria.to_json() | other_flags)
    _warn_if_untrained(run, state)
    return state.progress


def _validate_batch_size(batch_size: int, replica_count: int, data_dir: Path) -> None:
    if batch_size < replica_count:
        raise InputError(
            f"{data_dir}: a batch of {batch_size} cannot be divided among {replica_count} devices; raise --batch_size"
        )


def _restore_state(
    run: PreparedRun, worker: TrainingWorker, criteria: StoppingCriteria, start_time: float
) -> TrainingState:
    """Loads the checkpoint, or else the initial model, into every worker, and returns the state to continue from."""
    progress = TrainingProgress()
    if run.checkpoint:
        with translate_read_errors(run.log_dir / CHECKPOINT_NAME, "checkpoint"):
            worker.trainer.assign_variables(run.checkpoint.variables)
        progress = run.checkpoint.progress
    elif run.initial_model:
        parent = worker.parent or load_model(run.initial_model.path)
        if run.keeps_parent_classes:
            parent = _rename_classes(parent, run.spec.dataset.names)
        copied_class_count = worker.model.copy_weights_from(parent)
        class_count = run.spec.dataset.num_classes
        new_class_count = class_count - copied_class_count
        print(f"Starting from {run.config.init_from}; the head is new for {new_class_count} of {class_count} classes")
    worker.broadcast_variables()
    return TrainingState(
        progress,
        criteria,
        steps_per_epoch=run.training_loader.batch_count,
        validation_batch_count=len(run.validation_loader) / run.training_loader.batch_size,
        start_time=start_time - progress.elapsed_seconds,
    )


def _rename_classes(model: Model, names: dict[int, str]) -> Model:
    """Returns `model` with the class `names`, by code, so that a class which the user renames keeps its weights."""
    schema = model.spec.dataset
    schema = dataclasses.replace(schema, classes=tuple(names.get(code, name) for code, name in schema.names.items()))
    return Model(dataclasses.replace(model.spec, dataset=schema), model.network)


def _run_chief(run: PreparedRun, worker: TrainingWorker, state: TrainingState, flag_values: dict[str, Any]) -> None:
    """Runs the training loop with the standard callbacks, unless the run is already complete."""
    from pointseg.training.callbacks.checkpointing import CheckpointSaver
    from pointseg.training.callbacks.progress_bar import ProgressBar
    from pointseg.training.callbacks.tensorboard import TensorBoardLogger
    from pointseg.training.callbacks.text_log import TextLogger
    from pointseg.training.callbacks.validation import Validator
    from pointseg.training.loop import TrainingLoop

    saver = CheckpointSaver(worker, run.log_dir, run.identity, run.plan_version)
    if state.is_finished():
        worker.stop_followers()
        saver.write_model(state)  # The process may have been killed between writing the checkpoint and the model.
        print(f"{run.log_dir}: this run is complete; raise its budget to extend it")
        return

    headline = (
        f"{run.spec.network}: {len(run.training_loader)} training and {len(run.validation_loader)} test samples "
        f"an epoch, in {worker.model.network.compute_dtype} on {runtime.describe_device()}, "
        f"from step {state.progress.step}"
    )
    callbacks = [
        Validator(worker.model, run.validation_loader, run.label_sets),
        saver,
        TensorBoardLogger(run.log_dir),
        TextLogger(run.log_dir, flag_values),
        ProgressBar(headline),
    ]
    try:
        TrainingLoop(worker, state, callbacks).run()
    except DivergenceError:
        outcome = f"{MODEL_NAME} is the last good model" if (run.log_dir / MODEL_NAME).exists() else "nothing was saved"
        raise InputError(
            f"{run.log_dir}: training diverged at step {state.progress.step} (not finite); {outcome}; "
            f"try a --learning_rate below {run.config.learning_rate:g}"
        ) from None


def _warn_if_untrained(run: PreparedRun, state: TrainingState) -> None:
    step_count = state.progress.step
    if state.is_time_budget_exhausted() and step_count < min(MIN_TRAINED_STEP_COUNT, state.final_step):
        _logger.warning(
            "%s: the model is untrained%s: --max_minutes=%g, which includes start-up, ended the run after %s; "
            "repeat the command with a larger --max_minutes to continue",
            run.log_dir / MODEL_NAME,
            " on this data" if run.initial_model else "",
            state.criteria.max_minutes,
            "1 step" if step_count == 1 else f"{step_count} steps",
        )
