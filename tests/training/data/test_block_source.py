import dataclasses

import numpy as np
import pytest
from support import make_airborne_tile

from pointseg import InputError, write
from pointseg.data_prep.augmentation.transforms import rotate_blocks
from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.blocks.room_builder import BlockConfig, generate_blocks
from pointseg.data_prep.features.groups import BlockPosition, Normals
from pointseg.data_prep.planning.plan import CloudOptions
from pointseg.training.config import TrainingConfig
from pointseg.training.data import sources
from pointseg.training.data.block_source import select_test_blocks
from pointseg.training.losses import compute_rare_class_weights
from pointseg.utils.geometry.normals import estimate_normals


def create_source(data_dir, **options):
    config = TrainingConfig()
    plan = sources.plan_cloud_training(data_dir, data_dir / "log", None, config, CloudOptions(**options), None)
    return sources.from_plan(plan, data_dir / ".blocks", config)


def test_test_blocks_are_selected_by_area_or_list(blocks, tmp_path):
    store = BlockStore(blocks)
    rooms = np.array(store.rooms)
    assert set(rooms[select_test_blocks(store, 1)]) == {"Area_1_office_1"}
    list_path = tmp_path / "test.txt"
    list_path.write_text("data\\my rooms\\AREA_6_office_2.npy\r\n\r\nArea_1_office_1\r\n")
    assert set(rooms[select_test_blocks(store, list_path)]) == {"Area_1_office_1", "Area_6_office_2"}
    list_path.write_text("Area_6_office_2\nArea_6_ofice_1\n")
    with pytest.raises(InputError, match="Area_6_ofice_1"):
        select_test_blocks(store, list_path)


def test_ppcan_rejects_blocks_without_normals(rooms, tmp_path):
    generate_blocks(rooms, tmp_path, BlockConfig(num_point=16, normals_k=None))
    with pytest.raises(InputError, match="has no normals"):
        sources.open_hdf5_source(tmp_path, 6, TrainingConfig("ppcan"), CloudOptions())


def test_training_blocks_contain_no_held_out_point(tmp_path):
    tile = make_airborne_tile()
    is_held_out = tile.xyz[:, 0] > np.quantile(tile.xyz[:, 0], 0.8)
    write(tmp_path / "tile.ply", dataclasses.replace(tile, rgb=np.where(is_held_out[:, None], [255, 0, 0], [0, 9, 0])))
    source = create_source(tmp_path)
    store = source.store
    features, _ = store.read(np.arange(len(store)), store.num_point, len(store.channels))
    assert (features[..., store.channels.index("red")] == source.test_mask[:, None]).all()


def test_sparse_cloud_gets_usable_block_size(tmp_path):
    write(tmp_path / "field.ply", make_airborne_tile(500, 20))
    with pytest.raises(InputError, match="--block_size=15"):
        create_source(tmp_path, block_size=1.0)
    assert set(create_source(tmp_path).test_mask) == {True, False}


def test_rare_class_weights_follow_label_counts(tmp_path):
    write(tmp_path / "tile.ply", make_airborne_tile(), np.where(np.arange(12_000) % 10, 1, 2))
    training_loader, _ = create_source(tmp_path).create_loaders(TrainingConfig())
    assert compute_rare_class_weights(training_loader.count_labels()) == pytest.approx([1, 3], rel=0.15)


def test_rotation_augmentation_rotates_normals():
    wall = np.random.default_rng(0).random((300, 3)) * (0, 1, 1)
    blocks = np.tile(np.hstack([wall, estimate_normals(wall)]), (8, 1, 1)).astype(np.float32)
    rotate_blocks(blocks, BlockPosition.channels + Normals.channels, np.random.default_rng(0))
    assert blocks[:, 0, 3].std() > 0.1
    for block in blocks:
        np.testing.assert_allclose(block[:, 3:], estimate_normals(block[:, :3]), atol=1e-3)
