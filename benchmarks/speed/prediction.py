"""Times `predict` with the `aerial` preset, LAZ to LAZ, beside boosted trees."""

import itertools
import statistics
import tempfile
from pathlib import Path

import laspy
import numpy as np
from absl import flags

from benchmarks.speed.measurement import measure_pointseg, print_table_header, print_table_row, run_peer
from pointseg.utils import cli
from pointseg.utils.errors import InputError

TILES_PER_COLUMN = 4


def define_flags() -> None:
    flags.DEFINE_string("tiles_dir", None, "Labelled LAZ tiles of one survey, in one point format.", required=True)
    flags.DEFINE_list("points", ["100000", "1000000", "10000000"], "The point count of each timed file.")


def find_tiles(tiles_dir: Path) -> list[Path]:
    """Returns the sorted absolute paths of the LAZ files under `tiles_dir`."""
    tile_paths = sorted(tiles_dir.absolute().rglob("*.laz"))
    if not tile_paths:
        raise InputError(f"{tiles_dir}: contains no .laz file")
    return tile_paths


def write_mosaic(tile_paths: list[Path], point_count: int, output_path: Path) -> None:
    """Repeats the tiles on a grid until `output_path` has `point_count` points. The last tile is cropped along x."""
    header = laspy.read(tile_paths[0]).header
    cell_size = round((header.x_max - header.x_min) / header.x_scale)  # In the file's integer coordinates.
    remaining_count = point_count
    with laspy.open(output_path, "w", header=header) as writer:
        for index, tile in enumerate(map(laspy.read, itertools.cycle(tile_paths))):
            tile.change_scaling(header.scales, header.offsets)
            for axis, cell_index in zip("XY", divmod(index, TILES_PER_COLUMN), strict=True):
                tile[axis] += cell_index * cell_size - tile[axis].min()
            writer.write_points(tile.points[np.sort(np.argsort(tile.X)[:remaining_count])])
            remaining_count -= len(tile)
            if remaining_count <= 0:
                return


def measure_prediction(work_dir: Path, model_path: str, input_path: Path, run_count: int) -> tuple[float, float]:
    """Labels `input_path` into `work_dir`/`model_path`.laz; returns the median seconds and the last run's peak GB."""
    predict_flags = [f"--model_path={model_path}", f"--input={input_path}", f"--output={model_path}.laz", "--overwrite"]
    measurements = [measure_pointseg(work_dir, "predict", *predict_flags) for _ in range(run_count)]
    return statistics.median(measurement.seconds for measurement in measurements), measurements[-1].peak_gigabytes


def main() -> None:
    tile_paths = find_tiles(Path(flags.FLAGS.tiles_dir))
    training_tile = tile_paths[-2:][0]  # The second to last, or the only one.
    print_table_header("Points", "Time", "Peak memory", "Points per second", "Boosted trees", "Speed-up")
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_dir = Path(temporary_directory)
        mosaic_path = work_dir / "mosaic.laz"
        for point_count in map(int, flags.FLAGS.points):
            write_mosaic(tile_paths, point_count, mosaic_path)
            seconds, peak_gigabytes = measure_prediction(work_dir, "aerial", mosaic_path, run_count=3)
            rate = point_count / seconds
            peer_rate = run_peer("boosted_trees.py", "--train", training_tile, "--test", mosaic_path)[
                "points_per_second"
            ]
            print_table_row(
                f"{point_count:,}",
                f"{seconds:.1f} s",
                f"{peak_gigabytes:.1f} GB",
                f"{rate:,.0f}",
                f"{peer_rate:,}",
                f"{rate / peer_rate:.1f}x",
            )


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
