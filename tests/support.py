"""Generated inputs and assertions that tests of several packages use."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from pointseg.utils.cloud import Cloud

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def require_dependency(is_available, reason):
    """Skips the test unless `is_available`. With POINTSEG_REQUIRE_ALL set, as in CI, fails it instead."""
    if not is_available:
        (pytest.fail if os.environ.get("POINTSEG_REQUIRE_ALL") else pytest.skip)(reason)


def assert_cli_error(process):
    """Asserts that `process` exited with status 1 and a single `error:` line, and returns that line."""
    assert process.returncode == 1
    (line,) = process.stderr.strip().splitlines()
    assert line.startswith("error: ")
    return line


def make_banded_room(points=3000, size=(2.0, 2.0, 3.0), seed=0):
    """Returns an (N, 7) table of xyz, rgb and label, whose three classes are height bands with distinct colours."""
    generator = np.random.default_rng(seed)
    unit_xyz = generator.random((points, 3))
    band = (unit_xyz[:, 2] * 3).astype(int)
    rgb = np.clip(60 + 120 * np.eye(3)[band] + generator.normal(0, 25, (points, 3)), 0, 255).round()
    return np.column_stack([(unit_xyz - unit_xyz.min(axis=0)) * size, rgb, band])


def make_airborne_tile(points=12_000, side=60.0, seed=0):
    """Returns a square tile in ASPRS codes: ground (2), with trees (5) or a flat roof (6) in each 10 m cell."""
    generator = np.random.default_rng(seed)
    xy = generator.random((points, 2)) * side
    class_indices = np.where((xy % 10 < 6).all(axis=1), 1 + (xy // 10).sum(axis=1) % 2, 0).astype(int)
    class_heights = [generator.normal(0, 0.05, points), generator.uniform(3, 14, points), np.full(points, 8.0)]
    z = np.choose(class_indices, class_heights)
    intensity = generator.normal(np.choose(class_indices, [900, 300, 1500]), 100).clip(0).astype(np.uint16)
    xyz = np.add(np.column_stack([xy, z]), (400_000, 5_900_000, 50)).round(3)
    return Cloud(xyz, labels=np.array([2, 5, 6])[class_indices], intensity=intensity)


def save_rooms(directory, **tables):
    """Saves each table as `<name>.npy` in `directory`, and returns `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        np.save(directory / name, table)
    return directory


def read_directory_contents(directory):
    """Returns the content of each file under `directory` by relative path, excluding hidden files."""
    return {
        path.relative_to(directory): _read_file_content(path) for path in directory.rglob("[!.]*") if path.is_file()
    }


def _read_file_content(path):
    """Returns the bytes at `path`, or the decompressed datasets of an HDF5 file, since ISA-L is not deterministic."""
    if path.suffix != ".h5":
        return path.read_bytes()
    with h5py.File(path) as file:
        return {name: (table.shape, table[:].tobytes()) for name, table in file.items()}
