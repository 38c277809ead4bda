"""Estimates normals with python-pcl. It cannot be loaded beside NumPy 2, so it runs under its own interpreter."""

import subprocess
from pathlib import Path

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.geometry.normals import orient_normals

DEFAULT_PYTHON = "/usr/bin/python3"
_WORKER_SCRIPT = Path(__file__).with_name("pcl_worker.py")


def estimate_normals_with_pcl(xyz: Array, k: int, python: str = DEFAULT_PYTHON) -> Array:
    """Has the parameters and result of `estimate_normals`, but runs python-pcl under the interpreter `python`."""
    if len(xyz) < 3:
        return orient_normals(np.zeros((len(xyz), 3), np.float32))
    # -E hides this environment's PYTHONPATH, and therefore its NumPy, from the other interpreter.
    command = [python, "-E", str(_WORKER_SCRIPT), str(k)]
    process = subprocess.run(command, input=xyz.astype(np.float32).tobytes(), capture_output=True)
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"{python}: python-pcl failed ({cause}); install python3-pcl or set --pcl_python")
    normals = np.frombuffer(process.stdout, np.float32).reshape(-1, 3)
    return orient_normals(np.nan_to_num(normals, posinf=0, neginf=0))
