"""The classes, inputs and sizes of `aerial`."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from pointseg.data_prep.features.groups import AttributeFlags, Intensity, Returns, VoxelPosition
from pointseg.data_prep.features.terrain_context import TerrainContext
from pointseg.data_prep.labels.class_schema import ASPRS, ClassSchema
from pointseg.data_prep.sampling import VOXELS_PER_BLOCK, SamplingConfig
from pointseg.models.options import LeanNetOptions
from pointseg.models.spec import ModelSpec
from pointseg.utils.asprs import AsprsClass
from recipes.preset_training.class_sets import ClassSets

CLASS_CODES = {
    "other": AsprsClass.OTHER,
    "ground": AsprsClass.GROUND,
    "vegetation": AsprsClass.HIGH_VEGETATION,
    "building": AsprsClass.BUILDING,
    "low_noise": AsprsClass.LOW_NOISE,
    "water": AsprsClass.WATER,
    "wire": AsprsClass.WIRE_CONDUCTOR,
    "tower": AsprsClass.TOWER,
    "bridge": AsprsClass.BRIDGE,
    "high_noise": AsprsClass.HIGH_NOISE,
}
CLASS_SETS = ClassSets(CLASS_CODES)
# Loss weights other than 1. Towers and noise have very few points.
CLASS_WEIGHTS = {
    "other": 1.3,
    "building": 1.2,
    "low_noise": 2.5,
    "water": 1.2,
    "wire": 1.5,
    "tower": 4.0,
    "bridge": 1.3,
}
# Added to the logits after training. False water and false buildings cost a user more than missed ones, and a return
# far above the canopy is more often noise than the simulations' wires suggest.
LOGIT_OFFSETS = {"water": -0.9, "building": -0.3, "high_noise": 2.5}

VOXEL_SIZE = 1.0  # Metres.
BLOCK_SIZE = VOXELS_PER_BLOCK * VOXEL_SIZE
CROP_VOXEL_COUNT = 8192
CHANNELS = (
    *VoxelPosition.channels,
    *TerrainContext.channels,
    *AttributeFlags.channels,
    *Intensity.channels,
    *Returns.channels,
)
OPTIONS = LeanNetOptions(
    widths=(32, 48, 96, 128, 192),
    depths=(1, 1, 2, 2, 2),
    decoder_widths=(32, 48, 64, 96),
    neighbor_counts=(12, 12, 16, 16, 16),
)


def create_schema(codes: Iterable[int]) -> ClassSchema:
    """Returns the ASPRS classes `codes`, with all vegetation as one class."""
    colors = dict(zip(ASPRS.codes, ASPRS.colors, strict=True))
    names = ASPRS.names | {AsprsClass.HIGH_VEGETATION: "vegetation"}
    table = {int(code): (names[code], colors[code]) for code in codes}
    return dataclasses.replace(ClassSchema.from_table("asprs", table, asprs=True), merged=((3, 5), (4, 5)))


def create_spec(training_record: dict[str, Any]) -> ModelSpec:
    """Returns the model's specification. `training_record` names its files and settings."""
    return ModelSpec(
        network="leannet",
        dataset=create_schema(CLASS_CODES.values()),
        channels=CHANNELS,
        sampling=SamplingConfig(BLOCK_SIZE, CROP_VOXEL_COUNT),
        training={"height_range": [0.0, 20.0], "points_per_m2": 5.0, **training_record},  # Typical of the surveys.
        options=OPTIONS.to_json(),
        inference={"votes": 1, "vegetation_heights": [0.5, 1.5]},
    )
