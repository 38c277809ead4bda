"""Runs one experiment through the command line, and stores its training log and metrics."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from absl import flags

from pointseg.utils import cli
from pointseg.utils.reporting.logs import TRAINING_LOG
from pointseg.utils.reporting.results import METRICS_NAME


def define_experiment_flags(run_names: Collection[str], default_results_dir: str) -> None:
    """Defines --work_dir, --results_dir, and --runs, which selects from `run_names`."""
    flags.DEFINE_string("work_dir", "runs", "Output directory for blocks, models and dumps.")
    flags.DEFINE_string("results_dir", default_results_dir, "Output directory for logs and metrics; see --runs.")
    flags.DEFINE_list("runs", list(run_names), "The runs to execute, in order. Those in --results_dir are skipped.")
    cli.register_validator("runs", lambda runs: set(runs) <= set(run_names), f"must be from {', '.join(run_names)}")


def run_pointseg(*arguments: str) -> None:
    """Prints and runs `pointseg *arguments`; exits with its status if it fails."""
    print(f"$ pointseg {shlex.join(arguments)}", flush=True)
    if exit_status := subprocess.run([sys.executable, "-m", "pointseg", *arguments]).returncode:
        sys.exit(exit_status)


def run_experiment(name: str, train_flags: Sequence[str], evaluations: Mapping[str, Sequence[str]]) -> None:
    """Trains and evaluates one model, unless --results_dir already contains the run.

    Args:
        name: The run's subdirectory in --work_dir and in --results_dir.
        train_flags: The flags of train.py, without --log_dir.
        evaluations: For each evaluation's name, the flags of evaluate.py, without --model_path and --dump_dir.
    """
    log_dir = Path(flags.FLAGS.work_dir, name)
    result_dir = Path(flags.FLAGS.results_dir, name)
    if (result_dir / TRAINING_LOG).exists():
        print(f"{result_dir}: already complete; skipping")
        return
    run_pointseg("train", f"--log_dir={log_dir}", *train_flags)
    for evaluation, evaluate_flags in evaluations.items():
        run_pointseg("evaluate", f"--model_path={log_dir}", f"--dump_dir={log_dir / evaluation}", *evaluate_flags)
        (result_dir / evaluation).mkdir(parents=True, exist_ok=True)
        shutil.copy(log_dir / evaluation / METRICS_NAME, result_dir / evaluation)
    shutil.copy(log_dir / TRAINING_LOG, result_dir)  # Copied last, since it marks the run as complete.
