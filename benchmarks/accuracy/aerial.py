"""Scores an airborne model beside PDAL's SMRF on surveys that it has not seen, with their classes cleared.

Example:
  python -m benchmarks.accuracy.aerial --surveys_dir=data/surveys/val --isprs_dir=data/isprs_filter_test
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import laspy
import numpy as np
import rasterio
from absl import flags

import pointseg
from benchmarks.accuracy.survey_scores import CLASS_CODES, Reference, summarize_scores
from benchmarks.speed.measurement import print_table_header, print_table_row, run_peer
from pointseg.utils import cli
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import Array

_CALIBRATION_BIN_COUNT = 15
_MIN_NOISE_DEPTH = 1.0  # Metres.
_COLUMNS = ("ground_error", "false_water", "false_building", *CLASS_CODES, "mean_iou", "terrain_rmse_cm")


class Comparison(NamedTuple):
    name: str
    las: laspy.LasData  # With the producer's classes.
    prediction: pointseg.Labelling
    smrf_codes: Array


def define_flags() -> None:
    flags.DEFINE_string("surveys_dir", None, "Classified .laz files in metres; searched recursively.", required=True)
    flags.DEFINE_string("isprs_dir", None, "The samples of the ISPRS filter test, with class 2 for ground.")
    flags.DEFINE_string("model_path", "aerial", "The model to score.")
    flags.DEFINE_string("pdal", "pdal", "The PDAL executable.")


def classify_files(input_dir: Path) -> Iterator[Comparison]:
    segmenter = pointseg.load(flags.FLAGS.model_path)
    with tempfile.TemporaryDirectory() as smrf_dir:
        run_peer("pdal_ground.py", f"--input_dir={input_dir}", f"--output_dir={smrf_dir}", f"--pdal={flags.FLAGS.pdal}")
        for path in sorted(input_dir.rglob("*.laz")):
            cleared = laspy.read(path)
            cleared.classification = np.zeros(len(cleared), np.uint8)
            name = path.relative_to(input_dir)
            smrf_codes = np.asarray(laspy.read(smrf_dir / name).classification)
            yield Comparison(str(name.with_suffix("")), laspy.read(path), segmenter.predict(cleared), smrf_codes)


def derive_terrain(xyz: Array, codes: Array) -> Array:
    """Returns the 1 m terrain model of the points `xyz` with the classes `codes`; NaN outside the survey."""
    with tempfile.TemporaryDirectory() as directory:
        pointseg.write(Path(directory, "points.las"), pointseg.Cloud(xyz, labels=codes))
        pointseg.derive_products(Path(directory, "points.las"), directory, ["dtm"], 1.0)
        with rasterio.open(Path(directory, "dtm.tif")) as dataset:
            return np.asarray(dataset.read(1, masked=True).filled(np.nan))


def compute_calibration_error(confidence: Array, is_correct: Array) -> float:
    """Returns the expected calibration error, over bins of equal width."""
    bins = np.minimum((confidence * _CALIBRATION_BIN_COUNT).astype(int), _CALIBRATION_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(confidence))


def print_scores(name: str, scores: dict[str, float]) -> None:
    print_table_row(name, *(f"{scores[column]:.2f}" if column in scores else "" for column in _COLUMNS))


def score_surveys(surveys_dir: Path) -> None:
    model_scores, smrf_scores = list[dict[str, float]](), list[dict[str, float]]()
    confidences, hits, noise_hits = [], [], []
    print_table_header("File", *_COLUMNS)
    for name, las, (labels, confidence), smrf_codes in classify_files(surveys_dir):
        xyz, codes = las.xyz, np.asarray(las.classification)
        reference, reference_terrain = Reference.from_points(xyz, codes), derive_terrain(xyz, codes)
        for predicted_codes, file_scores in ((labels, model_scores), (smrf_codes, smrf_scores)):
            terrain_errors = derive_terrain(xyz, predicted_codes) - reference_terrain
            terrain_rmse = 100 * float(np.sqrt(np.nanmean(terrain_errors**2)))
            file_scores.append(reference.score_prediction(predicted_codes) | {"terrain_rmse_cm": terrain_rmse})
        print_scores(name, model_scores[-1])
        print_scores(f"{name}, SMRF", {key: smrf_scores[-1][key] for key in ("ground_error", "terrain_rmse_cm")})
        confidences.append(confidence[reference.is_known])
        hits.append(reference.find_correct_points(labels)[reference.is_known])
        is_deep_noise = (codes == AsprsClass.LOW_NOISE) & (reference.heights < -_MIN_NOISE_DEPTH)
        noise_hits.append(labels[is_deep_noise] == AsprsClass.LOW_NOISE)
    print_scores("Mean", summarize_scores(model_scores))
    print_scores("Mean, SMRF", {key: summarize_scores(smrf_scores)[key] for key in ("ground_error", "terrain_rmse_cm")})
    calibration_error = compute_calibration_error(np.concatenate(confidences), np.concatenate(hits))
    is_noise_detected = np.concatenate(noise_hits)
    print(f"\nExpected calibration error: {calibration_error:.4f}")
    print(
        f"Low noise deeper than {_MIN_NOISE_DEPTH:g} m: {is_noise_detected.sum()} of {len(is_noise_detected)} detected"
    )


def score_filter_test(isprs_dir: Path) -> None:
    """Prints the total error: the percentage of all points that are on the wrong side of ground and not ground."""
    errors = []
    print_table_header("Sample", "Model", "SMRF")
    for name, las, prediction, smrf_codes in classify_files(isprs_dir):
        is_ground = np.asarray(las.classification) == AsprsClass.GROUND
        errors.append(
            [100 * np.mean(is_ground != (codes == AsprsClass.GROUND)) for codes in (prediction.labels, smrf_codes)]
        )
        print_table_row(name, *(f"{error:.2f}" for error in errors[-1]))
    print_table_row("Mean", *(f"{error:.2f}" for error in np.mean(errors, axis=0)))


def main() -> None:
    score_surveys(Path(flags.FLAGS.surveys_dir))
    if flags.FLAGS.isprs_dir:
        print()
        score_filter_test(Path(flags.FLAGS.isprs_dir))


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
