"""Recognising the output directory of `evaluate`, so that its files are never read as inputs."""

from pathlib import Path

EVALUATION_LOG = "log_evaluate.txt"


def is_in_dump_directory(path: Path) -> bool:
    """Returns whether `path` is beside an evaluation log, and so is neither an input cloud nor ground truth."""
    return (path.parent / EVALUATION_LOG).exists()
