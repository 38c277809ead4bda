"""Renders the README's image: a tile as the `aerial` preset labels it."""

from absl import flags

import pointseg
from pointseg.utils import cli
from pointseg.utils.reporting.views import CloudRenderer, compute_cutaway_mask, plot_images


def define_flags() -> None:
    flags.DEFINE_string("tile", None, "A LAS or LAZ tile in metres.", required=True)
    flags.DEFINE_string("output", "docs/images/aerial.jpg", "The image to write.")


def main() -> None:
    scan = pointseg.read(flags.FLAGS.tile)
    model = pointseg.load("aerial")
    schema = model.spec.output_schema
    class_indices = schema.to_indices(model.predict(scan.cloud()).labels)
    xyz = scan.xyz()
    renderer = CloudRenderer(xyz, compute_cutaway_mask(xyz) & (class_indices >= 0), image_size=1100)
    figure = plot_images({"": renderer.render_image(schema.to_colors(class_indices))}, "", schema.legend)
    figure.set_size_inches(11, 8)
    figure.subplots_adjust(left=0, bottom=0.22, right=1, top=1)
    figure.savefig(flags.FLAGS.output)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
