"""Resumption and protection of HDF5 directories."""

import pytest
from block_support import SMALL_CONFIG, make_grid_room
from support import make_banded_room, read_directory_contents, save_rooms

from pointseg.data_prep.blocks import builder, writer
from pointseg.data_prep.blocks.cloud_builder import write_blocks
from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.blocks.room_builder import BlockConfig, generate_blocks
from pointseg.data_prep.planning.heuristics import InputRequirements
from pointseg.data_prep.planning.plan import CloudOptions, make_plan
from pointseg.utils.errors import InputError
from pointseg.utils.system.workers import WorkerPool


@pytest.fixture
def interrupt_assembly(monkeypatch):
    """Interrupts the next build just before it writes the manifest."""

    def raise_interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(writer, "write_json", raise_interrupt)


def test_interrupted_directory_is_rejected_then_completed(rooms, tmp_path, interrupt_assembly, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        generate_blocks(rooms, tmp_path / "resumed" / "out", SMALL_CONFIG)
    with pytest.raises(InputError, match="did not finish"):
        BlockStore(tmp_path / "resumed" / "out")
    generate_blocks(rooms, tmp_path / "uninterrupted" / "out", SMALL_CONFIG)
    monkeypatch.setattr(builder, "write_part", lambda *_: pytest.fail("an existing part was written again"))
    generate_blocks(rooms, tmp_path / "resumed" / "out", SMALL_CONFIG)
    assert read_directory_contents(tmp_path / "resumed") == read_directory_contents(tmp_path / "uninterrupted")


def test_room_part_name_and_fingerprint_match_release(tmp_path, interrupt_assembly):
    rooms, output = save_rooms(tmp_path / "rooms", grid=make_grid_room()), tmp_path / "out"
    config = BlockConfig(block_size=2.0, stride=2.0, num_point=64, normals_k=None)
    with pytest.raises(KeyboardInterrupt):
        generate_blocks(rooms, output, config)
    (part,) = output.rglob("*.zip")
    assert part.stem == "c0710b36445d2dddc855f0f9230d2aac732bba9908005cd2e7d932f90f9b4aca"
    generate_blocks(rooms, output, config)
    assert BlockStore(output).fingerprint() == "c0766af4"


def test_cloud_part_name_matches_release(tmp_path, interrupt_assembly):
    rooms = save_rooms(tmp_path / "rooms", grid=make_grid_room())
    plan = make_plan(rooms, CloudOptions(block_size=2.0), InputRequirements(), num_point=64)
    with pytest.raises(KeyboardInterrupt):
        write_blocks(plan, tmp_path / "out", None, 0, WorkerPool())
    (part,) = (tmp_path / "out").rglob("*.zip")
    assert part.stem == "ece9c1feb30b544849e9c62fb6520d7eb0efd17ee71fbcc185facdcc7220b4ac"


def test_finished_directory_is_not_modified(rooms, blocks):
    before = read_directory_contents(blocks)
    assert generate_blocks(rooms, blocks, BlockConfig(stride=1.0, num_point=128)) == 14
    with pytest.raises(InputError, match=r"other rooms or settings \(stride\)"):
        generate_blocks(rooms, blocks, SMALL_CONFIG)
    assert read_directory_contents(blocks) == before


def test_finished_directory_of_other_rooms_is_rejected(blocks, tmp_path):
    other_rooms = save_rooms(tmp_path, Area_1_office_1=make_banded_room(seed=9))
    with pytest.raises(InputError, match=r"\(input files\)"):
        generate_blocks(other_rooms, blocks, BlockConfig(stride=1.0, num_point=128))
