"""Trains and evaluates PointNet and PPCAN for notebooks/ppcan.ipynb. Resumes after an interruption."""

from pathlib import Path

from absl import flags

from benchmarks.accuracy.experiments import define_experiment_flags, run_experiment, run_pointseg
from pointseg.utils import cli
from pointseg.utils.filelists import read_entries

RUNS = {
    **{
        f"{network}_seed{seed}": [f"--model={network}", f"--seed={seed}", "--max_epoch=20"]
        for seed in range(3)
        for network in ("pointnet", "ppcan")
    },
    "ppcan_seed0_float32": ["--model=ppcan", "--seed=0", "--max_epoch=20", "--precision=float32"],
    "ppcan_15min": ["--model=ppcan", "--seed=0", "--max_minutes=15"],
}
PROTOCOL_FLAGS = {"sampled": ["--protocol=sampled", "--repeats=8"], "all_points": []}


def define_flags() -> None:
    flags.DEFINE_string("data_dir", None, "The raw S3DIS directory, or a subset of it.", required=True)
    flags.DEFINE_string("test_filelist", None, "A file that lists the test rooms, by name or path.", required=True)
    define_experiment_flags(RUNS, "notebooks/results/s3dis")


def main() -> None:
    rooms_dir = Path(flags.FLAGS.work_dir, "rooms")
    blocks_dir = Path(flags.FLAGS.work_dir, "blocks")
    test_rooms = [Path(entry).stem for entry in read_entries(Path(flags.FLAGS.test_filelist))]
    run_pointseg("collect", f"--data_dir={flags.FLAGS.data_dir}", f"--output_dir={rooms_dir}")
    run_pointseg("gen_indoor3d_h5", f"--data_dir={rooms_dir}", f"--output_dir={blocks_dir}")
    test_filelist = Path(flags.FLAGS.work_dir, "test_room_paths.txt")
    test_filelist.write_text("".join(f"{rooms_dir.name}/{room}.npy\n" for room in test_rooms))
    for name in flags.FLAGS.runs:
        precision_flags = [flag for flag in RUNS[name] if flag.startswith("--precision")]
        evaluations = {
            protocol: [f"--room_data_filelist={test_filelist}", *precision_flags, *protocol_flags]
            for protocol, protocol_flags in PROTOCOL_FLAGS.items()
        }
        run_experiment(name, [f"--data_dir={blocks_dir}", f"--test_filelist={test_filelist}", *RUNS[name]], evaluations)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
