import os
import subprocess
import sys

import pytest

KERNEL_SCRIPT = """
from pointseg.utils.system.jit import compile_kernel

@compile_kernel
def add_one(value):
    return value + 1

print(add_one(1), add_one.stats.cache_path)
"""


@pytest.mark.parametrize("is_writable", [True, False])
def test_kernel_is_cached_only_if_cache_directory_is_writable(tmp_path, is_writable):
    (tmp_path / "kernel.py").write_text(KERNEL_SCRIPT)
    cache_path = tmp_path / "__pycache__"
    if not is_writable:
        cache_path.touch()  # Unlike permissions, a file at this path blocks the root user too.
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(cache_path)) | {"NUMBA_CACHE_DIR": ""}
    output = subprocess.check_output([sys.executable, tmp_path / "kernel.py"], env=environment, text=True)
    assert output.split() == ["2", str(cache_path) if is_writable else "None"]
