"""Collects S3DIS's raw annotations into one Area_<n>_<room>.npy for each room.

Example:
  pointseg collect --data_dir=Stanford3dDataset_v1.2_Aligned_Version --output_dir=rooms
"""

from pathlib import Path

from absl import flags

from pointseg.utils import cli


def define_flags() -> None:
    with cli.group_flags("Directories"):
        flags.DEFINE_string(
            "data_dir", "data/Stanford3dDataset_v1.2_Aligned_Version", "Raw S3DIS; searched recursively."
        )
        flags.DEFINE_string("output_dir", "data/stanford_indoor3d", "The directory for the .npy rooms.")
    cli.define_worker_flags()


def main() -> None:
    from pointseg.data_prep.datasets.s3dis_collection import collect_rooms

    workers = cli.create_worker_pool("data_dir", "output_dir")
    rooms = collect_rooms(Path(flags.FLAGS.data_dir), Path(flags.FLAGS.output_dir), workers)
    print(f"Wrote {len(rooms)} rooms to {flags.FLAGS.output_dir}")


def run() -> None:
    cli.run_command(__doc__, define_flags, main)


if __name__ == "__main__":
    run()
