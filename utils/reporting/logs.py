"""Writes and parses log files in the original PointNet's format."""

import argparse
import dataclasses
import re
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pointseg.utils.system.files import translate_read_errors

TRAINING_LOG = "log_train.txt"


@dataclasses.dataclass(frozen=True)
class LogWriter:
    """Appends lines to the file at `path` and prints them above the progress bar."""

    path: Path

    def __call__(self, *lines: str) -> None:
        text = "\n".join(lines)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text + "\n")
        tqdm.write(text)

    def log_flags(self, values: dict[str, Any]) -> None:
        """Logs the flag `values` as an `argparse.Namespace`, which is the first line of the original's logs."""
        printable = {name: str(value) if isinstance(value, Path) else value for name, value in sorted(values.items())}
        self(repr(argparse.Namespace(**printable)))


def read_training_log(path: Path) -> dict[int, dict[str, float]]:
    """Parses the training log at `path`.

    Returns:
        For each completed epoch, its metrics by their names in the log, such as `eval accuracy`. If an epoch is
        logged more than once because training resumed, the last entry with metrics is used.
    """
    with translate_read_errors(path, "training log"):
        _, *sections = re.split(r"\*\*\*\* EPOCH (\d+) \*\*\*\*", path.read_text(encoding="utf-8"))
    epochs = {}
    for epoch, section in zip(sections[::2], sections[1::2], strict=True):
        if metrics := re.findall(r"^([a-z ]+): (\d+\.\d+|nan)$", section, re.MULTILINE):
            epochs[int(epoch)] = {name: float(value) for name, value in metrics}
    return epochs
