"""`pointseg predict` on files and directories: outputs, reruns and concurrent runs."""

import json
import os
import re
import zlib

import numpy as np
import pytest
from support import make_airborne_tile, make_banded_room, read_directory_contents

import pointseg
from pointseg import Cloud, InputError, read, write
from pointseg.inference.segmenter import Segmenter

ROOM = make_banded_room()
CLOUD = Cloud(ROOM[:, :3].round(3), ROOM[:, 3:6])
SUFFIXES = [".laz", ".ply", ".pcd", ".csv", ".npy"]


@pytest.fixture
def predict(segmenter, tmp_path, monkeypatch):
    """Runs `label_files` on paths relative to `tmp_path`, which becomes the working directory."""
    monkeypatch.chdir(tmp_path)

    def run_predictor(input_name, output_name, **options):
        pointseg.label_files(segmenter, tmp_path / input_name, tmp_path / output_name, **options)

    return run_predictor


def list_files(directory):
    return set(map(str, read_directory_contents(directory)))


def test_directory_continues_after_invalid_file(predict, segmenter, tmp_path, capsys):
    names = ["a.LAZ", "nested/b.ply", "c.pcd", "my scan.csv"]
    for name in names:
        write(f"in/{name}", CLOUD)
    (tmp_path / "in" / "bad.las").write_bytes(b"LASF")
    (tmp_path / "in" / "README.txt").write_text("Scans of room 2.")
    inputs = read_directory_contents(tmp_path / "in")
    with pytest.raises(InputError, match="1 of 5 files"):
        predict("in", "out", report=True)
    (error_line,) = capsys.readouterr().err.splitlines()
    assert error_line.startswith(f"error: {tmp_path}/in/bad.las: ")
    assert list_files(tmp_path / "out") == {*names, "report.html"}
    assert read_directory_contents(tmp_path / "in") == inputs
    expected_labels = segmenter.predict(CLOUD).labels
    for name in names:
        assert np.array_equal(read(f"out/{name}").labels(), expected_labels)


@pytest.mark.parametrize("point_count", [0, 1, 2])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_tiny_cloud_keeps_point_count(predict, point_count, suffix):
    write(f"in{suffix}", Cloud(CLOUD.xyz[:point_count]))
    predict(f"in{suffix}", f"out{suffix}")
    assert len(read(f"out{suffix}")) == point_count


def test_input_is_never_overwritten(predict, tmp_path):
    write("scan.ply", CLOUD)
    (tmp_path / "link.ply").symlink_to("scan.ply")
    for output_name in ("scan.ply", "link.ply", "."):
        with pytest.raises(InputError, match="is an input"):
            predict("scan.ply", output_name, overwrite=True)


def test_existing_output_requires_overwrite(predict, tmp_path):
    write("scan.ply", CLOUD)
    predict(".", "labelled")
    expected = read_directory_contents(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        predict("scan.ply", "labelled/scan.ply")
    predict(".", "labelled", overwrite=True)
    assert read_directory_contents(tmp_path) == expected


def test_earlier_outputs_are_not_inputs(predict, tmp_path, caplog):
    write("in/a.ply", CLOUD)
    for output_name in ("in/first", "in/second", "third"):
        predict("in", output_name)
        assert list_files(tmp_path / output_name) == {"a.ply"}
    assert "skipped 2 files" in caplog.text
    predict("in/first", "explicit")
    assert list_files(tmp_path / "explicit") == {"a.ply"}


def test_command_imports_no_unused_library(command, tmp_path, monkeypatch):
    write(tmp_path / "in.laz", make_airborne_tile())
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    flags = "--model_path=aerial", "--input=in.laz", "--output=out.laz", "--preserve_classes=2,6", "--votes=1"
    process = command("predict.py", *flags, "--units=m", "--noconfidence", "--height_above_ground", cwd=tmp_path)
    assert "kept their class" in process.stdout, process.stderr[-500:]
    assert list(read(tmp_path / "out.laz").metadata.extra_dimensions) == ["HeightAboveGround"]
    packages = set(re.findall(r"\| +(\w+)\.", process.stderr))
    assert "numba" in packages
    assert not packages & {"matplotlib", "plotly", "pyarrow", "requests", "tensorflow"}
    assert "scipy._lib" not in process.stderr


def test_single_file_output_is_not_an_input(predict, tmp_path):
    write("in/a.ply", CLOUD)
    predict("in/a.ply", "in/a_labelled.ply")
    predict("in", "out")
    assert list_files(tmp_path / "out") == {"a.ply"}


@pytest.mark.parametrize(
    "options", [{"confidence": False}, {"buffer": 3}, {"preserve_classes": ()}, {"output_classes": [1]}], ids=str
)
def test_marker_covers_options(predict, options, capsys):
    write("in/a.ply", CLOUD)
    predict("in", "out", **options)
    predict("in", "out", **options)
    assert "done already" in capsys.readouterr().out
    assert ("confidence" in read("out/a.ply").roles) == options.get("confidence", True)
    with pytest.raises(InputError, match="1 of 1"):
        predict("in", "out")


def test_marker_of_version_0_1_is_valid(predict, trained, tmp_path, capsys):
    write("in/a.ply", CLOUD)
    write("out/a.ply", Cloud(CLOUD.xyz[:1]))
    status, checksum = (tmp_path / "in/a.ply").stat(), zlib.crc32((trained / "model.keras").read_bytes())
    fingerprint = (
        f"(\"({checksum}, 'auto', 128, None)\", "
        "Reading(units=None, up_axis=None, columns=(), label_field=None, truth_dir=None), "
        f"{status.st_size}, {status.st_mtime_ns})"
    )
    (tmp_path / "out/.a.ply.receipt").write_text(json.dumps({"recipe": fingerprint, "view": None}))
    predict("in", "out")
    assert "done already" in capsys.readouterr().out


def test_output_of_other_model_or_input_is_not_reused(predict, trained, tmp_path, capsys):
    write("in/a.laz", CLOUD)
    predict("in", "out")
    with pytest.raises(InputError, match="1 of 1"):
        pointseg.label_files(Segmenter(trained, num_point=64), tmp_path / "in", tmp_path / "out")
    write("in/a.laz", Cloud(CLOUD.xyz), overwrite=True)
    with pytest.raises(InputError, match="1 of 1"):
        predict("in", "out")
    assert capsys.readouterr().err.count("--overwrite") == 2


@pytest.mark.parametrize("name", ["a.laz", "a.ply"])
def test_rerun_redoes_empty_output_and_keeps_modified_output(predict, tmp_path, name, capsys):
    write(f"in/{name}", CLOUD)
    predict("in", "out")
    output_path = tmp_path / "out" / name
    expected = output_path.read_bytes()
    output_path.write_bytes(b"")
    predict("in", "out")
    assert output_path.read_bytes() == expected

    output_path.write_bytes(expected[: len(expected) // 2])
    with pytest.raises(InputError, match="1 of 1"):
        predict("in", "out")
    assert "delete this output" in capsys.readouterr().err

    write(output_path, Cloud(CLOUD.xyz[:9]), np.ones(9), overwrite=True)
    corrected = output_path.read_bytes()
    predict("in", "out", report=True)
    assert output_path.read_bytes() == corrected


@pytest.mark.parametrize("first_input", ["in", "in/a.ply"])
@pytest.mark.parametrize("second_input", ["in", "in/a.ply"])
def test_concurrent_run_is_refused_and_deletes_nothing(predict, tmp_path, monkeypatch, first_input, second_input):
    write("in/a.ply", CLOUD)

    def write_during_second_run(*arguments, **options):
        partial_path = tmp_path / "out" / ".partial-1-a.ply"
        partial_path.touch()
        entries = set((tmp_path / "out").iterdir())
        with pytest.raises(InputError, match=r"another run is writing|1 of 1 files"):
            predict(second_input, "out")
        assert set((tmp_path / "out").iterdir()) == entries
        write(*arguments, **options)

    monkeypatch.setattr("pointseg.inference.files.labeler.write", write_during_second_run)
    predict(first_input, "out")
    assert len(read("out/a.ply")) == len(CLOUD)


@pytest.mark.parametrize("stem", [os.fsdecode(b"caf\xe9"), "é" * 118, "x" * 250], ids=["latin-1", "240", "254"])
def test_unusual_file_names_are_labelled(predict, tmp_path, stem, capfd):
    names = {stem + suffix for suffix in SUFFIXES}
    for name in names:
        write(f"in/{name}", CLOUD)
    predict("in", "out", report=True)
    predict("in", "out")
    assert capfd.readouterr().out.count("done already") == len(names)
    assert list_files(tmp_path / "out") == {*names, "report.html"}
    assert "</html>" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
