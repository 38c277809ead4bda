"""Generated inputs and readers for the tests of data preparation."""

import numpy as np
from support import make_airborne_tile

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.blocks.room_builder import BlockConfig

SMALL_CONFIG = BlockConfig(num_point=128)


def read_all_blocks(directory):
    store = BlockStore(directory)
    return store.read(np.arange(len(store)), store.num_point, store.num_channels)


def make_grid_room():
    """Returns an N x 7 room without random values, for tests of stored fingerprints."""
    x, y = np.indices((32, 32)).reshape(2, -1) / 8
    labels = np.arange(1024) % 3
    return np.column_stack([x, y, labels / 2, np.outer(labels, [100, 50, 25]), labels])


def write_us3d_tile(points_path, labels_path, xyz, intensity, return_numbers, labels):
    for path in filter(None, (points_path, labels_path)):
        path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(points_path, np.column_stack([xyz, intensity, return_numbers]), "%.3f,%.3f,%.3f,%d,%d")
    if labels_path:
        np.savetxt(labels_path, labels, "%d")


def write_generated_us3d_tile(points_path, labels_path, seed=0):
    tile = make_airborne_tile(4000, 40, seed)
    labels = np.where(np.arange(4000) % 50, tile.labels, np.tile([0] * 50 + [65] * 50, 40))
    write_us3d_tile(
        points_path, labels_path, tile.xyz, tile.intensity, 1 + (tile.labels == 5) * (np.arange(4000) % 3), labels
    )
