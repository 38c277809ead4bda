"""Scoring one labelled file, and writing its dumps."""

import dataclasses
import logging
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.data_prep.labels.class_schema import ClassSchema
from pointseg.data_prep.planning.split import HeldOutRegion
from pointseg.data_prep.sampling import MIN_BLOCK_POINTS, create_named_generator
from pointseg.evaluation.config import EvaluationConfig
from pointseg.evaluation.dataset_formats import get_format_up_axis, write_submission
from pointseg.evaluation.outputs import write_disagreements
from pointseg.inference.options import InputClasses, convert_scan
from pointseg.inference.pipeline import Pipeline, PipelineOutput
from pointseg.inference.preprocessing import PipelineInput
from pointseg.utils.asprs import VEGETATION_CODES, AsprsClass
from pointseg.utils.cloud import UNLABELLED, Array, Cloud
from pointseg.utils.formats.scan import Scan
from pointseg.utils.reporting.dumps import PredictionDump
from pointseg.utils.reporting.metrics import Scores, compute_confusion_matrix, compute_total_loss
from pointseg.utils.reporting.report import Report
from pointseg.utils.reporting.views import save_comparison
from pointseg.utils.system.files import format_file_name

_logger = logging.getLogger(__name__)
_matplotlib_lock = threading.Lock()  # Matplotlib is not thread-safe.


@dataclasses.dataclass
class FileScores:
    """What one file adds to an evaluation. All but `confusions` describe the first repeat.

    Attributes:
        report: A report of this file alone.
        confusions: A (classes, classes) confusion matrix for each repeat.
        log_lines: Its lines of the evaluation's log.
        dump_name: The name of its `_pred.txt` file.
        vote_count: The number of passes that were averaged.
    """

    report: Report
    confusions: list[Array] = dataclasses.field(default_factory=list)
    log_lines: Sequence[str] = ()
    dump_name: str = ""
    vote_count: int = 1


@dataclasses.dataclass(frozen=True)
class CloudScorer:
    """Scores files and writes their dumps to `output_directory`. It is thread-safe.

    Attributes:
        schema: The classes to score: those that the pipeline writes, after any merges.
        file_count: The number of files in the evaluation, which share the report's point budget.
    """

    pipeline: Pipeline
    schema: ClassSchema
    read_options: ReadOptions
    config: EvaluationConfig
    output_directory: Path
    file_count: int

    def score_file(self, name: str, path: Path, held_out_region: HeldOutRegion | None) -> FileScores:
        """Scores the file, or only its `held_out_region` if that is given."""
        schema = self.schema
        scan, labelled_cloud, label_field = self.read_options.read_labelled_cloud(path)
        if "confidence" in scan.roles:
            _logger.warning("%s: has been through a model; make sure that %s is the ground truth", path, label_field)
        up_axis = self.read_options.up_axis or get_format_up_axis(scan)
        source = PipelineInput(str(path), _hide_ground_truth(scan, labelled_cloud), self.read_options.units, up_axis)
        cloud = source.convert_to_metres()
        true_codes = labelled_cloud.labels
        assert true_codes is not None
        if held_out_region:
            true_codes = np.where(held_out_region.contains_points(cloud.xyz), true_codes, UNLABELLED)

        scores = FileScores(Report(schema.legend, self.file_count))
        for repeat_index, output in enumerate(self._predict_repeats(name, source)):
            point_indices = output.prediction.point_indices
            predicted_codes, confidence = output.dimensions["label"], output.dimensions["confidence"]
            predicted = schema.to_indices(predicted_codes)
            ground_truth = np.where(predicted < 0, UNLABELLED, schema.to_indices(true_codes[point_indices]))
            scores.confusions.append(compute_confusion_matrix(ground_truth, predicted, schema.num_classes))
            if repeat_index:
                continue
            scores.vote_count = output.prediction.vote_count
            total_loss = compute_total_loss(output.prediction.log_probabilities, self._to_network_indices(ground_truth))
            scores.log_lines = self._format_scores(path, Scores(scores.confusions[0]), total_loss)
            points = cloud.select(point_indices)
            rgb = np.zeros((len(points), 3), np.uint8) if points.rgb is None else points.rgb
            merged_codes = np.where(ground_truth < 0, true_codes[point_indices], schema.to_codes(ground_truth))
            input_xyz = labelled_cloud.xyz[point_indices]
            dump = PredictionDump(name, input_xyz, rgb, confidence, predicted_codes, merged_codes)
            scores.dump_name = self._save_dump(dump, points).name
            if self.config.protocol == "all_points":
                write_submission(self.output_directory, name, scan, predicted_codes)
            if self.config.disagreements:
                scored_indices, rows = np.unique(point_indices, return_index=True)  # A draw may repeat a point.
                codes = schema.to_codes(ground_truth[rows]), schema.to_codes(predicted[rows])
                write_disagreements(self.output_directory, name, scan, scored_indices, *codes)
            source_points = Cloud(input_xyz, units=labelled_cloud.units)
            scores.report.add(format_file_name(name), points, predicted, confidence, ground_truth, source=source_points)
        return scores

    def _to_network_indices(self, class_indices: Array) -> Array:
        """Maps (N,) `class_indices` of `schema` to the network's outputs, which may have one class of vegetation."""
        codes = self.schema.to_codes(class_indices)
        if self.pipeline.spec.vegetation_heights is not None:
            codes[np.isin(codes, VEGETATION_CODES)] = AsprsClass.HIGH_VEGETATION
        return self.pipeline.spec.dataset.to_indices(codes)

    def _predict_repeats(self, name: str, source: PipelineInput) -> Iterable[PipelineOutput]:
        if self.config.protocol == "all_points":
            return [self.pipeline.predict_cloud(source)]
        # The final 1 makes these draws independent of those of data preparation with the same seed.
        generators = (
            create_named_generator(format_file_name(name), self.config.seed, repeat_index, 1)
            for repeat_index in range(self.config.repeats)
        )
        return self.pipeline.predict_sampled_points(source, generators)

    def _format_scores(self, path: Path, scores: Scores, total_loss: float) -> list[str]:
        if not scores.points.any():
            other_cause = f", or no block of {MIN_BLOCK_POINTS} points" if self.config.protocol == "sampled" else ""
            _logger.warning("%s: not scored, because it has no point of the model's classes%s", path, other_cause)
        mean_loss = scores.average_over_points(total_loss)
        return [f"eval mean loss: {mean_loss:f}", f"eval accuracy: {scores.overall_accuracy:f}"]

    def _save_dump(self, dump: PredictionDump, points: Cloud) -> Path:
        """Writes the configured views of `points`, which are those of `dump` in metres; then `dump`, at the result."""
        schema = self.schema
        predicted_colors = schema.to_colors(schema.to_indices(dump.predicted))
        true_colors = schema.to_colors(schema.to_indices(dump.truth))
        if self.config.visu:
            dump.save_obj(self.output_directory, predicted_colors, true_colors)
        if self.config.views:
            panels = {} if points.rgb is None else {"colour": points.rgb}
            panels |= {"truth": true_colors, "prediction": predicted_colors}
            image_path = self.output_directory / f"{dump.room}.png"
            with _matplotlib_lock:
                save_comparison(image_path, format_file_name(dump.room), points.xyz, panels, schema.legend)
        return dump.save(self.output_directory)


def _hide_ground_truth(scan: Scan, labelled_cloud: Cloud) -> Cloud:
    """Returns the pipeline's input without any class, not even noise: a preserved class would score against itself.

    Withheld flags are not ground truth, so those points are excluded from the features, as in `predict`.
    """
    classes_and_withheld = scan.get_classes_and_withheld()
    if classes_and_withheld is None or not classes_and_withheld[1].any():
        return dataclasses.replace(labelled_cloud, labels=None)
    withheld_mask = classes_and_withheld[1]
    cloud = convert_scan(scan, InputClasses(np.full(len(scan), UNLABELLED, np.int16), withheld_mask, withheld_mask))
    return dataclasses.replace(cloud, labels=None)
