import tracemalloc

import h5py
import numpy as np
import pytest

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.training.data.block_loader import BlockLoader

BLOCKS_PER_FILE = 960


def measure_epoch_peak_bytes(directory, file_count, chunk_shape):
    """Also asserts that the epoch is a permutation of the blocks, whose features are their indices."""
    directory.mkdir()
    for file_index in range(file_count):
        path = directory / f"ply_data_all_{file_index}.h5"
        with h5py.File(path, "w") as file:
            indices = np.arange(BLOCKS_PER_FILE, dtype=np.float32) + file_index * BLOCKS_PER_FILE
            file.create_dataset("data", data=np.tile(indices[:, None, None], (1, 32, 9)), chunks=chunk_shape)
            file["label"] = np.zeros((BLOCKS_PER_FILE, 32), np.uint8)
        path.chmod(0o444)
    block_count = file_count * BLOCKS_PER_FILE
    (directory / "room_filelist.txt").write_text("room\n" * block_count)
    loader = BlockLoader(BlockStore(directory), np.arange(block_count), 96, 32, 9)
    tracemalloc.start()
    order = np.concatenate([features[:, 0, 0].copy() for features, _ in loader.iterate_shuffled(seed=0, epoch=0)])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sorted(order) == list(range(block_count)) != list(order)
    return peak_bytes


@pytest.mark.parametrize("chunk_shape", [(1, 32, 9), (63, 8, 1)], ids=["pointseg", "original"])
def test_epoch_streams_each_block_once_in_bounded_memory(tmp_path, chunk_shape):
    small_peak = measure_epoch_peak_bytes(tmp_path / "small", 3, chunk_shape)
    large_peak = measure_epoch_peak_bytes(tmp_path / "large", 9, chunk_shape)
    added_bytes = 6 * BLOCKS_PER_FILE * 32 * 9 * 4
    assert large_peak - small_peak < added_bytes / 4


def test_batches_do_not_depend_on_thread_count(blocks, monkeypatch):
    def add_noise(features, labels, generator):
        features += generator.random()

    loader = BlockLoader(BlockStore(blocks), np.arange(14), 2, 128, 9, add_noise)
    epochs = []
    for cpu_count in (1, 16):
        monkeypatch.setattr("pointseg.training.data.loader.get_cpu_count", lambda count=cpu_count: count)
        epochs.append(np.stack([features for features, _ in loader.iterate_shuffled(seed=0, epoch=1)]))
    assert np.array_equal(*epochs)
