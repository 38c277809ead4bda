"""HDF5 directories, scores and prediction directories of release 0.1.0 are read, and recognised as complete."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import read_directory_contents

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.utils.reporting.results import EvaluationResult

INPUT_MTIME_NS = 1_700_000_000 * 10**9


@pytest.mark.parametrize("name", ["room_blocks", "cloud_blocks"])
def test_hdf5_directory_reads_stored_blocks(name):
    store = BlockStore(Path(name))
    features, labels = store.read(np.arange(len(store)), store.num_point, len(store.channels))
    with h5py.File(f"{name}/ply_data_all_0.h5") as file:
        np.testing.assert_array_equal(features, file["data"])
        np.testing.assert_array_equal(labels, file["label"])


@pytest.mark.parametrize(
    ("name", "script", "flags"),
    [
        ("room_blocks", "gen_indoor3d_h5.py", ["--data_dir=rooms", "--stride=1"]),
        ("cloud_blocks", "gen_aerial_h5.py", ["--data_dir=clouds", "--dataset=us3d", "--block_size=15"]),
    ],
)
def test_hdf5_directory_is_up_to_date(command, tmp_path, name, script, flags):
    output_directory = shutil.copytree(name, tmp_path / name)
    result = command(f"data_prep/{script}", *flags, "--num_point=64", "--workers=1", f"--output_dir={output_directory}")
    assert result.returncode == 0, result.stderr
    assert read_directory_contents(output_directory) == read_directory_contents(Path(name))


def assert_contains_json(actual, expected):
    """Asserts equality, except that objects in `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains_json(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains_json(actual_item, expected_item)
    else:
        assert actual == expected


def test_metrics_round_trip_preserves_values(tmp_path):
    path = tmp_path / "metrics.json"
    EvaluationResult.load(Path("scores")).save(path)
    assert_contains_json(json.loads(path.read_text()), json.loads(Path("scores/metrics.json").read_text()))


def test_prediction_directory_is_reported_as_done(command, tmp_path):
    input_directory = shutil.copytree("scans", tmp_path / "scans")
    output_directory = shutil.copytree("predictions", tmp_path / "predictions")
    for path in input_directory.rglob("*.*"):
        os.utime(path, ns=(INPUT_MTIME_NS, INPUT_MTIME_NS))
    flags = "--model_path=models/leannet.keras", f"--input={input_directory}", f"--output={output_directory}"
    result = command("predict.py", *flags, "--report", "--workers=1")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("done already") == 2
    contents = read_directory_contents(output_directory)
    assert b"tile.laz" in contents.pop(Path("report.html"))
    assert contents == read_directory_contents(Path("predictions"))
