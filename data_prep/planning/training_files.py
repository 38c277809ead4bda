"""The files that a model was trained on, as its `training` record identifies them by content."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pointseg.data_prep.datasets.content_fingerprint import ContentFingerprint
from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.data_prep.planning.split import HeldOutRegion
from pointseg.utils.errors import InputError, NoLabelsError

TRAINING_FILES_KEY = "training_files"


class TrainingFile(NamedTuple):
    """A file whose points were trained on, except those in `held_out_region`."""

    fingerprint: ContentFingerprint
    held_out_region: HeldOutRegion | None


class TrainingOverlap(NamedTuple):
    """How a set of files relates to a model's training data."""

    training_names: list[str]  # The files with any training point.
    held_out_regions: dict[str, HeldOutRegion]  # The part without training points, for those files that have one.
    skipped_names: list[str]  # The files that training would skip: unlabelled ones, and duplicates of earlier ones.


def parse_training_files(training_record: Mapping[str, Any]) -> list[TrainingFile]:
    """Returns the files in a model's `training_record`. A model of release 0.1.0 lists none."""
    try:
        return [
            TrainingFile(
                ContentFingerprint.from_json(entry["fingerprint"]),
                HeldOutRegion.from_json(entry["held_out_region"]) if entry["held_out_region"] else None,
            )
            for entry in training_record.get(TRAINING_FILES_KEY, ())
        ]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the model's training.{TRAINING_FILES_KEY} is invalid: {error!r}") from error


def find_training_file(files: Iterable[TrainingFile], fingerprint: ContentFingerprint) -> TrainingFile | None:
    """Returns the entry of `files` with `fingerprint`. Of several, only a region that all held out remains."""
    regions = {file.held_out_region for file in files if file.fingerprint.matches(fingerprint)}
    return TrainingFile(fingerprint, regions.pop() if len(regions) == 1 else None) if regions else None


def find_training_overlap(
    training_record: Mapping[str, Any], paths: Mapping[str, Path], read_options: ReadOptions
) -> TrainingOverlap:
    """Finds the files that a model was trained on: by content, or else by name, which also covers an edited file.

    Args:
        training_record: The model's `training` record.
        paths: The files by name. They are read only if the record has fingerprints.
        read_options: How to read them.
    """
    regions: dict[str, HeldOutRegion | None] = dict.fromkeys(paths.keys() & training_record.get("rooms", ()))
    for name, stored_region in training_record.get("held_out_regions", {}).items():
        if name in paths:
            regions[name] = HeldOutRegion.from_json(stored_region)
    skipped_names = []
    fingerprints: list[ContentFingerprint] = []
    if training_files := parse_training_files(training_record):
        for name, path in paths.items():
            try:
                labelled = read_options.read_labelled_cloud(path)
            except NoLabelsError:
                skipped_names.append(name)
                continue
            fingerprint = ContentFingerprint.from_xyz(labelled.cloud.xyz)
            if match := find_training_file(training_files, fingerprint):
                regions[name] = match.held_out_region
            if labelled.is_unclassified() or any(map(fingerprint.matches, fingerprints)):
                skipped_names.append(name)
            else:
                fingerprints.append(fingerprint)
    held_out_regions = {name: region for name, region in regions.items() if region}
    return TrainingOverlap(sorted(regions), held_out_regions, skipped_names)
