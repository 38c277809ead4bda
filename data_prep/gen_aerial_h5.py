"""Splits labelled US3D, ISPRS Vaihingen or LAS/LAZ tiles into blocks, and writes an HDF5 directory for train.py.

Example:
  pointseg gen_aerial_h5 --dataset=us3d --data_dir=tiles --output_dir=blocks
"""

from pathlib import Path

from absl import flags

from pointseg.utils import cli


def define_flags() -> None:
    flags.DEFINE_enum("dataset", None, ["us3d", "isprs"], "The classes. Other codes are ignored.", required=True)
    flags.DEFINE_string("data_dir", None, "Directory of labelled tiles; searched recursively.", required=True)
    flags.DEFINE_string("output_dir", None, "The HDF5 directory to write.", required=True)
    with cli.group_flags("Blocks"):
        cli.define_positive_flag("block_size", None, "Side of a block in metres. Default: 64 for us3d, 32 for isprs.")
        cli.define_positive_flag(
            "stride", None, "Step between blocks. Default: half a block, or a block in a large survey."
        )
        flags.DEFINE_integer("num_point", 8192, "Points drawn from each block.", 1, 2**17)
        flags.DEFINE_bool("normals", False, "Append each point's normal, which only PPCAN needs.")
        flags.DEFINE_integer("seed", 0, "Seed of the point sampling.", lower_bound=0)
    cli.define_read_flags(labelled=True)
    cli.define_worker_flags()


def main() -> None:
    from pointseg.data_prep.blocks.cloud_builder import generate_airborne_blocks
    from pointseg.data_prep.datasets.reader import ReadOptions

    workers = cli.create_worker_pool("data_dir", "output_dir", "truth_dir")
    flag_values = flags.FLAGS
    generate_airborne_blocks(
        flag_values.dataset,
        Path(flag_values.data_dir),
        Path(flag_values.output_dir),
        workers,
        flag_values.num_point,
        read_options=cli.build_from_flags(ReadOptions),
        block_size=flag_values.block_size,
        stride=flag_values.stride,
        normals=flag_values.normals,
        seed=flag_values.seed,
    )


def run() -> None:
    cli.run_command(__doc__, define_flags, main)


if __name__ == "__main__":
    run()
