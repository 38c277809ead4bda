"""The user's cache of traced graphs and machine code. Its content is executed, so no other user may write to it."""

import contextlib
import hashlib
import importlib.metadata
import os
import platform
import shutil
import stat
from pathlib import Path

CACHE_VARIABLE = "POINTSEG_CACHE_DIR"
_MAX_CACHE_BYTES = 2**30
_CACHED_FILE_PATTERN = "compiled-*/*.pb"


def get_cache_directory() -> Path | None:
    """Creates and returns the directory for this processor and TensorFlow, or returns None if it is unusable.

    It is below `CACHE_VARIABLE`, of which an empty value disables caching, or else below ~/.cache/pointseg.
    """
    if os.environ.get(CACHE_VARIABLE) == "" or os.name != "posix" or _has_file_size_limit():
        return None
    try:
        default_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pointseg")
        root = Path(os.environ.get(CACHE_VARIABLE, default_root)).absolute()
        directory = root / f"compiled-{hashlib.sha256(_describe_platform().encode()).hexdigest()[:16]}"
        for path in (root, directory):
            path.mkdir(0o700, parents=True, exist_ok=True)
            status = path.stat()
            if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return None
        # TensorFlow treats a failed write to its cache as a failed compilation.
        is_writable = os.access(directory, os.W_OK) and shutil.disk_usage(directory).free > _MAX_CACHE_BYTES
    except OSError, RuntimeError:  # `Path.home` raises the second.
        return None
    return directory if is_writable else None


def remove_oldest_files(directory: Path) -> None:
    """Keeps the newest `_MAX_CACHE_BYTES` of `directory` and of its siblings, which other versions wrote."""
    with contextlib.suppress(FileNotFoundError):  # Another process is removing them too.
        files = [(path.stat(), path) for path in directory.parent.glob(_CACHED_FILE_PATTERN)]
        total_bytes = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total_bytes += status.st_size
            if total_bytes > _MAX_CACHE_BYTES:
                path.unlink()


def _has_file_size_limit() -> bool:
    import resource  # POSIX only.

    return resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY


def _describe_platform() -> str:
    """Includes the instruction sets, since machines with different processors may share a home directory."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    instruction_sets = next((line for line in lines if line.startswith(("flags", "Features"))), platform.node())
    versions = [importlib.metadata.version(name) for name in ("tensorflow", "keras")]
    return repr((platform.machine(), instruction_sets, versions, os.environ.get("XLA_FLAGS")))
