"""Trains and scores the runs of a paper, resumably, after estimating how long that takes."""

import dataclasses
import datetime
import itertools
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from absl import flags

from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.data_prep.planning.heuristics import HoldoutSpec
from pointseg.data_prep.planning.plan import CloudOptions
from pointseg.evaluation.config import EvaluationConfig
from pointseg.evaluation.evaluator import evaluate
from pointseg.models.ops import runtime
from pointseg.models.storage.model_file import MODEL_NAME, read_spec
from pointseg.training.checkpoint import TrainingProgress
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.launcher import train
from pointseg.training.preparation import PreparedRun, prepare_run
from pointseg.training.state import VALIDATION_COST_RATIO, TrainingState
from pointseg.utils import cli
from pointseg.utils.reporting.results import METRICS_NAME, EvaluationResult

_TIMED_STEP_COUNT = 3  # The first includes compilation.


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One run and its evaluations.

    Attributes:
        evaluations: By the name of its dump directory in `log_dir`.
        test_paths: The files to score, by cloud name.
        test_sample_count: The approximate number of samples in all the evaluations together.
    """

    blocks_dir: Path
    log_dir: Path
    held_out: HoldoutSpec
    config: TrainingConfig
    evaluations: Mapping[str, EvaluationConfig]
    test_paths: dict[str, Path]
    test_sample_count: float
    read_options: ReadOptions | None = None

    def train_and_score(self, criteria: StoppingCriteria, gpu: int) -> None:
        """Resumes training, then repeats each evaluation that is missing or that scored an earlier model."""
        train(self.blocks_dir, self.log_dir, self.held_out, self.config, criteria, gpu)
        for name, config in self.evaluations.items():
            if not self.is_scored(name):
                config = dataclasses.replace(config, gpu=gpu, precision=self.config.precision)
                evaluate(self.log_dir, self.test_paths, self.log_dir / name, config, read_options=self.read_options)

    def is_scored(self, evaluation_name: str) -> bool:
        metrics_path = self.log_dir / evaluation_name / METRICS_NAME
        if not (metrics_path.exists() and (self.log_dir / MODEL_NAME).exists()):
            return False
        (model,) = EvaluationResult.load(metrics_path).models
        return bool(model["training"]["steps"] == read_spec(self.log_dir / MODEL_NAME).training["steps"])


def define_experiment_flags(default_work_dir: str, default_max_epoch: int, default_num_point: int) -> None:
    flags.DEFINE_string("work_dir", default_work_dir, "Receives the blocks, the runs and the executed notebook.")
    flags.DEFINE_bool("estimate_only", False, "Stop after preparing the blocks and estimating the time.")
    with cli.group_flags("Smaller experiments"):
        flags.DEFINE_integer("max_epoch", default_max_epoch, "Each run's budget in epochs.", lower_bound=1)
        flags.DEFINE_integer("max_steps", None, "Each run's budget in steps, instead.", lower_bound=1)
        flags.DEFINE_integer("num_point", default_num_point, "Points drawn from each block.", 1, 2**17)
    cli.define_worker_flags()
    cli.define_device_flags()


def get_stopping_criteria() -> StoppingCriteria:
    values = flags.FLAGS
    return StoppingCriteria(None if values.max_steps else values.max_epoch, max_steps=values.max_steps)


def run_experiments(experiments: Sequence[Experiment]) -> bool:
    """Prints an estimate of the remaining time. Unless --estimate_only is set, runs `experiments` and returns True."""
    criteria, gpu = get_stopping_criteria(), flags.FLAGS.gpu
    remaining_time = datetime.timedelta(seconds=round(estimate_seconds(experiments, criteria, gpu)))
    plural_suffix = "s" * (len(experiments) > 1)
    print(f"Estimated time to finish {len(experiments)} run{plural_suffix}: {remaining_time}", flush=True)
    if flags.FLAGS.estimate_only:
        return False
    for experiment in experiments:
        experiment.train_and_score(criteria, gpu)
    return True


def estimate_seconds(experiments: Sequence[Experiment], criteria: StoppingCriteria, gpu: int) -> float:
    """Times a step of each unfinished network, and extrapolates to the remaining training and evaluation."""
    step_seconds: dict[str, float] = {}
    total_seconds = 0.0
    for experiment in experiments:
        arguments = experiment.blocks_dir, experiment.log_dir, experiment.held_out, experiment.config, CloudOptions()
        with prepare_run(*arguments) as run:
            loader = run.training_loader
            progress = run.checkpoint.progress if run.checkpoint else TrainingProgress()
            step_count = max(TrainingState(progress, criteria, loader.batch_count, 0, 0).final_step - progress.step, 0)
            if not step_count and all(map(experiment.is_scored, experiment.evaluations)):
                continue
            network = repr((run.spec.network, run.spec.options))
            if network not in step_seconds:
                step_seconds[network] = _measure_step_seconds(run, gpu)
            validation_count = math.ceil(step_count / loader.batch_count) * len(run.validation_loader)
            inference_batch_count = (validation_count + experiment.test_sample_count) / loader.batch_size
            total_seconds += step_seconds[network] * (step_count + VALIDATION_COST_RATIO * inference_batch_count)
    return total_seconds


def _measure_step_seconds(run: PreparedRun, gpu: int) -> float:
    dtype_policy = runtime.initialize_tensorflow(gpu, run.config.precision, 1, run.training_loader.batch_size)
    from pointseg.training.distributed.replicas import Replicas
    from pointseg.training.worker import TrainingWorker

    worker = TrainingWorker(run, dtype_policy, Replicas())
    batches = itertools.chain.from_iterable(worker.iterate_batches(epoch, 0) for epoch in itertools.count())
    end_times = []
    for batch in itertools.islice(batches, _TIMED_STEP_COUNT):
        worker.trainer.step(*batch, learning_rate=0.0, bn_decay=0.0)
        end_times.append(time.perf_counter())
    return (end_times[-1] - end_times[0]) / (_TIMED_STEP_COUNT - 1)
