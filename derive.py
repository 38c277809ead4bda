"""Derives terrain, surface and canopy height models, and building footprints, from classified points.

A directory is one survey and gives one seamless result, in the CRS and units of its files.

Example:
  pointseg derive --input=labelled_tiles --output_dir=deliverables
"""

import logging

from absl import flags

from pointseg.utils import cli


def define_flags() -> None:
    flags.DEFINE_string("input", None, "A point cloud with ASPRS classes, or a directory of them.", required=True)
    flags.DEFINE_string(
        "output_dir", None, "Directory for dtm.tif, dsm.tif, chm.tif and footprints.gpkg.", required=True
    )
    flags.DEFINE_list("products", ["dtm", "dsm", "chm", "footprints"], "The products to write.")
    cli.define_positive_flag(
        "resolution", None, "Cell size of the rasters, in the input's unit. Default: chosen from the point density."
    )
    flags.DEFINE_bool("overwrite", False, "Replace existing products.")
    cli.define_read_flags()
    with cli.group_flags("Reading files"):
        flags.DEFINE_string("label_field", None, "Field that holds the classes. Default: detected by its name.")


def main() -> None:
    from pointseg.products.derivation import derive_products

    logging.getLogger("pyogrio").setLevel(logging.WARNING)
    flag_values = flags.FLAGS
    output_paths = derive_products(
        flag_values.input,
        flag_values.output_dir,
        flag_values.products,
        flag_values.resolution,
        overwrite=flag_values.overwrite,
        units=flag_values.units,
        up_axis=flag_values.up_axis,
        columns=flag_values.columns,
        label_field=flag_values.label_field,
    )
    for name, path in output_paths.items():
        print(f"{name}: {path}")


def run() -> None:
    cli.run_command(__doc__, define_flags, main)


if __name__ == "__main__":
    run()
