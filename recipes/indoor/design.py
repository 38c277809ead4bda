"""The classes, inputs and sizes of `indoor`."""

from pointseg.data_prep.features.groups import AttributeFlags, Color, VoxelPosition
from pointseg.data_prep.features.room_context import RoomContext
from pointseg.data_prep.features.wall_context import WallContext
from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.data_prep.sampling import VOXELS_PER_BLOCK, SamplingConfig
from pointseg.models.options import LeanNetOptions
from pointseg.models.spec import ModelSpec
from pointseg.training.fine_tuning import GENERATED_DATA_KEY

# Loss weights other than 1. They are highest for the small classes that lie in a wall's plane.
CLASS_WEIGHTS = {
    "ceiling": 0.7,
    "floor": 0.7,
    "beam": 1.8,
    "column": 2.2,
    "window": 1.5,
    "door": 1.2,
    "table": 1.2,
    "chair": 1.5,
    "sofa": 1.3,
    "bookcase": 1.2,
    "board": 2.0,
}

VOXEL_SIZE = 0.06  # Metres.
CROP_VOXEL_COUNT = 8192
CHANNELS = (
    *VoxelPosition.channels,
    *RoomContext.channels,
    *WallContext.channels,
    *AttributeFlags.channels,
    *Color.channels,
)
OPTIONS = LeanNetOptions(
    widths=(32, 64, 96, 128, 160),
    depths=(1, 1, 3, 3, 2),
    decoder_widths=(32, 48, 64, 96),
    neighbor_counts=(12, 12, 16, 16, 16),
    length_channel_count=len(RoomContext.channels) + len(WallContext.channels),
)


def create_spec() -> ModelSpec:
    return ModelSpec(
        network="leannet",
        dataset=S3DIS,
        channels=CHANNELS,
        sampling=SamplingConfig(VOXELS_PER_BLOCK * VOXEL_SIZE, CROP_VOXEL_COUNT),
        # The height and the density are typical of the generated scans.
        training={"height_range": [0.0, 3.0], "points_per_m2": 3000.0, "rooms": [], GENERATED_DATA_KEY: True},
        options=OPTIONS.to_json(),
    )
