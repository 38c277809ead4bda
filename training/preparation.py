"""Resolves a run's configuration, data and checkpoint, so that bad input is rejected before TensorFlow loads."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pointseg.data_prep.blocks.reader import contains_blocks
from pointseg.data_prep.features.groups import BlockPosition
from pointseg.data_prep.planning.heuristics import HoldoutSpec
from pointseg.data_prep.planning.plan import PLAN_VERSION, CloudOptions, DatasetPlan
from pointseg.models.spec import ModelSpec
from pointseg.models.storage.model_file import is_tf1_checkpoint, load_model, locate_model, read_spec
from pointseg.training.checkpoint import Checkpoint, load_resumable_checkpoint, serialize_identity
from pointseg.training.config import TrainingConfig
from pointseg.training.data import sources
from pointseg.training.data.loader import DataLoader
from pointseg.training.fine_tuning import inherit_spec, resolve_settings
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import create_scratch_directory, lock_directory


@dataclasses.dataclass(frozen=True)
class InitialModel:
    """The model that `--init_from` names."""

    path: Path
    spec: ModelSpec


@dataclasses.dataclass(frozen=True)
class PreparedRun:
    log_dir: Path
    config: TrainingConfig  # With `model`, `num_point`, `augment` and `options` resolved.
    spec: ModelSpec
    training_loader: DataLoader
    validation_loader: DataLoader
    label_sets: Array | None  # See `Loss.label_sets`.
    identity: dict[str, Any]
    checkpoint: Checkpoint | None  # None for a new run.
    initial_model: InitialModel | None
    label_weights: Array | None = None  # See `Loss.label_weights`. None: as the flags and the architecture specify.
    label_smoothing: float | None = None  # None: the architecture's.
    keeps_parent_classes: bool = False  # Whether the run refines `initial_model`, instead of learning a new scheme.
    plan_version: int = PLAN_VERSION


def find_initial_model(path: Path, start_tensorflow: Callable[[], object]) -> InitialModel:
    """Reads the specification at `path`. Only a checkpoint of the original code requires `start_tensorflow`."""
    path = locate_model(path)
    if not is_tf1_checkpoint(path):
        return InitialModel(path, read_spec(path))
    start_tensorflow()
    return InitialModel(path, load_model(path).spec)


@contextlib.contextmanager
def prepare_run(
    data_dir: Path,
    log_dir: Path,
    held_out: HoldoutSpec,
    config: TrainingConfig,
    options: CloudOptions,
    initial_model: InitialModel | None = None,
    plan_version: int = PLAN_VERSION,
) -> Iterator[PreparedRun]:
    """Yields the run, while locking `log_dir` and keeping its temporary samples. See `train` for the arguments."""
    config = _resolve_network(config, initial_model)
    with _open_source(data_dir, log_dir, held_out, config, options, initial_model, plan_version) as (source, plan):
        keeps_parent_classes = bool(plan and plan.encoding.inherited_codes)
        if initial_model and plan and keeps_parent_classes:
            config = resolve_settings(config, initial_model.spec, plan)
        elif config.distillation_weight:
            raise InputError(
                f"{data_dir}: --distillation_weight={config.distillation_weight:g} requires clouds with the codes of "
                "an --init_from model"
            )
        is_s3dis = BlockPosition.channels[0] in source.spec.channels
        augment = not is_s3dis if config.augment is None else config.augment
        config = dataclasses.replace(config, num_point=source.spec.sampling.num_point, augment=augment)
        training_loader, validation_loader = source.create_loaders(config)

        record = {"settings": config.to_json(), "blocks": len(training_loader), **source.spec.training}
        spec = dataclasses.replace(source.spec, training=record)
        if initial_model:
            spec = inherit_spec(spec, initial_model.spec, plan)

        identity = serialize_identity(config, source.fingerprint, source.test_rooms)
        yield PreparedRun(
            log_dir=log_dir,
            config=config,
            spec=spec,
            training_loader=training_loader,
            validation_loader=validation_loader,
            label_sets=source.label_sets,
            identity=identity,
            checkpoint=load_resumable_checkpoint(log_dir, identity),
            initial_model=initial_model,
            label_smoothing=0.0 if keeps_parent_classes else None,  # Smoothing would undo the parent's calibration.
            keeps_parent_classes=keeps_parent_classes,
            plan_version=plan_version,
        )


def _resolve_network(config: TrainingConfig, initial_model: InitialModel | None) -> TrainingConfig:
    """Returns `config` with `model` and every network option set. Both are inherited from `initial_model`."""
    if initial_model is None:
        return _normalize_options(config)
    spec = initial_model.spec
    if config.model not in (None, spec.network):
        raise InputError(f"{initial_model.path}: is a {spec.network}, so it cannot initialise --model={config.model}")
    inherited = _normalize_options(dataclasses.replace(config, model=spec.network, options=spec.options))
    requested = _normalize_options(dataclasses.replace(inherited, options={**spec.options, **config.options}))
    if requested != inherited:
        raise InputError(
            f"{initial_model.path}: has the network options {inherited.options}, which fine-tuning cannot change; "
            f"received {dict(config.options)}"
        )
    return inherited


def _normalize_options(config: TrainingConfig) -> TrainingConfig:
    architecture = config.architecture
    options = architecture.serialize_options(architecture.options.from_json(config.options))
    return dataclasses.replace(config, model=config.network, options=options)


@contextlib.contextmanager
def _open_source(
    data_dir: Path,
    log_dir: Path,
    held_out: HoldoutSpec,
    config: TrainingConfig,
    options: CloudOptions,
    initial_model: InitialModel | None,
    plan_version: int,
) -> Iterator[tuple[sources.DataSource, DatasetPlan | None]]:
    """Validates the data before it creates and locks `log_dir`. An HDF5 directory has no plan."""
    initial_spec = initial_model.spec if initial_model else None
    if contains_blocks(data_dir):
        source = sources.open_hdf5_source(data_dir, held_out, config, options)
        if initial_model and initial_model.spec.channels != source.spec.channels:
            raise InputError(
                f"{initial_model.path}: reads the channels {', '.join(initial_model.spec.channels)}, but {data_dir} "
                f"has {', '.join(source.spec.channels)}; fine-tune it on clouds"
            )
        with lock_directory(log_dir):
            yield source, None
    else:
        plan = sources.plan_cloud_training(data_dir, log_dir, held_out, config, options, initial_spec, plan_version)
        print(plan.describe(), flush=True)
        with lock_directory(log_dir), create_scratch_directory(log_dir) as scratch_directory:
            yield sources.from_plan(plan, scratch_directory, config), plan
