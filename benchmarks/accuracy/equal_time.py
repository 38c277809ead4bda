"""Trains and evaluates the PointNet++ family for 20 minutes each, which needs an otherwise idle machine."""

from pathlib import Path

from absl import flags

from benchmarks.accuracy.experiments import define_experiment_flags, run_experiment, run_pointseg
from pointseg.utils import cli

RUNS = {
    "pointnet2_20min": ["--model=pointnet2"],
    "keypoint_20min": ["--model=keypoint", "--keypoint_head=global"],
    "pointsift_20min": ["--model=pointsift"],
}


def define_flags() -> None:
    flags.DEFINE_string("data_dir", None, "Tiles with US3D's class codes, under train/ and val/.", required=True)
    define_experiment_flags(RUNS, "notebooks/results/auckland")


def main() -> None:
    data_dir = Path(flags.FLAGS.data_dir)
    blocks_dir = Path(flags.FLAGS.work_dir, "aerial_blocks")
    run_pointseg("gen_aerial_h5", "--dataset=us3d", f"--data_dir={data_dir}", f"--output_dir={blocks_dir}")
    for name in flags.FLAGS.runs:
        train_flags = [f"--data_dir={blocks_dir}", "--max_minutes=20", *RUNS[name]]
        run_experiment(name, train_flags, {"all_points": [f"--data_dir={data_dir / 'val'}"]})


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
