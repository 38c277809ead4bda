"""Measures the training and inference time per block of the networks that train on HDF5 blocks."""

from pathlib import Path

from benchmarks.speed.measurement import measure_median_seconds, measure_pointseg
from pointseg.inference.engines.base import InferenceRunner
from pointseg.inference.segmenter import Segmenter
from pointseg.training.checkpoint import Checkpoint
from pointseg.utils.cloud import Array

_EPOCH_COUNT = 2  # Only the last epoch is timed, since the first includes tracing and compilation.


def measure_training(work_dir: Path, network: str, batch_size: int) -> tuple[float, float]:
    """Trains `network` on `work_dir`/blocks into `work_dir`/`network`.

    Returns:
        The milliseconds per block of a whole epoch, including its test pass and saving, and the peak memory in GB.
    """
    train_flags = [f"--model={network}", f"--batch_size={batch_size}", f"--max_epoch={_EPOCH_COUNT}", "--gpu=-1"]
    measurement = measure_pointseg(work_dir, "train", "--data_dir=blocks", f"--log_dir={network}", *train_flags)
    start_time = max(timestamp for timestamp, line in measurement.output_lines if "* EPOCH" in line)
    end_time = max(timestamp for timestamp, line in measurement.output_lines if "Model saved" in line)
    blocks_per_epoch = Checkpoint.load(work_dir / network).progress.step / _EPOCH_COUNT * batch_size
    return 1000 * (end_time - start_time) / blocks_per_epoch, measurement.peak_gigabytes


def measure_inference(model_path: Path, features: Array, run_count: int) -> float:
    """Returns the median milliseconds per block over `run_count` passes through the (B, N, C) `features`."""
    segmenter = Segmenter(model_path, gpu=-1)
    runner = InferenceRunner(segmenter.spec, segmenter.engine)
    return (
        1000
        * measure_median_seconds(lambda: list(runner.map(features, lambda block: block)), run_count)
        / len(features)
    )
