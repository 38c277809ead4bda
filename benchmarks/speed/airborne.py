"""Times training and inference of PointNet++, the keypoint network and PointSIFT on the blocks of one tile."""

import tempfile
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks.speed.block_networks import measure_inference, measure_training
from benchmarks.speed.measurement import measure_pointseg, print_table_header, print_table_row
from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.utils import cli

BATCH_SIZE = 5
INFERENCE_BLOCK_COUNT = 30


def define_flags() -> None:
    flags.DEFINE_string("tile", None, "A tile with US3D's class codes, about 300 m wide.", required=True)


def main() -> None:
    tile = Path(flags.FLAGS.tile).absolute()
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_dir = Path(temporary_directory)
        measure_pointseg(work_dir, "gen_aerial_h5", "--dataset=us3d", f"--data_dir={tile}", "--output_dir=blocks")
        store = BlockStore(work_dir / "blocks")
        features, _ = store.read(np.arange(min(len(store), INFERENCE_BLOCK_COUNT)), store.num_point, store.num_channels)
        print_table_header("Network", "Training, per block", "Inference, per block", "Peak memory in training")
        for network in ("pointnet2", "keypoint", "pointsift"):
            training_ms, peak_gigabytes = measure_training(work_dir, network, BATCH_SIZE)
            inference_ms = measure_inference(work_dir / network, features, run_count=3)
            print_table_row(network, f"{training_ms:.0f} ms", f"{inference_ms:.0f} ms", f"{peak_gigabytes:.2f} GB")


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
