"""Cuts a stand-in for US3D from public surveys: tiles with its five classes, under tiles/train/ and tiles/test/.

Example:
    python -m recipes.papers.us3d_stand_in --data_dir=data --output_dir=data/stand_in
"""

import math
from pathlib import Path
from typing import NamedTuple

import laspy
import numpy as np
from absl import flags

from pointseg.data_prep.sampling import create_named_generator
from pointseg.utils import cli
from pointseg.utils.cloud import Array
from pointseg.utils.system.files import open_atomic_path, translate_read_errors, write_text

MAX_DENSITY = 4  # Points per square metre. A block of 64 m holds 8192 points at half of this.
_DENSITY_CELL_SIZE = 5  # Metres. Density is measured over the occupied cells, since water returns few points.


class Tile(NamedTuple):
    """A window of a survey file, in metres from its minimum corner. Lower bounds are inclusive."""

    source: str  # Below the data directory, without the extension.
    x_range: tuple[float, float] = (0, math.inf)
    y_range: tuple[float, float] = (0, math.inf)


TRAINING_TILES = {
    "auckland_cbd": Tile("aerial/auckland/train/cbd"),
    "auckland_domain": Tile("aerial/auckland/train/domain"),
    "auckland_grafton_west": Tile("aerial/auckland/train/grafton", (0, 160)),
    "auckland_motorway": Tile("aerial/auckland/train/motorway_junction"),
    "auckland_newton": Tile("aerial/auckland/train/newton"),
    "auckland_ponsonby_west": Tile("aerial/auckland/train/ponsonby", (0, 190)),
    "auckland_wharves": Tile("aerial/auckland/train/wharves"),
    "de_canal_north": Tile("surveys/train/de_nrw/fields_and_canal", (0, 256), (150, 342)),
    "fr_coast": Tile("aerial/france/corse"),
    "fr_farm": Tile("surveys/train/fr_lidarhd/farm"),
    "fr_farmland": Tile("surveys/train/fr_lidarhd/farmland", (128, 352), (64, 256)),
    "fr_gorge": Tile("surveys/train/fr_2019/gorge", (0, 352), (32, 288)),
    "fr_hamlet_centre": Tile("surveys/train/fr_2017/hamlet", (256, 512), (160, 480)),
    "fr_stream": Tile("aerial/france/crop_2"),
    "nl_bridge_west": Tile("aerial/netherlands/laserchicken_AHN3", (0, 290)),
    "nl_canals": Tile("aerial/netherlands/ahn3_cropped_1"),
    "nl_lakes": Tile("surveys/train/nl_corridor/water", y_range=(64, 448)),
    "us_river_west": Tile("surveys/train/us_kentucky/river", (0, 288), (0, 288)),
}
# Training tiles that are held out only while a design is chosen.
VALIDATION_TILES = {
    "auckland_grafton_east": Tile("aerial/auckland/train/grafton", (160, math.inf)),
    "auckland_ponsonby_east": Tile("aerial/auckland/train/ponsonby", (190, math.inf)),
    "nl_bridge_east": Tile("aerial/netherlands/laserchicken_AHN3", (290, 418), (220, math.inf)),
    "us_river_centre": Tile("surveys/train/us_kentucky/river", (288, 416), (64, 320)),
}
TEST_TILES = {
    "auckland_parnell": Tile("aerial/auckland/val/parnell"),
    "auckland_st_marys_bay": Tile("aerial/auckland/val/st_marys_bay"),
    "auckland_victoria_park": Tile("aerial/auckland/val/victoria_park"),
    "de_canal_south": Tile("surveys/train/de_nrw/fields_and_canal", (64, 320), (0, 128)),
    "fr_footbridge": Tile("aerial/france/pont"),
    "fr_hamlet_south": Tile("surveys/train/fr_2017/hamlet", (64, 256), (0, 192)),
    "nl_quay": Tile("aerial/netherlands/ahn3_cropped_2"),
    "us_river_east": Tile("surveys/train/us_kentucky/river", (472, math.inf), (96, 352)),
}


def select_points(xy: Array, tile: Tile, generator: np.random.Generator) -> Array:
    """Returns the ascending indices of the (N, 2) points in `tile`, thinned at random to `MAX_DENSITY`."""
    xy = xy - xy.min(axis=0)
    lower, upper = np.transpose([tile.x_range, tile.y_range])
    indices = np.flatnonzero(((xy >= lower) & (xy < upper)).all(axis=1))
    cell_count = len(np.unique((xy[indices] // _DENSITY_CELL_SIZE) @ (1, 1j)))
    return np.sort(generator.permutation(indices)[: MAX_DENSITY * _DENSITY_CELL_SIZE**2 * cell_count])


def write_stand_in(data_dir: Path, output_dir: Path) -> None:
    """Writes every tile with its producer's codes, and lists the validation tiles in validation.txt."""
    for split, tiles in (("train", TRAINING_TILES | VALIDATION_TILES), ("test", TEST_TILES)):
        for name, tile in tiles.items():
            source_path = data_dir / f"{tile.source}.laz"
            with translate_read_errors(source_path, "LAZ file", laspy.LaspyException):
                survey = laspy.read(source_path)
            survey.points = survey.points[select_points(survey.xyz[:, :2], tile, create_named_generator(name))]
            with open_atomic_path(output_dir / "tiles" / split / f"{name}.laz") as temporary_path:
                survey.write(temporary_path)
    write_text(output_dir / "validation.txt", "".join(f"{name}\n" for name in VALIDATION_TILES))


def define_flags() -> None:
    flags.DEFINE_string("data_dir", None, "The directory that contains aerial/ and surveys/.", required=True)
    flags.DEFINE_string("output_dir", None, "The directory to write.", required=True)


def main() -> None:
    write_stand_in(Path(flags.FLAGS.data_dir), Path(flags.FLAGS.output_dir))


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
