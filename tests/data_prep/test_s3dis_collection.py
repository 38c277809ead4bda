"""Collecting raw S3DIS into room files."""

import re

import numpy as np
import pytest
from support import assert_cli_error, read_directory_contents

from pointseg.data_prep.datasets.discovery import find_rooms_in_directory
from pointseg.data_prep.datasets.s3dis_collection import _compute_fingerprint, collect_rooms
from pointseg.data_prep.synthetic.indoor import write_synthetic_room
from pointseg.utils.errors import InputError
from pointseg.utils.system.workers import WorkerPool


def write_annotations(root, room="office_1", **objects):
    directory = root / "raw" / "Area_1" / room / "Annotations"
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in objects.items():
        (directory / f"{name}.txt").write_bytes(text)
    return directory


def collect_first_room(root):
    return np.load(collect_rooms(root / "raw", root / "rooms")[0]).tolist()


def test_unrelated_files_are_ignored_and_unknown_classes_are_clutter(tmp_path, caplog):
    directory = write_annotations(
        tmp_path, wall_1=b"1 2 3 106.000000 5 6\n", stairs_1=b"2 4 6 7 8 9\n3 2 3 0 0 0\n", door_1=b""
    )
    for unrelated_path in (
        directory / ".DS_Store",
        directory / "._wall_1.txt",
        directory.parents[1] / "Area_1_alignmentAngle.txt",
    ):
        unrelated_path.write_bytes(b"\x00\x05\x16")
    assert collect_first_room(tmp_path) == [[1, 2, 3, 7, 8, 9, 12], [2, 0, 0, 0, 0, 0, 12], [0, 0, 0, 106, 5, 6, 2]]
    assert caplog.messages == [f"{directory / 'door_1.txt'}: the file has no points"]


def test_known_control_bytes_are_repaired(tmp_path, caplog):
    text = b"0 0 0 1 2 3\n1 1 1 185\x00187 182\n2 2 2 103.0\x100000 5 6\n"
    directory = write_annotations(tmp_path, ceiling_1=text)
    assert [row[3:6] for row in collect_first_room(tmp_path)] == [[1, 2, 3], [185, 187, 182], [103, 5, 6]]
    assert re.findall(r"ceiling_1.txt, line (\d+)", caplog.text) == ["2", "3"]
    assert (directory / "ceiling_1.txt").read_bytes() == text


@pytest.mark.parametrize("line", [b"1 1 1 18\xff 0 0", b"1 1 1 0 0", b"1 nan 1 0 0 0", b"1 1 1 0 300 0"])
def test_other_damage_is_reported_by_line(tmp_path, line):
    write_annotations(tmp_path, wall_1=b"0 0 0 1 2 3\n" + line)
    with pytest.raises(InputError, match=r"wall_1\.txt, line 2"):
        collect_first_room(tmp_path)


def test_room_without_annotations_is_logged(tmp_path, caplog):
    (write_annotations(tmp_path, wall_1=b"0 0 0 1 2 3").parents[1] / "office_2").mkdir()
    collect_first_room(tmp_path)
    assert "office_2: skipped" in caplog.text


def test_missing_root_is_refused(command, tmp_path):
    result = command("data_prep/collect_indoor3d_data.py", "--data_dir=nowhere", cwd=tmp_path)
    assert "nowhere" in assert_cli_error(result)
    assert not list(tmp_path.iterdir())


def test_rerun_finishes_interrupted_collection(tmp_path):
    write_annotations(tmp_path, wall_1=b"0 0 0 1 2 3")
    write_annotations(tmp_path, "office_2", wall_1=b"0 0 0")
    with pytest.raises(InputError):
        collect_first_room(tmp_path)
    with pytest.raises(InputError, match="did not finish"):
        find_rooms_in_directory(tmp_path / "rooms")
    first_inode = (tmp_path / "rooms" / "Area_1_office_1.npy").stat().st_ino
    write_annotations(tmp_path, "office_2", wall_1=b"0 0 0 4 5 6")
    collect_first_room(tmp_path)
    rooms = find_rooms_in_directory(tmp_path / "rooms")
    assert list(rooms) == ["Area_1_office_1", "Area_1_office_2"]
    assert rooms["Area_1_office_1"].stat().st_ino == first_inode


def test_output_is_independent_of_worker_count(tmp_path):
    for area in (1, 2, 3):
        write_synthetic_room(tmp_path / "raw", area, "office_1", rays=20_000)
    rooms = collect_rooms(tmp_path / "raw", tmp_path / "one", WorkerPool(1))
    collect_rooms(tmp_path / "raw", tmp_path / "three", WorkerPool(3, use_processes=True))
    assert read_directory_contents(tmp_path / "one") == read_directory_contents(tmp_path / "three")
    assert [set(np.load(room)[:, 6]) for room in rooms] == [set(range(13))] * 3


def test_fingerprint_matches_released_syntax(tmp_path):
    paths = sorted(write_annotations(tmp_path, "o'ffice", wall_1=b"0", door_1=b"12").iterdir())
    assert _compute_fingerprint(paths) == repr([(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths])
