"""Reading HDF5 directories."""

import json
import shutil

import numpy as np
import pytest
from block_support import SMALL_CONFIG, read_all_blocks

from pointseg.data_prep.blocks import writer
from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.blocks.room_builder import generate_blocks
from pointseg.utils.errors import InputError


def test_blocks_are_read_across_files(rooms, tmp_path, monkeypatch):
    generate_blocks(rooms, tmp_path / "one", SMALL_CONFIG)
    monkeypatch.setattr(writer, "BLOCKS_PER_FILE", 2)
    generate_blocks(rooms, tmp_path / "many", SMALL_CONFIG)
    (tmp_path / "many" / "all_files.txt").unlink()  # The original's generator writes none.
    assert len(BlockStore(tmp_path / "many").files) == 15
    assert np.array_equal(read_all_blocks(tmp_path / "one")[0], read_all_blocks(tmp_path / "many")[0])


def test_truncated_and_newer_directories_are_rejected(blocks, tmp_path):
    truncated, newer = (shutil.copytree(blocks, tmp_path / name) for name in ("truncated", "newer"))
    (truncated / "ply_data_all_0.h5").write_bytes((blocks / "ply_data_all_0.h5").read_bytes()[:5000])
    (newer / "pointseg.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"ply_data_all_0\.h5: not a readable"):
        BlockStore(truncated)
    with pytest.raises(InputError, match="version 99"):
        BlockStore(newer)
