"""Chooses the held-out points: entire files or contiguous regions, never scattered points."""

import dataclasses
import itertools
import os
import zlib
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pointseg.utils.cloud import Array

_TEST_FRACTION = 0.2
_STRIP_FRACTIONS = (_TEST_FRACTION, 0.15, 0.1, 0.05, 0.02)  # In the order in which they are tried.
_MAX_CLASS_FRACTION = 0.5  # Of any one class's points that are held out.
_MIN_FILE_COUNT = 4  # With fewer files, one file is too large a fraction to hold out.
_MAX_LISTED_FILES = 8


@dataclasses.dataclass(frozen=True)
class HeldOutRegion:
    """The points whose coordinate on `axis` is above `limit`, or below it if not `above`. In metres, with z up."""

    axis: int
    above: bool
    limit: float

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> HeldOutRegion:
        return cls(int(stored["axis"]), bool(stored["above"]), float(stored["limit"]))

    def to_json(self) -> dict[str, Any]:
        return {"axis": self.axis, "above": self.above, "limit": self.limit}

    def contains_points(self, xyz: Array) -> Array:
        """Returns the (N,) mask of the points of `xyz` (N, 3) that are in the region."""
        mask: Array = xyz[:, self.axis] > self.limit if self.above else xyz[:, self.axis] < self.limit
        return mask


@dataclasses.dataclass(frozen=True)
class Split:
    """Either the names of the held-out files, or a held-out region for each file name."""

    files: tuple[str, ...] = ()
    regions: Mapping[str, HeldOutRegion] = dataclasses.field(default_factory=dict)
    region_fraction: float = _TEST_FRACTION  # The fraction of a file's labelled points in its region.

    def format_summary(self) -> str:
        if self.files:
            omitted_count = len(self.files) - _MAX_LISTED_FILES
            listed = ", ".join(self.files[:_MAX_LISTED_FILES])
            return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed
        region = next(iter(self.regions.values()))
        sides = {(region.axis, region.above) for region in self.regions.values()}
        if len(sides) > 1:
            return "a strip at one end of each file"
        size = "a fifth" if self.region_fraction == _TEST_FRACTION else f"{self.region_fraction:.0%}"
        return f"{size} of each file, at its {'high' if region.above else 'low'} end in {'xy'[region.axis]}"


class LabelSample(NamedTuple):
    """A weighted sample of one file's points."""

    xyz: Array  # (M, 3) metres.
    labels: Array  # (M,) class indices; negative where unlabelled.
    weights: Array  # (M,) the number of points that each sampled point represents.

    def estimate_class_counts(self, num_classes: int, region: HeldOutRegion | None = None) -> Array:
        """Returns the (num_classes,) estimated point counts of the file, or of one `region` of it."""
        mask = (self.labels >= 0) & (region.contains_points(self.xyz) if region else True)
        return np.bincount(self.labels[mask], self.weights[mask], num_classes)


def choose_split(
    samples: Mapping[str, LabelSample],
    num_classes: int,
    stratified_samples: Mapping[str, LabelSample] | None = None,
    training_names: Container[str] = (),
) -> Split:
    """Holds out about a fifth of the labelled points, or less if that leaves too little of a class for training.

    Args:
        samples: A uniform sample of each file, by name.
        num_classes: The number of classes.
        stratified_samples: A sample of each file that includes even its rarest class. None: the split is not checked
            against them, as in release 0.1.0.
        training_names: The files that must not be held out entirely.
    """
    samples = {name: sample for name, sample in samples.items() if (sample.labels >= 0).any()}
    candidates = _generate_splits(samples, stratified_samples or samples, num_classes, training_names)
    if stratified_samples is None:
        return next(candidates)
    rejected_splits = []
    for split in candidates:
        class_fraction = _compute_max_class_fraction(split, stratified_samples, num_classes)
        if class_fraction <= _MAX_CLASS_FRACTION:
            return split
        rejected_splits.append((class_fraction, split))
    return min(rejected_splits, key=lambda entry: entry[0])[1]


def _generate_splits(
    samples: Mapping[str, LabelSample],
    counted_samples: Mapping[str, LabelSample],
    num_classes: int,
    training_names: Container[str],
) -> Iterator[Split]:
    """Yields splits in order of preference: entire files, which `counted_samples` select, then narrowing strips."""
    file_counts = {name: counted_samples[name].estimate_class_counts(num_classes) for name in samples}
    eligible_counts = {name: counts for name, counts in file_counts.items() if name not in training_names}
    if len(samples) >= _MIN_FILE_COUNT and (
        names := _choose_files(eligible_counts, np.sum([*file_counts.values()], axis=0))
    ):
        yield Split(names)
    total_counts = np.sum([sample.estimate_class_counts(num_classes) for sample in samples.values()], axis=0)
    for fraction in _STRIP_FRACTIONS:
        for regions in _rank_regions(samples, total_counts, fraction):
            yield Split(regions=regions, region_fraction=fraction)


def _compute_max_class_fraction(split: Split, samples: Mapping[str, LabelSample], num_classes: int) -> float:
    """Returns the largest fraction of one class's points that `split` holds out."""
    total_counts, held_out_counts = np.zeros((2, num_classes))
    for name, sample in samples.items():
        total_counts += sample.estimate_class_counts(num_classes)
        if name in split.files or name in split.regions:
            held_out_counts += sample.estimate_class_counts(num_classes, split.regions.get(name))
    return float(np.max(held_out_counts / np.maximum(total_counts, 1)))


def _choose_files(file_counts: Mapping[str, Array], total_counts: Array) -> tuple[str, ...]:
    """Greedily selects files in the order of their names' hashes. Returns none if they would be 5% or less."""
    names = []
    total = total_counts.sum()
    held_out_counts = np.zeros(len(total_counts))
    for name in sorted(file_counts, key=lambda name: zlib.crc32(os.fsencode(name))):
        if held_out_counts.sum() >= 0.75 * _TEST_FRACTION * total:
            break
        candidate_counts = held_out_counts + file_counts[name]
        if candidate_counts.sum() < total / 4 and (candidate_counts <= total_counts / 2).all():
            names.append(name)
            held_out_counts = candidate_counts
    return tuple(sorted(names)) if held_out_counts.sum() > total / 20 else ()


def _rank_regions(
    samples: Mapping[str, LabelSample], total_counts: Array, fraction: float
) -> list[dict[str, HeldOutRegion]]:
    """Returns a strip of every file for each side, beginning with the side that leaves most classes in both sets."""

    def score_regions(regions: dict[str, HeldOutRegion]) -> tuple[int, int]:
        counts = sum(samples[name].estimate_class_counts(len(total_counts), region) for name, region in regions.items())
        return int(np.sum(counts <= total_counts * 0.75)), int(np.count_nonzero(counts))

    candidates = (
        {name: _find_strip(sample, axis, above, fraction) for name, sample in samples.items()}
        for above, axis in itertools.product((True, False), (0, 1))
    )
    return sorted(candidates, key=score_regions, reverse=True)


def _find_strip(sample: LabelSample, axis: int, above: bool, fraction: float) -> HeldOutRegion:
    limit = np.quantile(sample.xyz[sample.labels >= 0, axis], 1 - fraction if above else fraction)
    return HeldOutRegion(axis, above, float(limit))
