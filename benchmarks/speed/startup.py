"""Times `pointseg train` from its start to the end of its first step, with an empty cache and then with a full one."""

import os
import tempfile
from pathlib import Path

from absl import flags

from benchmarks.speed.measurement import measure_pointseg, measure_python, print_table_header, print_table_row
from pointseg.models.ops.cache_directory import CACHE_VARIABLE
from pointseg.models.registry import ARCHITECTURES
from pointseg.utils import cli

# Runs the command, and exits after its first step.
_TRAINING_SCRIPT = """
import os, time
from pointseg import train
from pointseg.training.callbacks.progress_bar import ProgressBar

ProgressBar.on_step_end = lambda *_: (print("\\nCPU seconds:", time.process_time()), os._exit(0))
train.run()
"""


def define_flags() -> None:
    flags.DEFINE_string("tile", None, "A tile with US3D's class codes, about 300 m wide.", required=True)
    flags.DEFINE_multi_enum("model", list(ARCHITECTURES), list(ARCHITECTURES), "A network to time; repeat for several.")


def measure_startup(work_dir: Path, *train_flags: str) -> str:
    """Returns the CPU time and the wall time, formatted."""
    measurement = measure_python(work_dir, "-c", _TRAINING_SCRIPT, *train_flags)
    wall_seconds, line = next(entry for entry in measurement.output_lines if entry[1].startswith("CPU seconds:"))
    return f"{float(line.split()[-1]):.1f} s of CPU, {wall_seconds:.1f} s elapsed"


def main() -> None:
    tile_flags = "--dataset=us3d", f"--data_dir={Path(flags.FLAGS.tile).absolute()}"
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_dir = Path(temporary_directory)
        measure_pointseg(work_dir, "gen_aerial_h5", *tile_flags, "--normals", "--output_dir=blocks")
        print_table_header("Network", "First run", "Second run")
        for network in flags.FLAGS.model:
            os.environ[CACHE_VARIABLE] = str(work_dir / f"{network}_cache")
            architecture = ARCHITECTURES[network]
            block_flags = "--data_dir=blocks", f"--num_point={architecture.num_point}"
            train_flags = f"--model={network}", *(tile_flags if architecture.uses_voxels else block_flags)
            times = [measure_startup(work_dir, *train_flags, f"--log_dir={network}_{run}") for run in range(2)]
            print_table_row(network, *times)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
