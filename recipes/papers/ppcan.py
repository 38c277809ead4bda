"""Reproduces the PPCAN paper, from S3DIS as distributed to the tables of notebooks/ppcan.ipynb, with six folds.

Repeating the command resumes it, and a larger budget extends its runs.

Example:
    python -m recipes.papers.ppcan --data_dir=data/Stanford3dDataset_v1.2_Aligned_Version --work_dir=runs/s3dis
"""

from pathlib import Path

import numpy as np
from absl import flags

from pointseg.data_prep.blocks.room_builder import BlockConfig, generate_blocks
from pointseg.data_prep.datasets.reader import discover_clouds
from pointseg.data_prep.datasets.s3dis_collection import collect_rooms
from pointseg.evaluation.config import EvaluationConfig
from pointseg.evaluation.cross_validation import pool_folds
from pointseg.training.config import ORIGINAL_MAX_EPOCH, TrainingConfig
from pointseg.utils import cli
from recipes.papers.experiments import Experiment, define_experiment_flags, run_experiments
from recipes.papers.notebook import write_notebook

_TITLES = {"pointnet": "PointNet", "ppcan": "PPCAN"}
_AREAS = ["6", "5", "4", "3", "2", "1"]  # The paper's test area comes first.
_REPEAT_COUNT = 8
_EVALUATIONS = {
    "sampled": EvaluationConfig("sampled", _REPEAT_COUNT, views=False),
    "all_points": EvaluationConfig(views=False),
}
_POINTS_PER_BLOCK = 40_000  # In one square metre of S3DIS, roughly. It only affects the estimate.


def define_flags() -> None:
    flags.DEFINE_string("data_dir", None, "Raw S3DIS; searched recursively.", required=True)
    flags.DEFINE_list("areas", _AREAS, "The test area of each fold. The paper's tables are for the first.")
    flags.DEFINE_enum("normals_backend", "builtin", ["builtin", "pcl"], "pcl runs python-pcl in a subprocess.")
    define_experiment_flags("runs/ppcan_paper", ORIGINAL_MAX_EPOCH, BlockConfig.num_point)
    cli.register_validator(
        "areas", lambda areas: 0 < len(areas) == len({*areas} & {*_AREAS}), "must be distinct, from 1 to 6"
    )


def create_fold_experiments(work_dir: Path, area: int) -> list[Experiment]:
    """Returns the experiment of each network that tests on `area`."""
    test_paths = discover_clouds(work_dir / "rooms", area, [])
    point_count = sum(len(np.load(path, mmap_mode="r")) for path in test_paths.values())
    sample_count = point_count / flags.FLAGS.num_point + _REPEAT_COUNT * point_count / _POINTS_PER_BLOCK
    configs = (TrainingConfig(model, precision=flags.FLAGS.precision) for model in _TITLES)
    return [
        Experiment(
            work_dir / "blocks",
            work_dir / f"{config.model}_area{area}",
            area,
            config,
            _EVALUATIONS,
            test_paths,
            sample_count,
        )
        for config in configs
    ]


def main() -> None:
    values = flags.FLAGS
    workers = cli.create_worker_pool("data_dir", "work_dir")
    work_dir = Path(values.work_dir)
    collect_rooms(Path(values.data_dir), work_dir / "rooms", workers)
    block_config = BlockConfig(num_point=values.num_point, normals_backend=values.normals_backend)
    generate_blocks(work_dir / "rooms", work_dir / "blocks", block_config, workers)
    folds = [create_fold_experiments(work_dir, int(area)) for area in values.areas]
    if not run_experiments([experiment for fold in folds for experiment in fold]):
        return

    runs, pooled_runs = [], []
    for (model, title), experiments in zip(_TITLES.items(), zip(*folds, strict=True), strict=True):
        log_dirs = [experiment.log_dir.absolute() for experiment in experiments]
        runs.append((title, str(log_dirs[0]), str(log_dirs[0] / "sampled")))
        for protocol in _EVALUATIONS:
            pooled_dir = work_dir.absolute() / f"{model}_pooled" / protocol
            pool_folds([log_dir / protocol for log_dir in log_dirs], pooled_dir)
            pooled_runs.append((title, str(pooled_dir)))
    dumps = {title: dump_dir for title, _, dump_dir in runs}
    write_notebook("ppcan", {"RUNS": runs, "DUMPS": dumps, "POOLED_RUNS": pooled_runs}, work_dir)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
