"""HDF5 directories built from .npy rooms."""

import dataclasses
import re

import h5py
import numpy as np
import pytest
from block_support import SMALL_CONFIG, read_all_blocks
from support import (
    assert_cli_error,
    make_banded_room,
    read_directory_contents,
    save_rooms,
)

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.blocks.room_builder import BlockConfig, generate_blocks
from pointseg.utils.errors import InputError
from pointseg.utils.geometry.normals import estimate_normals
from pointseg.utils.system.workers import WorkerPool


def test_output_has_original_layout(command, rooms, tmp_path):
    assert not command("data_prep/gen_indoor3d_h5.py", f"--data_dir={rooms}", cwd=tmp_path).returncode
    directory = tmp_path / "data" / "indoor3d_sem_seg_hdf5_data"
    assert (directory / "all_files.txt").read_text() == "indoor3d_sem_seg_hdf5_data/ply_data_all_0.h5\n"
    names = (directory / "room_filelist.txt").read_text().split()
    assert [names.count(path.stem) for path in sorted(rooms.glob("*.npy"))] == [9, 9, 9, 3]
    with h5py.File(directory / "ply_data_all_0.h5") as file:
        assert (file["data"].shape, file["data"].dtype) == ((30, 4096, 12), np.float32)
        assert (file["label"].shape, file["label"].dtype) == ((30, 4096), np.uint8)


def test_normals_and_labels_match_source_points(tmp_path):
    table = make_banded_room()
    generate_blocks(save_rooms(tmp_path / "rooms", room=table), tmp_path / "out", SMALL_CONFIG)
    features, labels = read_all_blocks(tmp_path / "out")
    positions = features[..., 6:9].reshape(-1, 1, 3) * table[:, :3].max(axis=0)
    point_indices = np.linalg.norm(positions - table[:, :3], axis=2).argmin(axis=1)
    assert np.array_equal(features[..., 9:].reshape(-1, 3), estimate_normals(table[:, :3])[point_indices])
    assert np.array_equal(labels.ravel(), table[point_indices, 6])


def test_output_depends_on_seed_but_not_worker_count(rooms, tmp_path):
    for name, seed, workers in (("a", 0, 1), ("b", 0, 3), ("c", 1, 3)):
        generate_blocks(
            rooms, tmp_path / name / "out", dataclasses.replace(SMALL_CONFIG, seed=seed), WorkerPool(workers)
        )
    assert read_directory_contents(tmp_path / "a") == read_directory_contents(tmp_path / "b")
    assert not np.array_equal(read_all_blocks(tmp_path / "a")[0], read_all_blocks(tmp_path / "c")[0])


def test_pcl_backend_matches_builtin_backend(rooms, tmp_path, pcl_python):
    generate_blocks(rooms, tmp_path / "builtin", SMALL_CONFIG)
    generate_blocks(
        rooms, tmp_path / "pcl", dataclasses.replace(SMALL_CONFIG, normals_backend="pcl"), WorkerPool(2), pcl_python
    )
    builtin_features, pcl_features = read_all_blocks(tmp_path / "builtin")[0], read_all_blocks(tmp_path / "pcl")[0]
    assert np.array_equal(builtin_features[..., :9], pcl_features[..., :9])
    assert np.mean((builtin_features[..., 9:] * pcl_features[..., 9:]).sum(axis=2) > np.cos(np.radians(1))) > 0.98


def test_sparse_narrow_and_flat_rooms_yield_finite_blocks(tmp_path, caplog):
    rooms = save_rooms(
        tmp_path / "rooms",
        sparse=make_banded_room(150, (1, 1, 3)),
        tiny=make_banded_room(99, (1, 1, 3)),
        narrow=make_banded_room(500, (0.4, 1, 3)),
        flat=make_banded_room(500, (1, 1, 0)),
    )
    generate_blocks(rooms, tmp_path / "out", BlockConfig())
    assert BlockStore(tmp_path / "out").rooms == ["flat", "narrow", "sparse"]
    assert np.isfinite(read_all_blocks(tmp_path / "out")[0]).all()
    assert "tiny.npy: gave no block, because it has 99 points" in caplog.text


def test_suggested_block_size_yields_blocks(tmp_path):
    rooms = save_rooms(tmp_path / "rooms", field=make_banded_room(500, (20, 20, 1)))
    with pytest.raises(InputError, match="--block_size") as error:
        generate_blocks(rooms, tmp_path / "out", SMALL_CONFIG)
    size = float(re.search(r"--block_size=(\S+)", str(error.value))[1])
    assert generate_blocks(rooms, tmp_path / "out", BlockConfig(size, size / 2, 128)) > 0


@pytest.mark.parametrize("table", [np.zeros((5, 6)), np.array([{}], object)], ids=["six columns", "pickle"])
def test_invalid_room_file_is_rejected(command, tmp_path, table):
    save_rooms(tmp_path, invalid=table)
    assert "invalid.npy" in assert_cli_error(command("data_prep/gen_indoor3d_h5.py", "--data_dir=.", cwd=tmp_path))
