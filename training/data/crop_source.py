"""Training data as random crops of voxelised clouds, which are kept in temporary shards."""

import dataclasses
from pathlib import Path
from typing import Never

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.crops.sampler import CropSampler
from pointseg.data_prep.crops.store import Shard, write_shards
from pointseg.data_prep.planning.heuristics import HoldoutSpec, InputRequirements
from pointseg.data_prep.planning.plan import LEGACY_PLAN_VERSION, CloudOptions, DatasetPlan
from pointseg.models.spec import ModelSpec
from pointseg.training.config import TrainingConfig
from pointseg.training.data.crop_loader import CropLoader
from pointseg.training.data.provenance import describe_clouds
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.system.workers import WorkerPool

STEPS_PER_EPOCH = 500
_VALIDATION_CROP_COUNT = 16


@dataclasses.dataclass(frozen=True)
class CropSource:
    """The `DataSource` of `SampleLayout.VOXELS`."""

    parts: list[Shard]
    spec: ModelSpec
    fingerprint: str
    label_sets: Array

    @staticmethod
    def get_input_requirements(config: TrainingConfig, options: CloudOptions) -> InputRequirements:
        if options.block_size:
            raise InputError(
                f"--block_size={options.block_size:g} does not apply to {config.network}; "
                "give --voxel_size, or another --model"
            )
        return InputRequirements(config.architecture.num_point, config.architecture.uses_normals, True)

    @classmethod
    def from_plan(cls, plan: DatasetPlan, directory: Path, config: TrainingConfig, pool: WorkerPool) -> CropSource:
        shards = write_shards(plan, directory, pool, config.augment is not False)
        names = list(dict.fromkeys(shard.name for shard in shards if not shard.is_held_out))
        plan_json = plan.to_json()
        fingerprints = {} if plan.version == LEGACY_PLAN_VERSION else plan.serialize_content_fingerprints()
        record = describe_clouds(names, plan_json, plan_json["held_out_regions"], fingerprints)
        record["ambiguous_codes"] = plan.serialize_ambiguous_codes()
        spec = ModelSpec(config.network, plan.dataset, plan.channels, plan.sampling, None, record, dict(config.options))
        return cls(shards, spec, plan.compute_fingerprint(), plan.encoding.label_sets)

    @classmethod
    def from_store(
        cls, store: BlockStore, held_out: HoldoutSpec, config: TrainingConfig, options: CloudOptions
    ) -> Never:
        raise InputError(f"{store.directory}: is cut into blocks; give {config.network} the clouds that they came from")

    @property
    def test_rooms(self) -> list[str]:
        return [shard.name for shard in self.parts if shard.is_held_out]

    def create_loaders(self, config: TrainingConfig) -> tuple[CropLoader, CropLoader]:
        return (
            CropLoader(self._create_sampler(held_out=False), STEPS_PER_EPOCH, config.batch_size, bool(config.augment)),
            CropLoader(self._create_sampler(held_out=True), _VALIDATION_CROP_COUNT, batch_size=1),
        )

    def _create_sampler(self, held_out: bool) -> CropSampler:
        shards = [shard for shard in self.parts if shard.is_held_out == held_out]
        return CropSampler(shards, self.spec.channels, self.spec.sampling.num_point, favor_rare=not held_out)
