"""Trains and evaluates LeanNet and its baselines under time budgets, which need an otherwise idle machine."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks.accuracy.experiments import define_experiment_flags, run_experiment
from pointseg import Cloud, read, write
from pointseg.data_prep.datasets.discovery import read_room_list
from pointseg.utils import cli
from pointseg.utils.reporting.results import EvaluationResult, format_percent

BASELINES = ("pointnet", "ppcan", "pointnet2", "pointsift", "keypoint")
INDOOR_RUNS = {f"indoors_{minutes}min": [f"--max_minutes={minutes}"] for minutes in (1, 15)}
AIRBORNE_RUNS = {
    f"{network}_{minutes}min": [f"--model={network}", f"--max_minutes={minutes}"]
    for network, minutes in [("leannet", 1), ("leannet", 4), ("leannet", 15), *((name, 4) for name in BASELINES)]
}
AIRBORNE_RUNS["keypoint_4min"].append("--keypoint_head=global")


def define_flags() -> None:
    flags.DEFINE_string("rooms_dir", None, "The directory of .npy rooms, as `collect` writes them.", required=True)
    flags.DEFINE_string("test_filelist", None, "A file that lists the paths of the test rooms.", required=True)
    flags.DEFINE_string("tiles_dir", None, "Tiles with US3D's class codes, under train/ and val/.", required=True)
    define_experiment_flags(INDOOR_RUNS | AIRBORNE_RUNS, "notebooks/results/leannet")


def write_transformed_copies(name: str, paths: Iterable[Path], transform: Callable[[Cloud], Cloud]) -> list[str]:
    """Writes `transform` of each cloud in `paths` to --work_dir/`name`; returns the flags that evaluate the copies."""
    output_directory = Path(flags.FLAGS.work_dir, name)
    for path in paths:
        scan = read(path)
        cloud = transform(dataclasses.replace(scan.cloud(), labels=scan.labels()))
        write(output_directory / f"{path.stem}.ply", cloud, cloud.labels, overwrite=True)
    return [f"--data_dir={output_directory}", "--label_field=label"]


def remove_color(cloud: Cloud) -> Cloud:
    return dataclasses.replace(cloud, rgb=None)


def subsample_to_quarter_density(cloud: Cloud) -> Cloud:
    return cloud.select(np.flatnonzero(np.random.default_rng(0).random(len(cloud)) < 0.25))


def run_indoor_experiment(name: str) -> None:
    test_filelist = Path(flags.FLAGS.test_filelist)
    test_rooms = read_room_list(test_filelist).values()
    data_flags = [f"--data_dir={flags.FLAGS.rooms_dir}", "--dataset=s3dis", f"--test_filelist={test_filelist}"]
    evaluations = {
        "all_points": [f"--room_data_filelist={test_filelist}"],
        "no_colour": write_transformed_copies("no_colour", test_rooms, remove_color),
        "one_vote": [f"--room_data_filelist={test_filelist}", "--votes=1"],
    }
    run_experiment(name, [*data_flags, *INDOOR_RUNS[name]], evaluations)


def run_airborne_experiment(name: str) -> None:
    test_dir = Path(flags.FLAGS.tiles_dir, "val")
    evaluations = {"all_points": [f"--data_dir={test_dir}"]}
    if name == "leannet_15min":
        evaluations["quarter"] = write_transformed_copies("quarter", test_dir.iterdir(), subsample_to_quarter_density)
        evaluations["one_vote"] = [f"--data_dir={test_dir}", "--votes=1"]
    run_experiment(name, [f"--data_dir={flags.FLAGS.tiles_dir}", "--dataset=us3d", *AIRBORNE_RUNS[name]], evaluations)


def main() -> None:
    for name in flags.FLAGS.runs:
        if name in INDOOR_RUNS:
            run_indoor_experiment(name)
        else:
            run_airborne_experiment(name)
    for path in sorted(Path(flags.FLAGS.results_dir).glob("*/*/")):
        print(f"{path.parent.name}, {path.name}: mIoU {format_percent(EvaluationResult.load(path).mean('mean_iou'))}")


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
