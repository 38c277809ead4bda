"""Times every command and the Python interface, for every network and format, on generated inputs of two sizes.

Each measurement covers a whole process, and its peak memory includes all child processes.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from absl import flags

from benchmarks.speed.formats import write_e57
from benchmarks.speed.measurement import measure_python, print_table_header, print_table_row
from pointseg import write
from pointseg.data_prep.synthetic.airborne import generate_airborne_scene
from pointseg.data_prep.synthetic.indoor import write_synthetic_room
from pointseg.models.registry import ARCHITECTURES
from pointseg.utils import cli

SCALES = (1, 10)
# The sizes at scale 1.
INDOOR_POINT_COUNT = 100_000
PLOT_COUNT = 20  # An airborne scene of about 100,000 points.
STEP_COUNT = 4

FORMATS = ("las", "laz", "ply", "pcd", "npy", "txt", "e57")
PYTHON_API_SCRIPT = """
import sys, pointseg
scan = pointseg.read("scans/tile.laz")
pointseg.write("python.laz", scan, *pointseg.load(sys.argv[1]).predict(scan), overwrite=True)
"""


class Case(NamedTuple):
    title: str
    python_arguments: tuple[str, ...]  # `{steps}` is replaced by the step count at each scale.
    scales: tuple[int, ...] = SCALES


def define_flags() -> None:
    flags.DEFINE_list("parts", list(CASE_GROUPS), "The groups of commands to time.")
    flags.DEFINE_list("networks", list(ARCHITECTURES), "The networks to time in the `networks` part.")
    flags.DEFINE_integer("seed", 1, "The seed of the generated inputs.", lower_bound=1)
    cli.register_validator(
        "parts", lambda parts: set(parts) <= set(CASE_GROUPS), f"must be from {', '.join(CASE_GROUPS)}"
    )


def write_inputs(work_dir: Path, scale: int, seed: int) -> None:
    """Writes two raw rooms, and one airborne scene in every format, into `work_dir`."""
    for area in (1, 6):
        write_synthetic_room(work_dir / "raw", area, f"office_{seed}", scale * INDOOR_POINT_COUNT // 2)
    scene = generate_airborne_scene(round((scale * PLOT_COUNT) ** 0.5), seed=seed)
    for path in (work_dir / "scans" / "tile.laz", *(work_dir / f"tile.{suffix}" for suffix in FORMATS)):
        if path.suffix == ".e57":
            write_e57(path, scene.xyz)
        else:
            write(path, scene)
    print(f"Scale {scale}: {len(scene):,} airborne points; {scale * INDOOR_POINT_COUNT:,} indoor points in two rooms")


def make_command_case(title: str, command_line: str, scales: tuple[int, ...] = SCALES) -> Case:
    return Case(title, ("-m", "pointseg", *command_line.split()), scales)


def generate_preparation_cases() -> Iterator[Case]:
    yield make_command_case("`collect`", "collect --data_dir=raw --output_dir=rooms")
    yield make_command_case("`gen_indoor3d_h5`", "gen_indoor3d_h5 --data_dir=rooms --output_dir=blocks")
    yield make_command_case("`gen_aerial_h5`", "gen_aerial_h5 --dataset=us3d --data_dir=scans --output_dir=tiles")


def generate_network_cases() -> Iterator[Case]:
    file_flags = "--input=scans/tile.laz --output=out.laz --overwrite"
    for name in flags.FLAGS.networks:
        train_flags = f"--model={name} --data_dir=scans --log_dir={name} --batch_size=4 --max_steps={{steps}}"
        yield make_command_case(f"`train` {name}", f"train {train_flags}")
        yield make_command_case(f"`evaluate` {name}", f"evaluate --model_path={name} --data_dir=scans --dump_dir=dump")
        yield make_command_case(f"`predict` {name}", f"predict --model_path={name} {file_flags}")
        yield Case(f"Python, {name}", ("-c", PYTHON_API_SCRIPT, name))
        yield make_command_case(f"`export` {name}", f"export --model_path={name} --output={name}.onnx")
        yield make_command_case(f"`predict` {name}.onnx", f"predict --model_path={name}.onnx {file_flags}")


def generate_format_cases() -> Iterator[Case]:
    for suffix in FORMATS:
        file_flags = f"--input=tile.{suffix} --output=labelled_{suffix} --up_axis=z"
        yield make_command_case(f"`predict` aerial, `.{suffix}`", f"predict --model_path=aerial {file_flags}")


def generate_demo_cases() -> Iterator[Case]:
    yield make_command_case("`demo`, with 6 s of training", "demo --max_minutes=0.1", scales=(1,))


CASE_GROUPS = {
    "preparation": generate_preparation_cases,
    "networks": generate_network_cases,
    "formats": generate_format_cases,
    "demo": generate_demo_cases,
}


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_dirs = {scale: Path(temporary_directory, f"scale_{scale}") for scale in SCALES}
        for scale, work_dir in work_dirs.items():
            write_inputs(work_dir, scale, flags.FLAGS.seed)
        print()
        print_table_header("Command", "Small", "Peak memory", "Large", "Peak memory")
        for case in (case for part in flags.FLAGS.parts for case in CASE_GROUPS[part]()):
            cells = [case.title]
            for scale in case.scales:
                arguments = [argument.replace("{steps}", str(scale * STEP_COUNT)) for argument in case.python_arguments]
                measurement = measure_python(work_dirs[scale], *arguments)
                cells += [f"{measurement.seconds:.1f} s", f"{measurement.peak_gigabytes:.1f} GB"]
            print_table_row(*cells)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
