"""Scoring a model on labelled clouds."""

import contextlib
import dataclasses
import logging
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.data_prep.planning.split import HeldOutRegion
from pointseg.data_prep.planning.training_files import find_training_overlap
from pointseg.evaluation.class_codes import merge_classes
from pointseg.evaluation.cloud_scorer import CloudScorer, FileScores
from pointseg.evaluation.config import EvaluationConfig
from pointseg.evaluation.outputs import require_no_inputs, stage_outputs
from pointseg.inference.options import LabelingOptions
from pointseg.inference.segmenter import Segmenter
from pointseg.utils.dump_directory import EVALUATION_LOG
from pointseg.utils.errors import InputError
from pointseg.utils.reporting.logs import LogWriter
from pointseg.utils.reporting.metrics import Scores
from pointseg.utils.reporting.report import REPORT_NAME, Report
from pointseg.utils.reporting.results import METRICS_NAME, EvaluationResult
from pointseg.utils.system.files import format_file_name, write_text
from pointseg.utils.system.parallel import create_progress_bar, get_cpu_count, map_within_budget

_POINTS_IN_PROGRESS_PER_CPU = 1_500_000  # Bounds the memory of concurrent files. A larger file runs alone.
# These bound a file's point count by its size.
_MIN_LAZ_BYTES_PER_POINT = 4
_MIN_BYTES_PER_POINT = 20
_logger = logging.getLogger(__name__)


class _Selection(NamedTuple):
    """The files to score."""

    paths: dict[str, Path]  # By cloud name.
    held_out_regions: dict[str, HeldOutRegion]  # For the clouds of which only a part is scored.
    training_names: list[str]  # The clouds whose training points are scored.


def evaluate(
    model_path: Path,
    cloud_paths: dict[str, Path],
    dump_dir: Path,
    config: EvaluationConfig,
    output_filelist: Path | None = None,
    read_options: ReadOptions | None = None,
) -> EvaluationResult:
    """Scores a model with the pipeline that `predict` uses, including its postprocessing.

    Args:
        model_path: As for `pointseg.load`.
        cloud_paths: The labelled files, by cloud name.
        dump_dir: Receives the dumps, log, report and `metrics.json`. A failed run leaves its content unchanged.
        config: The protocol and the outputs.
        output_filelist: A file in which to list the `_pred.txt` files.
        read_options: How to interpret the files. The label field defaults to the one used in training.
    """
    require_no_inputs(dump_dir, cloud_paths.values())
    segmenter = Segmenter(model_path, config.gpu, config.precision, config.num_point, config.batch_size, config.votes)
    schema = merge_classes(segmenter.spec.output_schema, dict(config.merge_codes))
    network_schema = segmenter.spec.dataset
    if config.no_clutter and "clutter" not in network_schema.classes:
        raise InputError(f"{segmenter.path}: has no class named clutter, which --no_clutter needs")
    excluded_class_index = network_schema.classes.index("clutter") if config.no_clutter else None
    postprocessor = LabelingOptions().create_postprocessor(segmenter.spec)
    pipeline = segmenter.create_pipeline(dataclasses.replace(postprocessor, excluded_class_index=excluded_class_index))
    read_options = read_options or ReadOptions()
    label_field = read_options.label_field or segmenter.spec.training.get("label_field")
    read_options = dataclasses.replace(read_options, label_field=label_field)
    selection = _select_files(segmenter, cloud_paths, read_options, config.held_out)

    with stage_outputs(dump_dir) as staging_directory:
        log = LogWriter(staging_directory / EVALUATION_LOG)
        log.log_flags(vars(config) | {"model_path": segmenter.path, "dump_dir": dump_dir})
        log("Model restored.")
        report = Report(schema.legend, len(selection.paths))
        scorer = CloudScorer(pipeline, schema, read_options, config, staging_directory, len(selection.paths))
        confusions = np.zeros((config.repeats, schema.num_classes, schema.num_classes), np.int64)
        dump_names, vote_counts = [], {}
        with contextlib.closing(_score_files(segmenter, scorer, selection)) as results:
            for name, scores in results:
                confusions += scores.confusions
                log(*scores.log_lines)
                report.merge_summary(scores.report.view(with_points=True))
                dump_names.append(scores.dump_name)
                if scores.vote_count > 1:
                    vote_counts[name] = scores.vote_count
        if not confusions.any():
            path = selection.paths[name]
            raise InputError(f"{path}: neither it nor any other listed file has a point that can be scored")
        log(f"all room eval accuracy: {Scores(confusions[0]).overall_accuracy:f}")
        provenance = _serialize_provenance(segmenter, selection, config, vote_counts)
        result = EvaluationResult(
            config.protocol, schema.classes, confusions, tuple(selection.paths), (provenance,), config.no_clutter
        )
        report.save(staging_directory / REPORT_NAME, f"Scores of {format_file_name(segmenter.path.name)}", result)
        result.save(staging_directory / METRICS_NAME)
        if output_filelist:
            write_text(output_filelist, "".join(f"{dump_dir / name}\n" for name in dump_names))
    return result


def _score_files(segmenter: Segmenter, scorer: CloudScorer, selection: _Selection) -> Generator[tuple[str, FileScores]]:
    """Yields each file's name and scores in order. Several overlap, so that reading and writing leave no core idle."""

    def score_file(name: str) -> tuple[str, FileScores]:
        return name, scorer.score_file(name, selection.paths[name], selection.held_out_regions.get(name))

    def estimate_load(name: str) -> float:
        path = selection.paths[name]
        # TensorFlow redirects stderr while it starts, which would hide the warnings about other files.
        if segmenter.must_start_tensorflow or not path.is_file():
            return 1
        bytes_per_point = _MIN_LAZ_BYTES_PER_POINT if path.suffix.lower() == ".laz" else _MIN_BYTES_PER_POINT
        return path.stat().st_size / bytes_per_point / (_POINTS_IN_PROGRESS_PER_CPU * get_cpu_count())

    results = map_within_budget(score_file, selection.paths, estimate_load, get_cpu_count())
    with (
        create_progress_bar("Evaluating", len(selection.paths), "file") as progress_bar,
        threadpool_limits(1, "blas"),  # Otherwise each file would restore BLAS's threads on finishing.
        contextlib.closing(results),
    ):
        for result in results:
            yield result
            progress_bar.update()


def _select_files(
    segmenter: Segmenter, cloud_paths: dict[str, Path], read_options: ReadOptions, held_out_only: bool
) -> _Selection:
    training = segmenter.spec.training
    training_names, regions, skipped_names = find_training_overlap(training, cloud_paths, read_options)
    if not held_out_only:
        if training_names:
            message = "%s: was trained on %d of these files, such as %s; --held_out scores only the rest"
            _logger.warning(message, segmenter.path, len(training_names), training_names[0])
        return _Selection(cloud_paths, {}, training_names)
    if not training:
        raise InputError(f"{segmenter.path}: does not record what it was trained on, which --held_out needs")
    excluded_names = set(training_names) - regions.keys()
    if len(skipped_names) < len(cloud_paths):  # Otherwise scoring the first file reports why it has no labels.
        excluded_names.update(skipped_names)
    held_out_paths = {name: path for name, path in cloud_paths.items() if name not in excluded_names}
    if not held_out_paths:
        raise InputError(f"{segmenter.path}: was trained on all of these files, so --held_out leaves none")
    return _Selection(held_out_paths, {name: regions[name] for name in held_out_paths if name in regions}, [])


def _serialize_provenance(
    segmenter: Segmenter, selection: _Selection, config: EvaluationConfig, vote_counts: dict[str, int]
) -> dict[str, Any]:
    """Returns this run's entry of `models` in `metrics.json`."""
    sampling = segmenter.spec.sampling
    return {
        "path": str(segmenter.path),
        "network": segmenter.spec.network,
        "evaluation": {
            "precision": segmenter.engine.precision,
            "seed": config.seed,
            "merge_codes": sorted(map(list, config.merge_codes)),
            "votes": vote_counts,
            "block_size": sampling.block_size,
            "num_point": sampling.num_point,
            "unit": sampling.unit,
        },
        "scored_rooms_seen_in_training": selection.training_names,
        "scored_only_in_held_out_region": sorted(selection.held_out_regions),
        "training": segmenter.spec.training,
    }
