"""The command-line behaviour that all verbs share."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT, assert_cli_error, make_airborne_tile

from pointseg import write
from pointseg.__main__ import VERBS
from pointseg.models.presets import PRESETS


def run_pointseg(*arguments, cwd, python_options=(), stdout=subprocess.PIPE):
    command_line = [sys.executable, *python_options, "-m", "pointseg", *arguments]
    return subprocess.run(command_line, stdout=stdout, stderr=subprocess.PIPE, text=True, cwd=cwd)


@pytest.mark.parametrize("verb", VERBS)
def test_help_lists_documented_flags_without_importing_tensorflow(verb, tmp_path):
    process = run_pointseg(verb, "--help", cwd=tmp_path, python_options=["-X", "importtime"])
    assert process.returncode == 0
    assert "tensorflow" not in process.stderr
    assert re.match(rf"(Examples?:\n +|Usage: )pointseg {verb}\b", process.stdout)
    flag_names = re.findall(r"^  --(?:\[no\])?(\w+):", process.stdout, re.MULTILINE)
    manual = (ROOT / "docs" / "reference" / "flags.md").read_text()
    assert flag_names or verb == "presets"
    assert [name for name in flag_names if not re.search(rf"`--(\[no\])?{name}`", manual)] == []


def test_help_starts_with_example_and_groups_flags(tmp_path):
    example, _, *groups = run_pointseg("predict", "--help", cwd=tmp_path).stdout.split("\n\n")
    assert example.startswith("Examples:\n  pointseg predict --model_path=aerial")
    flag_names = {group.partition(":")[0]: re.findall(r"^  --(\S+):", group, re.MULTILINE) for group in groups}
    assert flag_names["Required"] == ["model_path", "input", "output"]
    assert flag_names["Device"] == ["gpu", "precision"]
    assert "[no]overwrite" in flag_names["Options"]


@pytest.mark.parametrize("arguments", [["--help"], ["predict", "--help"]])
def test_help_tolerates_closed_pipe(arguments, tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as pipe:
        process = run_pointseg(*arguments, cwd=tmp_path, stdout=pipe)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize("arguments", [["predict"], ["evaluate", "--dump_dir=d"]])
def test_missing_model_path_error_names_presets(arguments, tmp_path):
    message = assert_cli_error(run_pointseg(*arguments, cwd=tmp_path))
    assert "--model_path is required" in message
    assert all(name in message for name in PRESETS)


def test_latin_1_file_name_is_printed_escaped(tmp_path, monkeypatch):
    name = os.fsdecode(b"caf\xe9.las")
    write(tmp_path / name, make_airborne_tile(2000, 25))
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:strict")  # As in any UTF-8 locale other than C.UTF-8.
    process = run_pointseg("predict", "--model_path=aerial", f"--input={name}", "--output=out", cwd=tmp_path)
    assert (process.returncode, process.stdout) == (0, "out/caf\\udce9.las: 2,000 points\n")
    assert (tmp_path / "out" / name).exists()


def test_unknown_verb_is_refused(tmp_path):
    assert "choose from" in assert_cli_error(run_pointseg("trian", cwd=tmp_path))
