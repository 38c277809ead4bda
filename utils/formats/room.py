"""The room files of the original code: an (N, 7) NumPy array of x y z in metres, r g b in 0-255, and a label."""

from pathlib import Path

import numpy as np

from pointseg.utils.cloud import UNLABELLED, Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import open_atomic_path, translate_read_errors


def open_room_table(path: Path) -> Array:
    """Returns the (N, 7) table, memory-mapped so that a header with an excessive shape fails without allocating."""
    with translate_read_errors(path, ".npy file", OverflowError):
        table: Array = np.lib.format.open_memmap(path, mode="r")
    if table.ndim != 2 or table.shape[1] != 7 or table.dtype.kind not in "fiu":
        raise InputError(f"{path}: expected N x 7 numbers (x y z r g b label), found {table.dtype} {table.shape}")
    return np.asarray(table)


def read_room(path: Path) -> Cloud:
    """Reads a room file. Colours in 0-1 are scaled to 0-255, and a NaN label becomes UNLABELLED."""
    table = open_room_table(path)
    rgb = table[:, 3:6].astype(np.float32)
    rgb[np.isnan(rgb)] = 0
    if rgb.min(initial=0) < 0 or rgb.max(initial=0) > 255:
        raise InputError(f"{path}: columns 4-6 must be colours in 0-255, but span {rgb.min():g} to {rgb.max():g}")
    if 0 < rgb.max(initial=0) <= 1:
        rgb *= 255
    labels = np.nan_to_num(table[:, 6], nan=UNLABELLED)
    is_invalid = (labels != np.rint(labels)) | (np.abs(labels) >= 2**31)
    if is_invalid.any():
        raise InputError(f"{path}: column 7 must hold 32-bit integer labels; received {labels[is_invalid][0]:g}")
    return Cloud(np.array(table[:, :3], np.float64, order="C"), rgb, labels.astype(np.int32))


def write_room(path: Path, table: Array) -> None:
    """Writes the (N, 7) `table` atomically."""
    with open_atomic_path(path) as partial_path:
        np.save(partial_path, table)
