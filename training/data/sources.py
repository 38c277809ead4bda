"""Selects the source of training data by the network's sample layout."""

import dataclasses
from pathlib import Path
from typing import Protocol

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.planning.heuristics import HoldoutSpec, InputRequirements
from pointseg.data_prep.planning.plan import (
    LEGACY_PLAN_VERSION,
    PLAN_VERSION,
    CloudOptions,
    DatasetPlan,
    ParentModel,
    make_plan,
)
from pointseg.data_prep.planning.training_files import parse_training_files
from pointseg.models.families import SampleLayout
from pointseg.models.spec import ModelSpec
from pointseg.training.config import TrainingConfig
from pointseg.training.data.block_source import BlockSource
from pointseg.training.data.crop_source import CropSource
from pointseg.training.data.loader import DataLoader
from pointseg.utils.cloud import Array
from pointseg.utils.system.workers import WorkerPool

_WORKER_POOL = WorkerPool(2)  # Each worker keeps one entire file in memory.


class DataSource(Protocol):
    """The samples of a run, divided into a training set and a held-out set."""

    @staticmethod
    def get_input_requirements(config: TrainingConfig, options: CloudOptions) -> InputRequirements:
        """Returns what a plan must provide. Raises `InputError` for `options` that belong to another layout."""

    @classmethod
    def from_plan(cls, plan: DatasetPlan, directory: Path, config: TrainingConfig, pool: WorkerPool) -> DataSource:
        """Converts the clouds of `plan` into temporary files in `directory`."""

    @classmethod
    def from_store(
        cls, store: BlockStore, held_out: HoldoutSpec, config: TrainingConfig, options: CloudOptions
    ) -> DataSource:
        """Uses an existing HDF5 directory, or raises `InputError` if the network cannot train on it."""

    @property
    def spec(self) -> ModelSpec:
        """The specification of a model trained on this data, whose `training` record describes the data."""

    @property
    def fingerprint(self) -> str:
        """Changes with the data, so that a run cannot resume on other data."""

    @property
    def test_rooms(self) -> list[str]:
        """The names of the rooms or files that are entirely or partly held out."""

    @property
    def label_sets(self) -> Array | None:
        """See `Loss.label_sets`."""

    def create_loaders(self, config: TrainingConfig) -> tuple[DataLoader, DataLoader]:
        """Returns the training loader and the validation loader."""


SOURCE_TYPES: dict[SampleLayout, type[DataSource]] = {SampleLayout.BLOCKS: BlockSource, SampleLayout.VOXELS: CropSource}


def open_hdf5_source(
    data_dir: Path, held_out: HoldoutSpec, config: TrainingConfig, options: CloudOptions
) -> DataSource:
    """Returns the source for the HDF5 directory `data_dir`."""
    return _get_source_type(config).from_store(BlockStore(data_dir), held_out, config, options)


def plan_cloud_training(
    data_dir: Path,
    log_dir: Path,
    held_out: HoldoutSpec,
    config: TrainingConfig,
    options: CloudOptions,
    initial_spec: ModelSpec | None,
    version: int = PLAN_VERSION,
) -> DatasetPlan:
    """Chooses the classes, channels, sampling and split for the clouds in `data_dir`, excluding `log_dir`.

    When fine-tuning, the plan keeps the channels of `initial_spec`. It also keeps its sampling and classes, unless
    `config` or `options` override them. `version` selects the planning rules.
    """
    requirements = _get_source_type(config).get_input_requirements(config, options)
    if initial_spec is None:
        return make_plan(
            data_dir, options, requirements, [log_dir], held_out, config.num_point, _WORKER_POOL, None, version
        )

    options = dataclasses.replace(
        options,
        block_size=options.block_size or initial_spec.sampling.block_size,
        voxel_size=options.voxel_size or initial_spec.sampling.voxel_size,
    )
    num_point = config.num_point or initial_spec.sampling.num_point
    parent = ParentModel(initial_spec.dataset, parse_training_files(initial_spec.training))
    plan = make_plan(data_dir, options, requirements, [log_dir], held_out, num_point, _WORKER_POOL, parent, version)
    has_own_names = options.classes.dataset or options.classes.class_names
    if version == LEGACY_PLAN_VERSION and plan.dataset.codes == parent.schema.codes and not has_own_names:
        schema = dataclasses.replace(parent.schema, merged=plan.dataset.merged)
        plan = dataclasses.replace(plan, encoding=dataclasses.replace(plan.encoding, schema=schema))
    return dataclasses.replace(plan, channels=initial_spec.channels, normals_k=initial_spec.normals_k)


def from_plan(plan: DatasetPlan, directory: Path, config: TrainingConfig) -> DataSource:
    """Returns the source for the clouds of `plan`, whose temporary files go into `directory`."""
    return _get_source_type(config).from_plan(plan, directory, config, _WORKER_POOL)


def _get_source_type(config: TrainingConfig) -> type[DataSource]:
    return SOURCE_TYPES[config.architecture.family.layout]
