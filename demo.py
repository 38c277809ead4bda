"""Labels a generated scene with each preset, then trains PPCAN on generated rooms and scores it on another.

Example:
  pointseg demo --output_dir=demo_output
"""

from pathlib import Path

from absl import flags

from pointseg.utils import cli

_TEST_AREA = 6
_TRAINING_ROOMS = [(area, f"office_{number}") for area in range(1, _TEST_AREA) for number in range(1, 5)]
_TEST_ROOM = (_TEST_AREA, "office_1")


def define_flags() -> None:
    flags.DEFINE_string("output_dir", "demo_output", "Directory for the scenes, the model and the images.")
    cli.define_positive_flag("max_minutes", 1.5, "Training time.")
    cli.define_device_flags()


def label_scenes(directory: Path, gpu: int, precision: str) -> None:
    """Generates a scene for each preset in a subdirectory of `directory`, and scores the preset on it."""
    from pointseg.data_prep.sampling import create_named_generator
    from pointseg.data_prep.synthetic.airborne import generate_airborne_scene
    from pointseg.data_prep.synthetic.indoor import generate_indoor_scan
    from pointseg.data_prep.synthetic.photogrammetry import generate_drone_scene
    from pointseg.utils.formats.registry import write

    scenes = {
        "aerial": ("outdoors/village.laz", generate_airborne_scene()),
        "drone": ("drone/village.laz", generate_drone_scene()),
        "indoor": ("indoors/office.ply", generate_indoor_scan(200_000, create_named_generator("demo")).cloud),
    }
    for preset_name, (relative_path, cloud) in scenes.items():
        path = directory / relative_path
        write(path, cloud, overwrite=True)
        title = f"The {preset_name} preset on {len(cloud):,} points of a generated {path.stem}"
        _print_scores(title, Path(preset_name), {path.stem: path}, path.parent / "dump", gpu, precision)


def train_on_rooms(directory: Path, max_minutes: float, gpu: int, precision: str) -> None:
    """Runs the S3DIS workflow on generated rooms in `directory`: collection, blocks, training and evaluation."""
    from pointseg.data_prep.blocks.room_builder import BlockConfig, generate_blocks
    from pointseg.data_prep.datasets.discovery import find_rooms_in_directory
    from pointseg.data_prep.datasets.s3dis_collection import collect_rooms
    from pointseg.data_prep.synthetic.indoor import write_synthetic_room
    from pointseg.training.config import StoppingCriteria, TrainingConfig
    from pointseg.training.launcher import train
    from pointseg.utils.system.parallel import get_cpu_count
    from pointseg.utils.system.workers import WorkerPool

    raw_dir, room_dir, block_dir, log_dir = (directory / name for name in ("raw", "rooms", "blocks", "log"))
    workers = WorkerPool(get_cpu_count())
    rooms = [*_TRAINING_ROOMS, _TEST_ROOM]
    workers.map(lambda room: write_synthetic_room(raw_dir, *room, rays=40_000), rooms, "Generating")
    collect_rooms(raw_dir, room_dir, workers)
    # Small blocks and batches give more steps within the time budget.
    generate_blocks(room_dir, block_dir, BlockConfig(num_point=512), workers)
    config = TrainingConfig("ppcan", batch_size=16, learning_rate=0.002, decay_step=None, precision=precision)
    train(block_dir, log_dir, _TEST_AREA, config, StoppingCriteria(None, max_minutes), gpu)
    title = f"PPCAN after {max_minutes:g} minutes on {len(_TRAINING_ROOMS)} generated rooms, scored on a held-out room"
    _print_scores(title, log_dir, find_rooms_in_directory(room_dir, _TEST_AREA), directory / "dump", gpu, precision)


def _print_scores(
    title: str, model_path: Path, cloud_paths: dict[str, Path], dump_dir: Path, gpu: int, precision: str
) -> None:
    from pointseg.evaluation.config import EvaluationConfig
    from pointseg.evaluation.evaluator import evaluate

    result = evaluate(model_path, cloud_paths, dump_dir, EvaluationConfig(gpu=gpu, precision=precision))
    print(f"\n{title}:\n\n{result.format_table()}")
    print(f"\nGround truth and prediction: {dump_dir / result.rooms[0]}.png\n")


def main() -> None:
    flag_values = flags.FLAGS
    directory = Path(flag_values.output_dir)
    label_scenes(directory, flag_values.gpu, flag_values.precision)
    train_on_rooms(directory, flag_values.max_minutes, flag_values.gpu, flag_values.precision)


def run() -> None:
    cli.run_command(__doc__, define_flags, main)


if __name__ == "__main__":
    run()
