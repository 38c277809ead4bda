"""Renders the image of the deliverables guide from the output of `pointseg derive`."""

from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from absl import flags
from matplotlib.colors import LightSource
from matplotlib.figure import Figure

from pointseg.utils import cli


def define_flags() -> None:
    flags.DEFINE_string("products_dir", None, "The --output_dir of derive.", required=True)
    flags.DEFINE_string("output", "docs/images/products.jpg", "The image to write.")


def main() -> None:
    directory = Path(flags.FLAGS.products_dir)
    figure = Figure(figsize=(11, 8), layout="constrained")
    panels = {"dtm.tif": "dtm", "dsm.tif": "dsm", "chm.tif": "chm", "footprints.gpkg": "dsm"}
    for axes, (title, name) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
        with rasterio.open(directory / f"{name}.tif") as dataset:
            values, cell_size = dataset.read(1, masked=True), dataset.res[0]
            left, bottom, right, top = dataset.bounds
        if name != "chm":
            shade = LightSource(315, 45).hillshade(values.filled(values.mean()), dx=cell_size, dy=cell_size)
            values = np.ma.array(shade, mask=values.mask)
        axes.imshow(values, cmap="Greens" if name == "chm" else "gray", extent=(left, right, bottom, top))
        axes.set(title=title, xticks=[], yticks=[])
    for ring in shapely.get_rings(shapely.from_wkb(pyogrio.raw.read(directory / "footprints.gpkg")[2])):
        axes.plot(*shapely.get_coordinates(ring).T, color="red", linewidth=1.5, scalex=False, scaley=False)
    figure.savefig(flags.FLAGS.output)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
