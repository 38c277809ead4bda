"""Scores an indoor model on real scans, then fine-tunes it beside training from scratch under time budgets.

Example:
  python -m benchmarks.accuracy.indoor --rooms_dir=rooms --test_filelist=val.txt --room=Area_6_office_1 \\
    --scans=scannet_0000_00.laz,scannet_0191_00.laz,scannet_0568_00.laz
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks.accuracy.experiments import define_experiment_flags, run_experiment, run_pointseg
from benchmarks.accuracy.leannet import remove_color, write_transformed_copies
from pointseg import Cloud, write
from pointseg.data_prep.datasets.discovery import read_room_list
from pointseg.utils import cli
from pointseg.utils.errors import InputError
from pointseg.utils.reporting.results import EvaluationResult, format_percent

RUNS = ("preset", "one_room", "one_room_from_scratch", "all_rooms")
_WALL_THICKNESS = 0.1  # Metres.


def define_flags() -> None:
    flags.DEFINE_string("rooms_dir", None, "The directory of .npy rooms, as `collect` writes them.", required=True)
    flags.DEFINE_string("test_filelist", None, "A file that lists the paths of the test rooms.", required=True)
    flags.DEFINE_string("room", None, "The name of the training room of the one_room runs.", required=True)
    flags.DEFINE_list("scans", [], "Further files for the preset run, with S3DIS's codes in the field `label`.")
    flags.DEFINE_string("model_path", "indoor", "The model to score and to fine-tune.")
    define_experiment_flags(RUNS, "runs/results/indoor")


def write_storey(room_paths: Iterable[Path]) -> list[str]:
    """Writes the rooms side by side in one file, a wall's thickness apart; returns the flags that evaluate it."""
    tables, start = [], 0.0
    for table in map(np.load, room_paths):
        table[:, 1] += start - table[:, 1].min()
        start = table[:, 1].max() + _WALL_THICKNESS
        tables.append(table)
    table, directory = np.vstack(tables), Path(flags.FLAGS.work_dir, "storey")
    write(
        directory / "storey.ply",
        Cloud(table[:, :3], table[:, 3:6].astype(np.uint8)),
        table[:, 6].astype(int),
        overwrite=True,
    )
    return [f"--data_dir={directory}", "--label_field=label"]


def score_model(evaluations: dict[str, list[str]]) -> None:
    if flags.FLAGS.scans:
        evaluations |= {"scans": write_transformed_copies("scans", map(Path, flags.FLAGS.scans), lambda cloud: cloud)}
    for name, data_flags in evaluations.items():
        dump_dir = Path(flags.FLAGS.results_dir, "preset", name)
        run_pointseg("evaluate", f"--model_path={flags.FLAGS.model_path}", f"--dump_dir={dump_dir}", *data_flags)


def main() -> None:
    values = flags.FLAGS
    test_rooms = read_room_list(Path(values.test_filelist))
    if values.room in test_rooms:
        raise InputError(f"--room must not be in --test_filelist; received {values.room}")
    evaluations = {"all_points": [f"--room_data_filelist={values.test_filelist}"]}
    parent_flag = f"--init_from={values.model_path}"
    one_room_flags = [f"--data_dir={Path(values.rooms_dir, values.room)}.npy", "--max_minutes=2"]
    all_rooms_flags = [f"--data_dir={values.rooms_dir}", f"--test_filelist={values.test_filelist}", "--max_minutes=15"]
    train_flags = {
        "one_room": [*one_room_flags, parent_flag],
        "one_room_from_scratch": one_room_flags,
        "all_rooms": [*all_rooms_flags, parent_flag],
    }
    for name in values.runs:
        if name == "preset":
            colorless_flags = write_transformed_copies("no_colour", test_rooms.values(), remove_color)
            score_model(evaluations | {"no_colour": colorless_flags, "storey": write_storey(test_rooms.values())})
        else:
            run_experiment(name, [*train_flags[name], "--dataset=s3dis"], evaluations)
    for path in sorted(Path(values.results_dir).glob("*/*/")):
        print(f"{path.parent.name}, {path.name}: mIoU {format_percent(EvaluationResult.load(path).mean('mean_iou'))}")


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
