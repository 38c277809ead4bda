"""The built wheel: its contents, and the demo after installing it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from support import ROOT, require_dependency

from pointseg.utils.reporting.results import EvaluationResult

SUBPACKAGES = ("evaluation", "training", "inference", "products", "models", "data_prep", "utils")


def run_process(*command_line, cwd):
    """Runs `command_line` without PYTHONPATH, asserts that it succeeds and returns its standard output."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command_line, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def tracked_files():
    require_dependency((ROOT / ".git").exists(), "needs a git clone")
    return [name for name in run_process("git", "ls-files", cwd=ROOT).splitlines() if not name.startswith(".")]


@pytest.fixture(scope="module")
def wheel(tracked_files, tmp_path_factory):
    """The path of a wheel built from the sdist, so that a file missing from either fails the tests."""
    source = tmp_path_factory.mktemp("source")
    for name in tracked_files:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    (source / "my_script.py").touch()
    run_process(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def test_wheel_contains_only_package_files(wheel, tracked_files):
    with zipfile.ZipFile(wheel) as archive:
        archived_files = {name for name in archive.namelist() if ".dist-info/" not in name}
    scripts = {name for name in tracked_files if "/" not in name and name.endswith((".py", ".typed"))} - {"setup.py"}
    assert archived_files == {
        f"pointseg/{name}" for name in tracked_files if name in scripts or name.startswith(SUBPACKAGES)
    }


def test_installed_demo_ignores_same_named_user_modules(wheel, tmp_path):
    venv_dir = tmp_path / "venv"
    venv.create(venv_dir)
    pip = sys.executable, "-m", "pip", "--python", venv_dir / "bin" / "python"
    run_process(*pip, "install", "--no-deps", "--no-index", wheel, cwd=tmp_path)
    # Reuses this environment's libraries but not its editable pointseg: .pth files are not processed recursively.
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv_dir}))
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    for name in (*SUBPACKAGES, "train"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")

    output = run_process(venv_dir / "bin" / "pointseg", "demo", "--max_minutes=0.05", cwd=tmp_path)
    assert list(venv_dir.rglob("*.nbi")), "no Numba cache in the venv, so the installed package did not run"
    for scene in ("outdoors", "drone", "indoors"):
        assert EvaluationResult.load(tmp_path / "demo_output" / scene / "dump").format_table() in output
    result = EvaluationResult.load(tmp_path / "demo_output" / "dump")
    assert result.format_table() in output
    assert result.mean("points").all()
    assert not result.models[0]["scored_rooms_seen_in_training"]
    assert (tmp_path / output.split()[-1]).read_bytes().startswith(b"\x89PNG")
