"""Fine-tunes a model on the western half of one survey file, and scores the eastern half and the other files.

Example:
  python -m benchmarks.accuracy.fine_tuning --data_dir=surveys/val --file=houses --scorer=score_surveys.py

The scorer is run as `SCORER score REFERENCE_DIR PREDICTED_DIR`, and prints a JSON object of scores as its last line.
The initial model's predictions are kept in --work_dir, and reused for other values of --file.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import laspy
import numpy as np
from absl import flags

import pointseg
from benchmarks.accuracy.experiments import run_pointseg
from pointseg.inference.segmenter import Segmenter
from pointseg.utils import cli
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import compute_checksum, open_atomic_path


def define_flags() -> None:
    flags.DEFINE_string("data_dir", None, "Directory of classified .laz files with distinct stems.", required=True)
    flags.DEFINE_string("file", None, "The stem of the file to fine-tune on.", required=True)
    flags.DEFINE_string("scorer", None, "The Python script that scores a directory.", required=True)
    flags.DEFINE_string("model_path", "aerial", "The initial model.")
    flags.DEFINE_string("train_flags", "--max_minutes=2", "Further flags of train.py, separated by spaces.")
    flags.DEFINE_string("work_dir", "runs/fine_tuning", "Output directory for models and predictions.")


def write_halves(path: Path, west_path: Path, east_path: Path) -> None:
    """Splits the file at `path` at its median x."""
    las = laspy.read(path)
    west_mask = np.asarray(las.X) < np.median(las.X)
    for output_path, mask in ((west_path, west_mask), (east_path, ~west_mask)):
        output_path.parent.mkdir(parents=True, exist_ok=True)
        las[mask].write(output_path)


def write_prediction(segmenter: Segmenter, path: Path, output_path: Path) -> None:
    """Labels the file at `path` without its classes, unless `output_path` exists."""
    if output_path.exists():
        return
    las = laspy.read(path)
    las.classification = np.zeros(len(las), np.uint8)
    las.classification = segmenter.predict(las, units="m", up_axis="z").labels
    with open_atomic_path(output_path) as partial_path, partial_path.open("wb") as file:
        las.write(file, do_compress=True)


def score_files(segmenter: Segmenter, paths: list[Path], predicted_dir: Path) -> dict[str, float]:
    """Predicts `paths` into `predicted_dir`, prints the scorer's row for each, and returns its summary."""
    predicted_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as reference_dir:
        for path in paths:
            write_prediction(segmenter, path, predicted_dir / path.name)
            Path(reference_dir, path.name).symlink_to(path.absolute())
        command = [sys.executable, flags.FLAGS.scorer, "score", reference_dir, str(predicted_dir)]
        *rows, summary = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    print(*rows, sep="\n", flush=True)
    return dict(json.loads(summary))


def main() -> None:
    flag_values = flags.FLAGS
    paths = {path.stem: path for path in sorted(Path(flag_values.data_dir).rglob("*.laz"))}
    if flag_values.file not in paths:
        raise InputError(f"--file must be one of {', '.join(paths)}; received {flag_values.file}")
    run_dir = Path(flag_values.work_dir, flag_values.file)
    shutil.rmtree(run_dir / "log", ignore_errors=True)
    shutil.rmtree(run_dir / "predicted", ignore_errors=True)
    west_path, east_path = (run_dir / f"{flag_values.file}_{side}.laz" for side in ("west", "east"))
    write_halves(paths.pop(flag_values.file), west_path, east_path)
    data_flags = f"--data_dir={west_path}", f"--init_from={flag_values.model_path}", f"--log_dir={run_dir / 'log'}"
    run_pointseg("train", *data_flags, *shlex.split(flag_values.train_flags))

    initial, fine_tuned = pointseg.load(flag_values.model_path), pointseg.load(run_dir / "log")
    initial_dir = Path(flag_values.work_dir, f"initial_{compute_checksum(initial.path):08x}")
    for title, scored_paths in (("Eastern half", [east_path]), ("Other files", list(paths.values()))):
        print(f"{title}, before and after:")
        before = score_files(initial, scored_paths, initial_dir)
        after = score_files(fine_tuned, scored_paths, run_dir / "predicted")
        for name, value in before.items():
            print(f"  {name:16}{value:7.2f}{after[name]:7.2f}{after[name] - value:+8.2f}")


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
