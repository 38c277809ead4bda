"""Settings for a command that owns its process. A library call must not apply them to its caller's process."""

import ctypes
import importlib
import platform
import sys

# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MAX_RETAINED_BYTES = 512 * 2**20


def retain_freed_memory() -> None:
    """Makes glibc reuse freed arrays, in one arena. By default each new array costs a page fault for every page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_RETAINED_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)


def import_without(module_name: str, *optional_module_names: str) -> None:
    """Imports `module_name` as if its `optional_module_names` were not installed. Later imports still find them."""
    hidden_names = [name for name in optional_module_names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden_names))  # type: ignore[arg-type]
    try:
        importlib.import_module(module_name)
    finally:
        for name in hidden_names:
            del sys.modules[name]
