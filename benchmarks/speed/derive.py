"""Compares `derive --products=dtm` with PDAL's Delaunay and face raster filters, on the same files and grid.

Both run on copies of the tiles without 1% of their ground points, at which the rasters' errors are then measured.
"""

import json
import statistics
import tempfile
from pathlib import Path

import laspy
import numpy as np
import rasterio
from absl import flags

from benchmarks.speed.measurement import measure_python, print_table_header, print_table_row, run_peer
from pointseg.utils import cli
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import Array

CHECK_POINT_FRACTION = 0.01


def define_flags() -> None:
    flags.DEFINE_string("input_dir", None, "A directory of adjoining, classified LAZ tiles.", required=True)
    flags.DEFINE_string("pdal", "pdal", "The PDAL executable.")
    flags.DEFINE_integer("runs", 3, "Number of timed runs, of which the median is reported.", lower_bound=1)


def split_check_points(input_dir: Path, output_dir: Path) -> Array:
    """Copies the tiles to `output_dir` without some of their ground points, and returns those as (N, 3)."""
    rng = np.random.default_rng(0)
    output_dir.mkdir()
    check_points = []
    for index, path in enumerate(sorted(input_dir.rglob("*.laz"))):
        las = laspy.read(path)
        is_check_point = (las.classification == AsprsClass.GROUND) & (rng.random(len(las)) < CHECK_POINT_FRACTION)
        check_points.append(las.xyz[is_check_point])
        las[~is_check_point].write(output_dir / f"{index}.laz")
    return np.concatenate(check_points)


def compute_errors(path: Path, xyz: Array) -> Array:
    """Returns the (N,) bilinear value of the raster at `path` minus the z of `xyz`, or NaN where it has none."""
    with rasterio.open(path) as dataset:
        values = np.pad(dataset.read(1, masked=True).filled(np.nan), 1, constant_values=np.nan)
        offsets = np.array([dataset.bounds.top - xyz[:, 1], xyz[:, 0] - dataset.bounds.left]) / dataset.res[0] + 0.5
    (rows, columns), (row_weights, column_weights) = offsets.astype(int), offsets % 1
    upper, lower = (
        values[row, columns] * (1 - column_weights) + values[row, columns + 1] * column_weights
        for row in (rows, rows + 1)
    )
    return np.asarray(upper * (1 - row_weights) + lower * row_weights - xyz[:, 2])


def main() -> None:
    flag_values = flags.FLAGS
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_dir = Path(temporary_directory)
        check_points = split_check_points(Path(flag_values.input_dir), work_dir / "tiles")
        command = ["-m", "pointseg.derive", "--input=tiles", "--output_dir=.", "--overwrite"]
        measure_python(work_dir, *command)  # Compiles the kernels.
        all_products = measure_python(work_dir, *command)
        paths = [work_dir / "dtm.tif", work_dir / "pdal.tif"]
        with rasterio.open(paths[0]) as dataset:
            grid = {"resolution": dataset.res[0], "origin_x": dataset.bounds.left, "origin_y": dataset.bounds.bottom}
            grid |= {"width": dataset.width, "height": dataset.height}
        peer_arguments = [f"--input_dir={work_dir / 'tiles'}", f"--output={paths[1]}", f"--grid={json.dumps(grid)}"]
        durations: list[list[float]] = [[], []]
        for _ in range(flag_values.runs):
            durations[0].append(measure_python(work_dir, *command, "--products=dtm").seconds)
            durations[1].append(run_peer("pdal_terrain.py", *peer_arguments, f"--pdal={flag_values.pdal}")["seconds"])
        errors = np.array([compute_errors(path, check_points) for path in paths])

    errors = errors[:, np.isfinite(errors).all(axis=0)]
    seconds = [statistics.median(values) for values in durations]
    print(f"{grid['width']} x {grid['height']} cells of {grid['resolution']}; {errors.shape[1]:,} check points\n")
    print_table_header("Terrain model", "Time", "Speed relative to PDAL", "RMSE", "Mean error")
    for name, duration, error in zip(("pointseg", "PDAL"), seconds, errors, strict=True):
        rmse = np.sqrt(np.mean(error**2))
        print_table_row(name, f"{duration:.1f} s", f"{seconds[1] / duration:.2f}", f"{rmse:.4f}", f"{error.mean():.4f}")
    print(f"\nRMS difference between the rasters: {np.sqrt(np.mean((errors[0] - errors[1]) ** 2)):.4f}")
    print(f"All four products: {all_products.seconds:.1f} s, {all_products.peak_gigabytes:.2f} GB")


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
