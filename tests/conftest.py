"""Fixtures that tests of several packages use."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from support import ROOT, SHARED, make_airborne_tile, make_banded_room, require_dependency, save_rooms

import pointseg
from pointseg.data_prep.blocks.room_builder import BlockConfig, generate_blocks
from pointseg.models.ops.cache_directory import CACHE_VARIABLE
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.launcher import train
from pointseg.utils.formats.registry import write
from pointseg.utils.geometry.pcl_normals import DEFAULT_PYTHON

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("quick")

# The tests and their subprocesses share a compilation cache, which is not the user's. It is removed at exit.
_cache_directory = tempfile.TemporaryDirectory(prefix="pointseg-cache-")
os.environ.setdefault(CACHE_VARIABLE, _cache_directory.name)
# The tests run a few steps on small inputs, so optimising the machine code would take longer than it saves.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true")


@pytest.fixture(scope="session")
def original():
    """The directory of outputs recorded from the original PointNet code."""
    require_dependency((SHARED / "data" / "original").is_dir(), "needs the original code's outputs in ../shared/data")
    return SHARED / "data" / "original"


@pytest.fixture(scope="session")
def public_files():
    """The directory of other libraries' test files, in every supported format."""
    require_dependency((SHARED / "data" / "formats").is_dir(), "needs the public test files in ../shared/data/formats")
    return SHARED / "data" / "formats"


@pytest.fixture(scope="session")
def real_rooms(original, tmp_path_factory):
    """The 29-room subset, as .npy rooms under train/ and val/."""
    directory = tmp_path_factory.mktemp("s3dis")
    for source in (SHARED / "data" / "s3dis").glob("*/*.npz"):
        (directory / source.parent.name).mkdir(exist_ok=True)
        with np.load(source) as archive:
            table = np.column_stack([archive["millimetres"] / 1000, archive["rgb"], archive["label"]])
        np.save(directory / source.parent.name / source.stem, table)
    return directory


@pytest.fixture(scope="session")
def pcl_python():
    """The path of an interpreter that can import python-pcl."""
    probe = [DEFAULT_PYTHON, "-Ec", "import pcl"]
    is_available = Path(DEFAULT_PYTHON).exists() and subprocess.run(probe).returncode == 0
    require_dependency(is_available, "needs python-pcl (apt-get install python3-pcl)")
    return DEFAULT_PYTHON


@pytest.fixture(scope="session")
def command():
    """A function that runs a script of the repository in a subprocess and returns the `CompletedProcess`."""

    def run_script(script, *arguments, cwd=None):
        command_line = [sys.executable, ROOT / script, *map(str, arguments)]
        return subprocess.run(command_line, capture_output=True, text=True, cwd=cwd)

    return run_script


@pytest.fixture(scope="session")
def rooms(tmp_path_factory):
    """A directory of four generated .npy rooms, two of them in Area 6."""
    return save_rooms(
        tmp_path_factory.mktemp("rooms"),
        Area_1_office_1=make_banded_room(seed=1),
        Area_10_office_1=make_banded_room(seed=2),
        Area_6_office_1=make_banded_room(seed=3),
        Area_6_office_2=make_banded_room(900, (1.0, 2.0, 3.0), seed=4),
    )


@pytest.fixture(scope="session")
def blocks(rooms, tmp_path_factory):
    """An HDF5 directory of 128-point blocks: eight for training, and six from Area 6."""
    directory = tmp_path_factory.mktemp("blocks")
    generate_blocks(rooms, directory, BlockConfig(stride=1.0, num_point=128))
    return directory


@pytest.fixture(scope="session")
def trained(blocks, tmp_path_factory):
    """The log directory of a PPCAN after 50 steps."""
    directory = tmp_path_factory.mktemp("log")
    config = TrainingConfig("ppcan", batch_size=4, precision="float32")
    train(blocks, directory, 6, config, StoppingCriteria(25), gpu=-1)
    return directory


@pytest.fixture(scope="session")
def tiles(tmp_path_factory):
    """A directory that contains one generated airborne tile."""
    directory = tmp_path_factory.mktemp("tiles")
    write(directory / "town.laz", make_airborne_tile())
    return directory


@pytest.fixture(scope="session")
def airborne_log_dir(tiles, tmp_path_factory):
    """The log directory of a PointNet trained on `tiles`."""
    directory = tmp_path_factory.mktemp("aerial")
    config = TrainingConfig(num_point=256, batch_size=4, precision="float32")
    train(tiles, directory, None, config, StoppingCriteria(4), gpu=-1)
    return directory


@pytest.fixture(scope="module")
def segmenter(trained):
    return pointseg.load(trained)
