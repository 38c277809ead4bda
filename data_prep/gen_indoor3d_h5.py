"""Splits .npy rooms into blocks with normals, and writes an HDF5 directory for train.py.

Example:
  pointseg gen_indoor3d_h5 --data_dir=rooms --output_dir=blocks
"""

from pathlib import Path

from absl import flags

from pointseg.utils import cli


def define_flags() -> None:
    with cli.group_flags("Directories"):
        flags.DEFINE_string("data_dir", "data/stanford_indoor3d", "Directory of .npy rooms; searched recursively.")
        flags.DEFINE_string("output_dir", "data/indoor3d_sem_seg_hdf5_data", "The HDF5 directory to write.")
    with cli.group_flags("Normals"):
        flags.DEFINE_bool("normals", True, "Append each point's normal, which PPCAN needs.")
        flags.DEFINE_integer("normals_k", 10, "Neighbours per normal, including the point.", 3, 256)
        flags.DEFINE_enum("normals_backend", "builtin", ["builtin", "pcl"], "pcl runs python-pcl in a subprocess.")
        flags.DEFINE_string("pcl_python", "/usr/bin/python3", "An interpreter that can import python-pcl.")
    with cli.group_flags("Blocks"):
        cli.define_positive_flag("block_size", 1.0, "Side of a block in metres.")
        cli.define_positive_flag("stride", None, "Step between blocks in metres. Default: half a block.")
        flags.DEFINE_integer("num_point", 4096, "Points drawn from each block.", 1, 2**17)
        flags.DEFINE_integer("seed", 0, "Seed of the point sampling.", lower_bound=0)
    cli.define_worker_flags()


def main() -> None:
    from pointseg.data_prep.blocks.room_builder import BlockConfig, generate_blocks

    workers = cli.create_worker_pool("data_dir", "output_dir")
    flag_values = flags.FLAGS
    config = BlockConfig(
        block_size=flag_values.block_size,
        stride=flag_values.stride or flag_values.block_size / 2,
        num_point=flag_values.num_point,
        normals_k=flag_values.normals_k if flag_values.normals else None,
        normals_backend=flag_values.normals_backend,
        seed=flag_values.seed,
    )
    block_count = generate_blocks(
        Path(flag_values.data_dir), Path(flag_values.output_dir), config, workers, flag_values.pcl_python
    )
    print(f"{flag_values.output_dir} holds {block_count} blocks")


def run() -> None:
    cli.run_command(__doc__, define_flags, main)


if __name__ == "__main__":
    run()
