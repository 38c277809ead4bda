"""Times `predict` with the `aerial` preset beside PDAL's SMRF, LAZ to LAZ, on adjoining tiles and on one file.

Example:
  python -m benchmarks.speed.tiles --tile=auckland/train/motorway_junction.laz --grid=3
"""

import shutil
import statistics
import tempfile
from pathlib import Path

import laspy
import numpy as np
from absl import flags

from benchmarks.speed.measurement import measure_pointseg, print_table_header, print_table_row, run_peer
from pointseg.utils import cli


def define_flags() -> None:
    flags.DEFINE_string("tile", None, "A rectangular LAZ tile in metres, which is repeated on a grid.", required=True)
    flags.DEFINE_integer("grid", 3, "Copies along each side of the grid.", lower_bound=1)
    flags.DEFINE_list("layouts", ["tiles", "merged"], "A file for each copy, one file for all, or both.")
    flags.DEFINE_integer("runs", 3, "Number of timed runs, of which the median is reported.", lower_bound=1)
    flags.DEFINE_string("pdal", "pdal", "The PDAL executable; empty to time pointseg alone.")


def write_grid(tile_path: Path, side: int, output_dir: Path, is_merged: bool) -> int:
    """Writes `side` x `side` adjoining copies of a tile without classes, and returns their point count.

    Every second copy is mirrored, so that the terrain is continuous.
    """
    las = laspy.read(tile_path)
    las.classification = np.zeros(len(las), np.uint8)
    coordinates = [np.array(las[axis]) for axis in "XY"]
    output_dir.mkdir()
    with laspy.open(output_dir / "merged.laz", "w", header=las.header) as merged_writer:
        for cell in np.ndindex(side, side):
            for axis, values, index in zip("XY", coordinates, cell, strict=True):
                las[axis] = (values.max() + values.min() - values if index % 2 else values) + index * (
                    np.ptp(values) + 1
                )
            if is_merged:
                merged_writer.write_points(las.points)
            else:
                las.write(output_dir / f"{cell[0]}_{cell[1]}.laz")
    if not is_merged:
        (output_dir / "merged.laz").unlink()
    return side**2 * len(las)


def compute_directory_size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.glob("*.laz"))


def main() -> None:
    flag_values = flags.FLAGS
    print_table_header("Input", "Points", "pointseg", "Peak memory", "Output size", "SMRF", "Speed-up")
    for layout in flag_values.layouts:
        with tempfile.TemporaryDirectory() as temporary_directory:
            work_dir = Path(temporary_directory)
            input_dir, output_dir, smrf_dir = (work_dir / name for name in ("input", "output", "smrf"))
            point_count = write_grid(Path(flag_values.tile), flag_values.grid, input_dir, layout == "merged")
            measurements, smrf_durations = [], []
            for _ in range(flag_values.runs):
                for directory in (output_dir, smrf_dir):
                    shutil.rmtree(directory, ignore_errors=True)
                predict_flags = "--model_path=aerial", f"--input={input_dir}", f"--output={output_dir}"
                measurements.append(measure_pointseg(work_dir, "predict", *predict_flags))
                if flag_values.pdal:
                    peer_flags = f"--input_dir={input_dir}", f"--output_dir={smrf_dir}", f"--pdal={flag_values.pdal}"
                    smrf_durations.append(run_peer("pdal_ground.py", *peer_flags)["seconds"])
            seconds = statistics.median(measurement.seconds for measurement in measurements)
            smrf_seconds = statistics.median(smrf_durations or [np.nan])
            print_table_row(
                layout,
                f"{point_count:,}",
                f"{seconds:.1f} s",
                f"{max(measurement.peak_gigabytes for measurement in measurements):.1f} GB",
                f"{compute_directory_size(output_dir) / compute_directory_size(input_dir):.2f}x",
                f"{smrf_seconds:.1f} s",
                f"{smrf_seconds / seconds:.2f}x",
            )


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
