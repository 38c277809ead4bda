"""Labelling files that fit in memory, alone or together as one cloud, and writing their outputs."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.inference.buffers import Buffer, concatenate_clouds
from pointseg.inference.options import ClassPolicy, InputClasses, LabelingOptions, convert_scan
from pointseg.inference.pipeline import Pipeline
from pointseg.inference.postprocessing import Dimensions
from pointseg.inference.preprocessing import MaskedCloud, PipelineInput
from pointseg.inference.segmenter import Segmenter
from pointseg.utils.formats.registry import write
from pointseg.utils.formats.scan import Scan
from pointseg.utils.reporting.report import Report
from pointseg.utils.units import convert_to_metres


class FileOutput(NamedTuple):
    """The destination of one file's labels.

    Attributes:
        path: The file to write. The caller has checked that it may be replaced.
        report: The report to add the file to, if any.
        display_name: The file's name in `report`.
        track_write: Returns the context within which `path` is written.
    """

    path: Path
    report: Report | None
    display_name: str
    track_write: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext


class LabelCounts(NamedTuple):
    """The number of points in a file, of those that kept their input class, and of those without a position."""

    total: int
    kept: int
    unlabeled: int = 0

    def __str__(self) -> str:
        details = [(self.kept, "kept their class"), (self.unlabeled, "with no position")]
        return ", ".join([f"{self.total:,} points", *(f"{count:,} {text}" for count, text in details if count)])


class LoadedScan(NamedTuple):
    """A file in memory, its input `classes`, and its `cloud` in the file's units."""

    scan: Scan
    classes: InputClasses
    cloud: MaskedCloud


@dataclasses.dataclass(frozen=True)
class FileLabeler:
    """A model with the options of `pointseg predict` that determine an output's content.

    Attributes:
        segmenter: The model.
        read_options: How to interpret the inputs.
        options: Which classes and dimensions to compute.
        confidence: Whether to write the confidence.
    """

    segmenter: Segmenter
    read_options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    options: LabelingOptions = dataclasses.field(default_factory=LabelingOptions)
    confidence: bool = True

    @functools.cached_property
    def policy(self) -> ClassPolicy:
        return ClassPolicy(self.segmenter.spec.output_schema, self.options)

    def create_pipeline(self) -> Pipeline:
        return self.segmenter.create_pipeline(self.options.create_postprocessor(self.segmenter.spec))

    def load_scan(self, scan: Scan) -> LoadedScan:
        classes = self.policy.read_classes(scan)
        return LoadedScan(scan, classes, convert_scan(scan, classes))

    def predict_scans(self, scans: Sequence[LoadedScan], buffer: Buffer | None = None) -> list[Dimensions]:
        """Labels `scans`, which have the same units, as one cloud within `buffer`. Returns the dimensions of each."""
        name, cloud = str(scans[0].scan.path), scans[0].cloud
        if len(scans) > 1:
            name = f"{name} with {len(scans) - 1} adjoining files"
        points = concatenate_clouds([scan.cloud for scan in scans]) if len(scans) > 1 else cloud
        source = PipelineInput(name, points, self.read_options.units, self.read_options.up_axis, buffer=buffer)
        dimensions = self.create_pipeline().predict_dimensions(source)
        boundaries = np.cumsum([len(scan.cloud) for scan in scans[:-1]], dtype=int)
        columns = (np.split(values, boundaries) for values in dimensions.values())
        return [dict(zip(dimensions, parts, strict=True)) for parts in zip(*columns, strict=True)]

    def write_scan(self, loaded: LoadedScan, dimensions: Dimensions, output: FileOutput) -> LabelCounts:
        """Writes a file with its `dimensions` from `predict_scans`, and adds it to the report of `output`."""
        unlabeled_count = int(np.count_nonzero(dimensions["label"] < 0))
        kept_count = self.policy.restore_unwritten_classes(loaded.classes, dimensions)
        columns = self.select_written_dimensions(dimensions)
        labels, confidence = columns.pop("label"), columns.pop("confidence", None)
        with output.track_write():
            write(output.path, loaded.scan, labels, confidence, dimensions=columns, overwrite=True)
        if output.report:
            options = self.read_options
            cloud = convert_to_metres(loaded.cloud, str(loaded.scan.path), options.units, options.up_axis)
            class_indices = self.policy.schema.to_indices(labels)
            output.report.add(output.display_name, cloud, class_indices, dimensions["confidence"], source=loaded.cloud)
        return LabelCounts(len(labels), kept_count, unlabeled_count)

    def select_written_dimensions(self, dimensions: Dimensions) -> Dimensions:
        return {name: values for name, values in dimensions.items() if self.confidence or name != "confidence"}
