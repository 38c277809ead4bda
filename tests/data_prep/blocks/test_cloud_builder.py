"""HDF5 directories built from labelled airborne clouds."""

import shutil

import laspy
import numpy as np
import pytest
from block_support import write_us3d_tile
from support import SHARED, make_airborne_tile, require_dependency

import pointseg
from pointseg.data_prep.blocks.cloud_builder import write_blocks
from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.features import groups
from pointseg.data_prep.labels.class_mapping import ClassMappingConfig
from pointseg.data_prep.planning.heuristics import InputRequirements
from pointseg.data_prep.planning.plan import CloudOptions, make_plan
from pointseg.utils.cloud import Cloud
from pointseg.utils.system.workers import WorkerPool

COMMON_CHANNELS = groups.LocalPosition.channels + groups.LocalHeights.channels + groups.Intensity.channels


def build_and_read_blocks(directory, output, dataset, block_size=64.0, num_point=512):
    plan = make_plan(
        directory,
        CloudOptions(classes=ClassMappingConfig(dataset), block_size=block_size),
        InputRequirements(),
        num_point=num_point,
    )
    write_blocks(plan, output, None, 0, WorkerPool())
    store = BlockStore(output)
    return store, *store.read(np.arange(len(store)), num_point, store.num_channels)


@pytest.fixture(scope="module")
def auckland_tile():
    path = SHARED / "data" / "aerial" / "auckland" / "val" / "st_marys_bay.laz"
    require_dependency(path.exists(), "needs the Auckland tiles in ../shared/data/aerial")
    return path


def test_laz_and_us3d_layout_yield_same_blocks(auckland_tile, tmp_path):
    tile = laspy.read(auckland_tile)
    paths = tmp_path / "text" / "JAX_001_PC3.txt", tmp_path / "text" / "JAX_001_CLS.txt"
    write_us3d_tile(*paths, tile.xyz, tile.intensity, tile.return_number, tile.classification)
    renamed = shutil.copy(auckland_tile, tmp_path / "JAX_001_PC3.laz")  # The name seeds the sampling.
    store, features, labels = build_and_read_blocks(tmp_path / "text", tmp_path / "a", "us3d")
    las_store, las_features, las_labels = build_and_read_blocks(renamed, tmp_path / "b", "us3d")
    assert store.channels == COMMON_CHANNELS + groups.ReturnNumber.channels
    assert las_store.channels == COMMON_CHANNELS + groups.Returns.channels
    assert np.array_equal(labels, las_labels)
    assert set(labels.ravel()) == {-1, 0, 1, 2, 3, 4}
    np.testing.assert_allclose(features[..., :8], las_features[..., :8], atol=1e-5)
    assert set((3 * features[..., 8]).round().ravel()) >= {0, 1, 2}
    assert features[..., 2].min() > -0.5  # The tile has noise 650 m below the ground.


def test_vaihingen_layout_holds_out_evaluation_file(auckland_tile, tmp_path):
    tile = laspy.read(auckland_tile)
    codes = np.asarray(tile.classification) % 9
    table = np.column_stack([tile.xyz, tile.intensity, tile.return_number, tile.number_of_returns, codes])
    is_east = table[:, 0] > np.median(table[:, 0])
    parts = {"Traininig": table[~is_east], "EVAL_WITH_REF": table[is_east], "EVAL_WITHOUT_REF": table[is_east, :6]}
    for name, part in parts.items():
        np.savetxt(tmp_path / f"Vaihingen3D_{name}.pts", part, ["%.2f"] * 3 + ["%d"] * (part.shape[1] - 3))
    store, features, labels = build_and_read_blocks(tmp_path, tmp_path / "blocks", "isprs", 32.0)
    assert store.channels == COMMON_CHANNELS + groups.Returns.channels
    assert set(np.array(store.rooms)[store.get_held_out_mask()]) == {"Vaihingen3D_EVAL_WITH_REF"}
    assert set(labels.ravel()) == set(codes)
    assert np.median([len(np.unique(block[:, 1])) for block in features]) > 300  # float32 northings would leave 64.


def test_noise_does_not_change_features(tmp_path):
    tile = make_airborne_tile(6000, 40)
    noise = tile.xyz[:60] + np.outer(np.tile([-300, 400], 30), [0, 0, 1])
    pointseg.write(tmp_path / "clean" / "a.laz", Cloud(tile.xyz, labels=tile.labels))
    pointseg.write(
        tmp_path / "noisy" / "a.laz", Cloud(np.vstack([tile.xyz, noise]), labels=np.r_[tile.labels, [7] * 60])
    )
    clean, noisy = (
        build_and_read_blocks(tmp_path / name, tmp_path / f"{name}_h5", "us3d", 20.0)[1] for name in ("clean", "noisy")
    )
    for statistic in (np.min, np.max, np.median):
        np.testing.assert_allclose(statistic(noisy, axis=(0, 1))[2:], statistic(clean, axis=(0, 1))[2:], atol=0.01)
