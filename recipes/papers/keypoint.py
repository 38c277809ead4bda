"""Reproduces the keypoint paper, from US3D or Vaihingen as distributed to the tables of notebooks/keypoint.ipynb.

Repeating the command resumes it, and a larger budget extends its runs.

Example:
    python -m recipes.papers.keypoint --dataset=us3d --data_dir=data/us3d --work_dir=runs/us3d
"""

from pathlib import Path

from absl import flags

from pointseg.data_prep.blocks.cloud_builder import AIRBORNE_BLOCK_SIZES, generate_airborne_blocks
from pointseg.data_prep.datasets.discovery import resolve_listed_names
from pointseg.evaluation.config import EvaluationConfig
from pointseg.models.registry import ARCHITECTURES
from pointseg.utils import cli
from recipes.papers.experiments import Experiment, define_experiment_flags, run_experiments
from recipes.papers.keypoint_runs import COMPARISON_RUNS, create_run_config, parse_run_name
from recipes.papers.notebook import write_notebook

_PROTOCOL = "all_points"


def define_flags() -> None:
    architecture = ARCHITECTURES["keypoint"]
    flags.DEFINE_enum("dataset", None, list(AIRBORNE_BLOCK_SIZES), "The classes and block size.", required=True)
    flags.DEFINE_string("data_dir", None, "The tiles and their ground truth; searched recursively.", required=True)
    flags.DEFINE_list("runs", COMPARISON_RUNS, "The runs, in order. A variant may also be one head, like offset_head.")
    flags.DEFINE_string("test_filelist", None, "Tiles to hold out. Default: as in gen_aerial_h5.")
    define_experiment_flags("runs/keypoint_paper", architecture.defaults["max_epoch"], architecture.num_point)
    cli.register_validator("runs", bool, "must name a run")


def main() -> None:
    values = flags.FLAGS
    configs = {name: create_run_config(name, values.precision) for name in values.runs}
    workers = cli.create_worker_pool("data_dir", "work_dir")
    data_dir, work_dir = Path(values.data_dir), Path(values.work_dir)
    blocks_dir = work_dir / "blocks"
    plan = generate_airborne_blocks(
        values.dataset, data_dir, blocks_dir, workers, values.num_point, excluded_paths=[work_dir]
    )

    held_out = Path(values.test_filelist) if values.test_filelist else None
    test_names = {*plan.split.files, *plan.split.regions}
    if held_out:
        test_names = resolve_listed_names(held_out, plan.files, data_dir)
    test_files = {name: file for name, file in plan.files.items() if name in test_names}
    test_paths = {name: file.path for name, file in test_files.items()}
    sample_count = sum(file.labelled_count for file in test_files.values()) / values.num_point
    evaluations = {_PROTOCOL: EvaluationConfig(held_out=True)}
    experiments = [
        Experiment(
            blocks_dir, work_dir / name, held_out, config, evaluations, test_paths, sample_count, plan.read_options
        )
        for name, config in configs.items()
    ]
    if run_experiments(experiments):
        runs = [
            (parse_run_name(name)[0].title, str(log_dir := work_dir.absolute() / name), str(log_dir / _PROTOCOL))
            for name in configs
        ]
        is_us3d = values.dataset == "us3d"
        parameters = {"FIVE_CLASS_RUNS": runs if is_us3d else [], "VAIHINGEN_RUNS": [] if is_us3d else runs}
        write_notebook("keypoint", parameters, work_dir)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
