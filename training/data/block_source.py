"""Training data as square blocks in an HDF5 directory, which is either the user's or a temporary one."""

import dataclasses
import math
import re
from pathlib import Path

import numpy as np

from pointseg.data_prep.augmentation.transforms import apply_point_dropout, rotate_blocks
from pointseg.data_prep.blocks.cloud_builder import write_blocks
from pointseg.data_prep.blocks.reader import CONTENT_FINGERPRINTS_KEY, BlockStore
from pointseg.data_prep.datasets.discovery import is_in_area, resolve_listed_names
from pointseg.data_prep.features.groups import Normals
from pointseg.data_prep.labels.class_mapping import ClassMappingConfig
from pointseg.data_prep.planning.heuristics import HoldoutSpec, InputRequirements
from pointseg.data_prep.planning.plan import CloudOptions, DatasetPlan
from pointseg.data_prep.sampling import SamplingConfig
from pointseg.models.spec import ModelSpec
from pointseg.training.config import ORIGINAL_TEST_AREA, TrainingConfig
from pointseg.training.data.block_loader import BlockLoader
from pointseg.training.data.provenance import describe_clouds, describe_rooms
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.system.workers import WorkerPool

_VALIDATION_BLOCK_COUNT_RANGE = (20, 400)  # For clouds: an eighth of the training block count, clipped to this range.


@dataclasses.dataclass(frozen=True)
class BlockSource:
    """The `DataSource` of `SampleLayout.BLOCKS`."""

    store: BlockStore
    test_mask: Array  # Boolean (block count,).
    spec: ModelSpec
    label_sets: Array | None = None

    @staticmethod
    def get_input_requirements(config: TrainingConfig, options: CloudOptions) -> InputRequirements:
        if options.voxel_size or options.classes.ambiguous_codes:
            flag = "--voxel_size" if options.voxel_size else "--ambiguous_codes"
            raise InputError(f"{flag} is for --model=leannet; received --model={config.network}")
        return InputRequirements(config.architecture.num_point, config.architecture.uses_normals, False)

    @classmethod
    def from_plan(cls, plan: DatasetPlan, directory: Path, config: TrainingConfig, pool: WorkerPool) -> BlockSource:
        write_blocks(plan, directory, None, config.seed, pool)
        source = cls.from_store(BlockStore(directory), None, config, CloudOptions())
        if not plan.encoding.absent_codes:
            return source
        return dataclasses.replace(source, label_sets=plan.encoding.label_sets[: plan.dataset.num_classes])

    @classmethod
    def from_store(
        cls, store: BlockStore, held_out: HoldoutSpec, config: TrainingConfig, options: CloudOptions
    ) -> BlockSource:
        _validate_store(store, config, options)
        test_mask = select_test_blocks(store, held_out)
        names = _get_room_names(store, ~test_mask)
        block_size = store.manifest["block_size"]
        if store.has_own_split:
            held_out_regions = store.manifest["held_out_regions"] if held_out is None else {}
            fingerprints = store.manifest.get(CONTENT_FINGERPRINTS_KEY, {})
            record = describe_clouds(names, store.manifest, held_out_regions, fingerprints)
            # A block that is much wider than its contents are tall spans [-1, 1] in the unit of the radii.
            radius_unit = float(np.clip(store.manifest["height"] / 3, block_size / 2, block_size))
        else:
            record = describe_rooms(names, store, np.flatnonzero(~test_mask))
            radius_unit = block_size  # Metres for the default 1 m blocks, as in the networks' original code.

        uses_normals = config.architecture.uses_normals
        channels = tuple(name for name in store.channels if uses_normals or name not in Normals.channels)
        sampling = SamplingConfig(block_size, config.num_point or store.num_point, radius_unit)
        normals_k = store.manifest["normals_k"] if uses_normals else None
        spec = ModelSpec(config.network, store.dataset, channels, sampling, normals_k, record, dict(config.options))
        return cls(store, test_mask, spec)

    @property
    def fingerprint(self) -> str:
        return self.store.fingerprint()

    @property
    def test_rooms(self) -> list[str]:
        return _get_room_names(self.store, self.test_mask)

    def create_loaders(self, config: TrainingConfig) -> tuple[BlockLoader, BlockLoader]:
        training_loader = self._create_loader(np.flatnonzero(~self.test_mask), config.batch_size)
        if config.augment:
            training_loader = dataclasses.replace(training_loader, augment=self._augment_batch)
        return training_loader, self._create_loader(self._select_validation_blocks(), config.batch_size)

    def _create_loader(self, block_indices: Array, max_batch_size: int) -> BlockLoader:
        batch_size = min(max_batch_size, len(block_indices))
        return BlockLoader(self.store, block_indices, batch_size, self.spec.sampling.num_point, len(self.spec.channels))

    def _select_validation_blocks(self) -> Array:
        """Returns every test block of S3DIS, as the original code does, or an evenly spaced subset for clouds."""
        block_indices = np.flatnonzero(self.test_mask)
        if not self.store.has_own_split:
            return block_indices
        max_count = int(np.clip(np.count_nonzero(~self.test_mask) // 8, *_VALIDATION_BLOCK_COUNT_RANGE))
        return block_indices[:: math.ceil(len(block_indices) / max_count)]

    def _augment_batch(self, features: Array, labels: Array, generator: np.random.Generator) -> None:
        rotate_blocks(features, self.spec.channels, generator)
        if self.spec.architecture.uses_pointnet2_training:
            apply_point_dropout(features, labels, generator)


def select_test_blocks(store: BlockStore, held_out: HoldoutSpec) -> Array:
    """Returns a mask of the blocks of `held_out`: an area, a list of rooms, or None for the default split."""
    if isinstance(held_out, Path):
        test_mask = _select_listed_blocks(store, held_out)
    elif held_out is None and store.has_own_split:
        test_mask = store.get_held_out_mask()
    else:
        test_mask = _select_area_blocks(store, ORIGINAL_TEST_AREA if held_out is None else held_out)
    if test_mask.all():
        raise InputError(
            f"{store.directory}: every room is a test room; name fewer with --test_area or --test_filelist"
        )
    return test_mask


def _select_area_blocks(store: BlockStore, area: int) -> Array:
    mask = np.array([is_in_area(room, area) for room in store.rooms])
    if not mask.any():
        areas = ", ".join(sorted(set(re.findall(r"(?i)area_(\d+)", " ".join(store.rooms))))) or "none"
        raise InputError(f"{store.directory}: has no room of --test_area={area} (its areas: {areas})")
    return mask


def _select_listed_blocks(store: BlockStore, list_path: Path) -> Array:
    listed_names = resolve_listed_names(list_path, (*store.rooms, *store.manifest.get("rooms", ())), store.directory)
    mask = np.array([room in listed_names for room in store.rooms])
    if not mask.any():
        raise InputError(f"{list_path}: none of its rooms has a block in {store.directory}")
    return mask


def _get_room_names(store: BlockStore, block_mask: Array) -> list[str]:
    return sorted(set(np.array(store.rooms)[block_mask].tolist()))


def _validate_store(store: BlockStore, config: TrainingConfig, options: CloudOptions) -> None:
    """Raises `InputError` if the stored blocks cannot satisfy `config` and `options`."""
    if options not in (CloudOptions(), CloudOptions(classes=ClassMappingConfig(store.dataset.name))):
        raise InputError(
            f"{store.directory}: is cut into blocks already; flags for classes, units and sizes apply only to clouds"
        )
    if config.architecture.uses_normals and Normals.channels[0] not in store.channels:
        script = "gen_aerial_h5.py --normals" if store.has_own_split else "gen_indoor3d_h5.py"
        raise InputError(f"{store.directory}: has no normals, which {config.network} requires; {script} adds them")
    if config.num_point and config.num_point > store.num_point:
        raise InputError(
            f"{store.directory}: its blocks have {store.num_point} points, fewer than --num_point={config.num_point}"
        )
