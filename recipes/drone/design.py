"""The classes, inputs and sizes of `drone`."""

from typing import Any

from pointseg.data_prep.features.groups import AttributeFlags, Color, VoxelPosition
from pointseg.data_prep.features.terrain_context import TerrainLevels
from pointseg.data_prep.sampling import VOXELS_PER_BLOCK, SamplingConfig
from pointseg.models.spec import ModelSpec
from pointseg.utils.asprs import AsprsClass
from recipes.aerial.design import CROP_VOXEL_COUNT, OPTIONS, create_schema
from recipes.preset_training.class_sets import ClassSets

CLASS_CODES = {
    "other": AsprsClass.OTHER,
    "ground": AsprsClass.GROUND,
    "vegetation": AsprsClass.HIGH_VEGETATION,
    "building": AsprsClass.BUILDING,
    "road": AsprsClass.ROAD,
}
CLASS_SETS = ClassSets(CLASS_CODES | {"road": AsprsClass.GROUND})  # The simulations treat a road as ground.
CLASS_WEIGHTS = {"other": 1.5, "building": 1.5}
LOGIT_OFFSETS = {"building": -0.7, "road": -0.7}  # Added after training, which oversamples both.
VOXEL_SIZE = 0.6  # Metres. About twice the spacing of the training data, so that denser clouds give the same voxels.
CHANNELS = (*VoxelPosition.channels, *TerrainLevels.channels, *AttributeFlags.channels, *Color.channels)


def create_spec(training_record: dict[str, Any]) -> ModelSpec:
    """Returns the model's specification. `training_record` names its files and settings."""
    return ModelSpec(
        network="leannet",
        dataset=create_schema(CLASS_CODES.values()),
        channels=CHANNELS,
        sampling=SamplingConfig(VOXELS_PER_BLOCK * VOXEL_SIZE, CROP_VOXEL_COUNT),
        training={"height_range": [0.0, 15.0], "points_per_m2": 40.0, **training_record},  # Typical of such clouds.
        options=OPTIONS.to_json(),
        inference={"votes": 1},
    )
