"""Prediction dumps in the original PointNet's format: `<room>_pred.txt`, `<room>_gt.txt` and their `.obj` versions."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.text.writer import write_table
from pointseg.utils.system.files import translate_read_errors

PREDICTION_SUFFIX = "_pred.txt"
GROUND_TRUTH_SUFFIX = "_gt.txt"


@dataclasses.dataclass(frozen=True)
class PredictionDump:
    """The predictions and the ground truth of one room.

    Attributes:
        room: The prefix of the dump's file names.
        xyz: (N, 3) coordinates.
        rgb: (N, 3) colours in [0, 255].
        confidence: (N,) probability of the predicted class.
        predicted: (N,) predicted class codes.
        truth: (N,) ground-truth class codes.
    """

    room: str
    xyz: Array
    rgb: Array
    confidence: Array
    predicted: Array
    truth: Array

    def save(self, directory: Path) -> Path:
        """Writes both text files into `directory` and returns the path of `<room>_pred.txt`."""
        path = directory / f"{self.room}{PREDICTION_SUFFIX}"
        write_table(directory / f"{self.room}{GROUND_TRUTH_SUFFIX}", [self.truth])
        write_table(path, [*self.xyz.T, *self.rgb.T.round().astype(int), self.confidence, self.predicted])
        return path

    def save_obj(self, directory: Path, predicted_colors: Array, true_colors: Array) -> None:
        """Writes both `.obj` files with (N, 3) vertex colours, omitting points with non-finite coordinates."""
        finite_mask = np.isfinite(self.xyz).all(axis=1)
        for suffix, colors in (("pred", predicted_colors), ("gt", true_colors)):
            columns = [np.full(finite_mask.sum(), b"v"), *self.xyz[finite_mask].T, *colors[finite_mask].T]
            write_table(directory / f"{self.room}_{suffix}.obj", columns)

    @classmethod
    def load(cls, path: Path) -> PredictionDump:
        """Reads the `<room>_pred.txt` at `path` and the `<room>_gt.txt` beside it."""
        room = path.name.removesuffix(PREDICTION_SUFFIX)
        ground_truth_path = path.with_name(f"{room}{GROUND_TRUTH_SUFFIX}")
        table = _read_table(path, column_count=8)
        ground_truth = _read_table(ground_truth_path, column_count=1)[:, 0]
        if len(table) != len(ground_truth):
            raise InputError(f"{path}: has {len(table)} points, but {ground_truth_path.name} has {len(ground_truth)}")
        return cls(room, table[:, :3], table[:, 3:6], table[:, 6], table[:, 7].astype(int), ground_truth.astype(int))


def _read_table(path: Path, column_count: int) -> Array:
    # NumPy warns about an empty file, which is the valid dump of a room without points.
    with translate_read_errors(path, "dump"), warnings.catch_warnings(action="ignore"):
        table = np.loadtxt(path, ndmin=2)
    if len(table) and table.shape[1] != column_count:
        raise InputError(f"{path}: has {table.shape[1]} columns; expected {column_count}")
    return table.reshape(-1, column_count)
