"""Labelling a LAS or LAZ file of any size, in passes over its chunks: sampling, partitioning and writing."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pointseg.inference import partitioning
from pointseg.inference.buffers import Buffer
from pointseg.inference.files.labeler import FileLabeler, FileOutput, LabelCounts
from pointseg.inference.options import ClassPolicy, ColorRange, compute_color_range
from pointseg.inference.pipeline import RegionOutput
from pointseg.inference.postprocessing import Dimensions
from pointseg.inference.preprocessing import CloudStream, PipelineInput
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.formats.las.scan import LasScan, write_chunks
from pointseg.utils.formats.las.stream import CachedChunks, LasStream
from pointseg.utils.geometry.cloud_statistics import sample_point_indices
from pointseg.utils.system.files import open_atomic_path
from pointseg.utils.system.parallel import create_progress_bar, map_with_prefetch, raise_if_cancelled
from pointseg.utils.system.spill_store import SpillStore, open_spill_store


class StreamSummary(NamedTuple):
    """The number and the colour range of the points of a file that are not excluded."""

    included_count: int
    color_range: ColorRange | None


def summarize_chunks(chunks: Iterable[LasScan], policy: ClassPolicy) -> StreamSummary:
    included_count = 0
    color_extrema: list[int] = []
    for chunk in chunks:
        raise_if_cancelled()
        is_included = ~policy.read_classes(chunk).excluded_mask
        included_count += int(np.count_nonzero(is_included))
        color_extrema += compute_color_range(chunk, is_included) or ()
    return StreamSummary(included_count, (min(color_extrema), max(color_extrema)) if color_extrema else None)


def label_stream(
    labeler: FileLabeler,
    stream: LasStream,
    output: FileOutput,
    load_buffer: Callable[[Cloud], Buffer] | None = None,
) -> LabelCounts:
    """Labels `stream` into `output`. Its report gets a sample of the points.

    Intermediate data is spilled to the output's directory, since the system's temporary directory may be in memory.

    Args:
        labeler: The model and the options.
        stream: The input. If it is iterable, its chunks can be read again without decompression.
        output: The LAS or LAZ file to write.
        load_buffer: Returns the points of adjoining files in the units of its argument.
    """
    policy, report, directory = labeler.policy, output.report, output.path.parent
    report_indices = sample_point_indices(stream.count) if report else np.arange(0)
    report_rows: list[tuple[Array, ...]] = []  # Per chunk: sampled records, classes and confidence; class counts.
    kept_count = 0

    def show_progress[Item](items: Iterable[Item], title: str, count_points: Callable[[Item], int]) -> Iterator[Item]:
        with create_progress_bar(title, stream.count, " points") as progress_bar:
            for item in items:
                raise_if_cancelled()
                yield item
                progress_bar.update(count_points(item))

    def convert_chunk(chunk: LasScan) -> Cloud:
        return policy.read_classes(chunk).attach_to(chunk.cloud(summary.color_range))

    def attach_dimensions(chunk_index: int, chunk: LasScan) -> tuple[LasScan, Dimensions]:
        nonlocal kept_count
        dimensions = _load_chunk_output(output_store, chunk_index)
        kept_count += policy.restore_unwritten_classes(policy.read_classes(chunk), dimensions)
        if report:
            offsets = _select_offsets(report_indices, chunk_index * stream.chunk_point_count, len(chunk))
            class_indices = policy.schema.to_indices(dimensions["label"])
            columns = chunk.records, class_indices, dimensions["confidence"]
            report_rows.append((*(column[offsets] for column in columns), report.count(class_indices)[None]))
        return chunk, labeler.select_written_dimensions(dimensions)

    directory.mkdir(parents=True, exist_ok=True)
    with (
        output.track_write(),
        open_atomic_path(output.path) as partial_path,
        open_spill_store(directory) as record_store,
        open_spill_store(directory) as output_store,
    ):
        chunks: Iterable[LasScan] = stream if isinstance(stream, Iterable) else CachedChunks(stream, record_store)
        summary = summarize_chunks(show_progress(chunks, "Reading", len), policy)
        options = labeler.read_options
        if summary.included_count > partitioning.MAX_IN_MEMORY_POINTS:
            sample = convert_chunk(_sample_included_points(chunks, policy, summary.included_count))
            clouds = map_with_prefetch(convert_chunk, show_progress(chunks, "Partitioning", len), 1, 1)
            cloud_stream = CloudStream(clouds, summary.included_count, directory)
            source = PipelineInput(str(stream.path), sample, options.units, options.up_axis, cloud_stream)
        else:  # One region, as for a file without the excluded points.
            scan = LasScan(stream.path, stream.metadata, np.concatenate([chunk.records for chunk in chunks]))
            source = PipelineInput(str(stream.path), convert_chunk(scan), options.units, options.up_axis)
        if load_buffer:
            source = dataclasses.replace(source, buffer=load_buffer(source.cloud))
        max_code = 0
        with contextlib.closing(labeler.create_pipeline().predict_regions(source)) as results:
            for result in show_progress(results, "Labelling", lambda result: len(result.point_indices)):
                max_code = max(max_code, policy.find_max_code(result.dimensions["label"]))
                _spill_region_output(output_store, result, stream.chunk_point_count)
        with partial_path.open("wb") as file:
            labeled_chunks = itertools.starmap(attach_dimensions, enumerate(show_progress(chunks, "Writing", len)))
            write_chunks(file, labeled_chunks, max_code, output.path.suffix.lower())
    if report:
        records, class_indices, confidence, class_counts = map(np.concatenate, zip(*report_rows, strict=True))
        cloud = LasScan(stream.path, stream.metadata, records).cloud(summary.color_range)
        counts = class_counts.sum(axis=0)
        report.add(output.display_name, source.convert_to_metres(cloud), class_indices, confidence, None, counts, cloud)
    return LabelCounts(stream.count, kept_count)


def _sample_included_points(chunks: Iterable[LasScan], policy: ClassPolicy, included_count: int) -> LasScan:
    """Returns the points at `sample_point_indices` among the `included_count` that `policy` does not exclude."""
    sample_indices = sample_point_indices(included_count)
    records = []
    start = 0
    for chunk in chunks:
        included_indices = np.flatnonzero(~policy.read_classes(chunk).excluded_mask)
        records.append(chunk.records[included_indices[_select_offsets(sample_indices, start, len(included_indices))]])
        start += len(included_indices)
    return LasScan(chunk.path, chunk.metadata, np.concatenate(records))


def _select_offsets(indices: Array, start: int, count: int) -> Array:
    """Returns the ascending `indices` that are among the `count` from `start`, relative to `start`."""
    first, last = np.searchsorted(indices, (start, start + count))
    return indices[first:last] - start


def _spill_region_output(store: SpillStore, output: RegionOutput, chunk_point_count: int) -> None:
    """Stores each point's dimensions under the index of its chunk, with its offset in that chunk."""
    chunk_indices, offsets = np.divmod(output.point_indices, chunk_point_count)
    columns = {"chunk_offset": offsets.astype(np.int32), **output.dimensions}
    boundaries = np.flatnonzero(np.diff(chunk_indices, prepend=-1, append=-1))
    for start, stop in itertools.pairwise(boundaries):
        store.add(int(chunk_indices[start]), {name: column[start:stop] for name, column in columns.items()})


def _load_chunk_output(store: SpillStore, chunk_index: int) -> Dimensions:
    """Returns the dimensions of a chunk's points, in the file's order."""
    columns = store.read_columns(chunk_index)
    offsets = columns.pop("chunk_offset")
    dimensions = {name: np.empty_like(column) for name, column in columns.items()}
    for name, column in columns.items():
        dimensions[name][offsets] = column
    return dimensions
