"""Scoring files that are classified already against reference files, without a model."""

import collections
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointseg.data_prep.datasets.reader import LabelledCloud, ReadOptions
from pointseg.data_prep.labels.class_schema import ClassSchema
from pointseg.evaluation import class_codes
from pointseg.evaluation.outputs import require_no_inputs, stage_outputs, write_disagreements
from pointseg.evaluation.pairing import FilePair, pair_files
from pointseg.evaluation.point_matching import match_points
from pointseg.utils.cloud import UNLABELLED, Array, Cloud
from pointseg.utils.dump_directory import EVALUATION_LOG
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import read
from pointseg.utils.formats.roles import MAX_CLASSES, normalize_field_name
from pointseg.utils.formats.scan import Scan
from pointseg.utils.formats.text.contests import is_class_file
from pointseg.utils.reporting.report import MAX_CLOUDS, REPORT_NAME, Report
from pointseg.utils.reporting.results import METRICS_NAME, EvaluationResult
from pointseg.utils.system.files import format_file_name, write_text
from pointseg.utils.system.parallel import create_progress_bar
from pointseg.utils.units import convert_to_metres

COMPARISON_PROTOCOL = "comparison"
_MAX_SAMPLE_POINTS = 2_000_000  # Of all files together. The report needs them once every class is known.


@dataclasses.dataclass(frozen=True)
class _ReportSample:
    """M points of one file, and the counts of all its predicted codes."""

    name: str
    cloud: Cloud  # In metres, with z up.
    source: Cloud  # In the file's coordinates.
    reference_codes: Array
    predicted_codes: Array
    confidence: Array
    predicted_counts: dict[int, int]


@dataclasses.dataclass
class _Comparison:
    """Accumulates the agreement of file pairs, holding one pair in memory at a time.

    Attributes:
        asprs: Whether the codes are ASPRS's; None until the first pair decides it.
        disagreements_directory: Where to write each file's disagreements, if anywhere.
        sample_size: The number of points of each file to keep for the report.
        counts: The number of scored points by reference code and predicted code.
        unscored_count: The number of other points.
    """

    read_options: ReadOptions
    predicted_field: str | None
    merge_codes: Mapping[int, int]
    asprs: bool | None
    disagreements_directory: Path | None
    sample_size: int
    counts: collections.Counter[tuple[int, int]] = dataclasses.field(default_factory=collections.Counter)
    unscored_count: int = 0
    samples: list[_ReportSample] = dataclasses.field(default_factory=list)

    def get_codes(self) -> set[int]:
        """Returns the codes that scored points have on either side."""
        return {code for code_pair in self.counts for code in code_pair}

    def add_pair(self, pair: FilePair) -> str:
        """Scores `pair`, and returns its line of the log."""
        reference = self.read_options.read_labelled_cloud(pair.reference)
        source = dataclasses.replace(reference.cloud, labels=None)
        cloud = convert_to_metres(source, str(pair.reference), self.read_options.units, self.read_options.up_axis)
        predicted_codes, confidence = self._read_prediction(pair.predicted, reference)
        if self.asprs is None:
            self.asprs = class_codes.has_asprs_codes(reference, cloud.xyz)
        merges = class_codes.resolve_merges(self.merge_codes, self.asprs)
        assert reference.cloud.labels is not None
        reference_codes = class_codes.apply_merges(reference.cloud.labels, merges)
        predicted_codes = class_codes.apply_merges(predicted_codes, merges)
        unscored_mask = class_codes.find_unscored_points(reference, reference_codes, self.asprs)
        unscored_mask |= ~np.isfinite(source.xyz).all(axis=1)
        reference_codes[unscored_mask] = UNLABELLED

        counts = _count_code_pairs(reference_codes[~unscored_mask], predicted_codes[~unscored_mask])
        self.counts.update(counts)
        self.unscored_count += int(unscored_mask.sum())
        if len(self.get_codes()) > MAX_CLASSES:
            raise InputError(
                f"{pair.predicted}: with its reference, it brings the number of codes to {len(self.get_codes())}, "
                f"past the limit of {MAX_CLASSES}; check --label_field and --predicted_field"
            )
        if self.disagreements_directory:
            point_indices = np.arange(len(cloud))
            write_disagreements(
                self.disagreements_directory, pair.name, reference.scan, point_indices, reference_codes, predicted_codes
            )
        sample_size = min(self.sample_size, len(cloud)) if len(self.samples) < MAX_CLOUDS else 0
        indices = np.sort(np.random.default_rng(0).choice(len(cloud), sample_size, replace=False))
        codes, code_counts = np.unique(predicted_codes, return_counts=True)
        sample = _ReportSample(
            name=format_file_name(pair.name),
            cloud=cloud.select(indices),
            source=Cloud(source.xyz[indices], units=source.units),
            reference_codes=reference_codes[indices],
            predicted_codes=predicted_codes[indices],
            confidence=confidence[indices],
            predicted_counts=dict(zip(codes.tolist(), code_counts.tolist(), strict=True)),
        )
        self.samples.append(sample)
        mismatch_count = sum(count for (true, predicted), count in counts.items() if true != predicted)
        return f"{pair.predicted}: {mismatch_count:,} of {counts.total():,} scored points differ from {pair.reference}"

    def _read_prediction(self, path: Path, reference: LabelledCloud) -> tuple[Array, Array]:
        """Returns the (N,) codes and confidence in `path`, in the order of `reference`. Missing confidence is 1."""
        point_count = len(reference.cloud)
        confidence = np.ones(point_count, np.float32)
        if is_class_file(path):
            from pointseg.utils.formats.text.scan import read_labels

            codes = read_labels(path)
            if len(codes) != point_count:
                raise InputError(
                    f"{path}: has {len(codes):,} labels, but {reference.scan.path} has {point_count:,} points"
                )
            return codes, confidence
        scan = read(path)
        field = _select_predicted_field(scan, self.predicted_field)
        if field == reference.field and path.samefile(reference.scan.path):
            raise InputError(f"{path}: is its own reference; to compare two of its fields, give --predicted_field")
        codes = scan.labels(field)
        assert reference.cloud.labels is not None
        point_indices = match_points(reference.scan, scan, reference.cloud.labels, codes)
        if "confidence" in scan.roles:
            confidence = scan[scan.roles["confidence"]][point_indices].astype(np.float32).clip(0, 1)
        return codes[point_indices], confidence


def compare_classifications(
    predicted: str | os.PathLike[str],
    reference: str | os.PathLike[str],
    dump_dir: str | os.PathLike[str],
    *,
    merge_codes: Mapping[int, int] | None = None,
    disagreements: bool = False,
    asprs: bool | None = None,
    predicted_field: str | None = None,
    label_field: str | None = None,
    units: str | None = None,
    up_axis: str | None = None,
    columns: Sequence[str] = (),
    truth_dir: str | None = None,
) -> EvaluationResult:
    """Scores classified files against reference files that have the same points.

    Args:
        predicted: A classified file, or a directory of them.
        reference: The reference file, or a directory of them.
        dump_dir: Receives `metrics.json`, the report and the log. A failed run leaves its content unchanged.
        merge_codes: Codes to replace on both sides, such as `{3: 5, 4: 5}`.
        disagreements: Whether to write each file's differing points to `<name>_disagreements.laz`.
        asprs: Whether the codes are ASPRS's. Default: detected from the first reference file.
        predicted_field: The field of the predicted codes. Default: detected by its name.
        label_field: The field of the reference codes. Default: detected by its name.
        units: The unit of the reference coordinates, for the report. Default: the CRS's, or metres.
        up_axis: "z" or "y".
        columns: The column names of a reference table.
        truth_dir: The directory of US3D's reference class files.

    Raises:
        InputError: The files or their points cannot be paired, or no point can be scored.
    """
    predicted, reference, dump_dir = Path(predicted), Path(reference), Path(dump_dir)
    merges = class_codes.resolve_merges(merge_codes or {}, asprs=False)
    pairs = pair_files(reference, predicted, dump_dir)
    require_no_inputs(dump_dir, [path for pair in pairs for path in (pair.reference, pair.predicted)])
    read_options = ReadOptions(units, up_axis, tuple(columns), label_field, truth_dir).with_default_truth_dir(reference)
    sample_size = _MAX_SAMPLE_POINTS // min(len(pairs), MAX_CLOUDS)

    with stage_outputs(dump_dir) as staging_directory:
        disagreements_directory = staging_directory if disagreements else None
        comparison = _Comparison(read_options, predicted_field, merges, asprs, disagreements_directory, sample_size)
        log_lines = []
        with create_progress_bar("Comparing", len(pairs), "file") as progress_bar:
            for pair in pairs:
                log_lines.append(comparison.add_pair(pair))
                progress_bar.update()
        if not comparison.counts:
            raise InputError(f"{reference}: has no classified point that can be scored; check --label_field")
        schema = class_codes.build_schema(comparison.get_codes(), bool(comparison.asprs))
        confusion = [[comparison.counts[row, column] for column in schema.codes] for row in schema.codes]
        provenance = _serialize_provenance(predicted, reference, comparison, schema)
        names = tuple(pair.name for pair in pairs)
        result = EvaluationResult(COMPARISON_PROTOCOL, schema.classes, np.array([confusion]), names, (provenance,))
        title = format_file_name(f"{predicted.resolve().name} against {reference.resolve().name}")
        _build_report(comparison.samples, schema).save(staging_directory / REPORT_NAME, title, result)
        write_text(staging_directory / EVALUATION_LOG, "".join(f"{line}\n" for line in log_lines))
        result.save(staging_directory / METRICS_NAME)
    return result


def _select_predicted_field(scan: Scan, requested_name: str | None) -> str:
    """Returns the field that `predict` or another classifier wrote. The file may still hold the ground truth too."""
    try:
        if requested_name:
            return scan.label_field(requested_name)
        names = {normalize_field_name(name): name for name in scan.names}
        if "predictedlabel" in names:
            return names["predictedlabel"]
        if scan.is_asprs_field("classification") and len(scan) and scan["classification"].max() > 1:
            return "classification"
        return scan.label_field()
    except InputError as error:
        raise InputError(str(error).replace("--label_field", "--predicted_field")) from error


def _count_code_pairs(reference_codes: Array, predicted_codes: Array) -> collections.Counter[tuple[int, int]]:
    """Counts the points of each pair of (N,) non-negative `reference_codes` and (N,) `predicted_codes`."""
    keys, counts = np.unique(
        (reference_codes.astype(np.int64) << 32) + predicted_codes - UNLABELLED, return_counts=True
    )
    code_pairs = ((key >> 32, key % 2**32 + UNLABELLED) for key in keys.tolist())
    return collections.Counter(dict(zip(code_pairs, counts.tolist(), strict=True)))


def _build_report(samples: list[_ReportSample], schema: ClassSchema) -> Report:
    report = Report(schema.legend, len(samples))
    for sample in samples:
        counts = [sample.predicted_counts.get(code, 0) for code in schema.codes]
        counts.append(sum(sample.predicted_counts.values()) - sum(counts))
        predicted = schema.to_indices(sample.predicted_codes)
        ground_truth = np.where(sample.reference_codes < 0, UNLABELLED, schema.to_indices(sample.reference_codes))
        report.add(
            sample.name, sample.cloud, predicted, sample.confidence, ground_truth, np.array(counts), sample.source
        )
    return report


def _serialize_provenance(
    predicted: Path, reference: Path, comparison: _Comparison, schema: ClassSchema
) -> dict[str, Any]:
    """Returns this run's entry of `models` in `metrics.json`. It has no network and no training."""
    return {
        "path": str(predicted),
        "network": None,
        "evaluation": {
            "reference": str(reference),
            "codes": dict(zip(schema.classes, schema.codes, strict=True)),
            "asprs": schema.asprs,
            "merge_codes": sorted(map(list, comparison.merge_codes.items())),
            "unscored_points": comparison.unscored_count,
        },
        "scored_rooms_seen_in_training": [],
        "training": {},
    }
