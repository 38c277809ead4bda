"""Times `predict` on up to 100 million points, with the `aerial` preset and with its ONNX export."""

import tempfile
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks.speed.measurement import measure_pointseg, print_table_header, print_table_row
from benchmarks.speed.prediction import find_tiles, measure_prediction, write_mosaic
from pointseg import read
from pointseg.utils import cli

# Model path, point count and run count. Each ONNX case is compared with the output of the case before it.
CASES = (
    ("aerial", 100_000, 3),
    ("aerial.onnx", 100_000, 3),
    ("aerial", 10_000_000, 3),
    ("aerial.onnx", 10_000_000, 1),
    ("aerial", 100_000_000, 1),
)


def define_flags() -> None:
    flags.DEFINE_string("tiles_dir", None, "LAZ tiles of one survey, in one point format.", required=True)


def main() -> None:
    tile_paths = find_tiles(Path(flags.FLAGS.tiles_dir))
    print_table_header("Points", "Model", "Time", "Peak memory", "Label agreement with `aerial`")
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_dir = Path(temporary_directory)
        measure_pointseg(work_dir, "export", "--model_path=aerial", "--output=aerial.onnx")
        for model_path, point_count, run_count in CASES:
            mosaic_path = work_dir / f"{point_count}.laz"
            if not mosaic_path.exists():
                write_mosaic(tile_paths, point_count, mosaic_path)
            seconds, peak_gigabytes = measure_prediction(work_dir, model_path, mosaic_path, run_count)
            agreement = ""
            if model_path != "aerial":
                labels, reference_labels = (read(work_dir / f"{name}.laz").labels() for name in (model_path, "aerial"))
                agreement = f"{np.mean(labels == reference_labels):.3%}"
            print_table_row(
                f"{point_count:,}", f"`{model_path}`", f"{seconds:.1f} s", f"{peak_gigabytes:.1f} GB", agreement
            )


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
