"""One worker's unit of a directory run: a file, or a group of adjoining files, each with a completion marker."""

import collections
import contextlib
import dataclasses
import functools
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pointseg.data_prep.features.groups import get_available_attributes
from pointseg.inference import partitioning
from pointseg.inference.files.labeler import FileLabeler, FileOutput, LabelCounts, LoadedScan
from pointseg.inference.files.mosaic_layout import MosaicFile
from pointseg.utils.cloud import Cloud
from pointseg.utils.errors import InputError, format_error
from pointseg.utils.formats.registry import is_las, read, require_unused_path, require_writable
from pointseg.utils.formats.text.contests import is_class_file
from pointseg.utils.reporting.report import MAX_CLOUDS, Report
from pointseg.utils.system.completion_marker import CompletionMarker
from pointseg.utils.system.files import create_scratch_directory, lock_output

if TYPE_CHECKING:
    from pointseg.inference.files.mosaic_cache import MosaicCache
    from pointseg.utils.formats.las.stream import LasStream

# The stored format of a completion marker's fingerprint. Changing it invalidates users' finished outputs.
_FINGERPRINT_FORMAT = (
    "({model!r}, Reading(units={units!r}, up_axis={up_axis!r}, columns={columns!r}, "
    "label_field=None, truth_dir=None), {size}, {mtime_ns})"
)
_FILE_ERRORS = (InputError, OSError, MemoryError)  # They fail one file, and the run continues.
_MAX_8BIT_VALUE = 255

_logger = logging.getLogger(__name__)


class FileTask(NamedTuple):
    input_path: Path
    output_path: Path
    display_name: str  # In the report.
    file_index: int
    file_count: int
    error_message: str | None  # Set if the output path conflicts with another file.
    context: str = ""  # The fingerprint of the input's neighbours.


class TaskResult(NamedTuple):
    message: str
    has_failed: bool = False
    report_summary: Any = None


class Job(NamedTuple):
    """One task or, with a `cache`, a task for each of the adjoining `members`, for which `neighbors` are context."""

    tasks: Sequence[FileTask]
    members: Sequence[MosaicFile] = ()
    neighbors: Sequence[MosaicFile] = ()
    cache: MosaicCache | None = None

    @property
    def files(self) -> list[MosaicFile]:
        return [*self.members, *self.neighbors]


class _PendingOutput(NamedTuple):
    task: FileTask
    marker: CompletionMarker
    output: FileOutput
    is_done: bool  # Only the report's summary is missing, so `output` is a temporary file.


@dataclasses.dataclass(frozen=True)
class JobRunner:
    """Runs jobs. It is pickled for worker processes.

    Attributes:
        labeler: The model and its options.
        buffer_width: The value of `--buffer`.
        overwrite: Replace existing outputs. An input is never replaced.
        report: Also summarise each file for an HTML report.
    """

    labeler: FileLabeler
    buffer_width: float | None = None
    overwrite: bool = False
    report: bool = False

    def run_job(self, job: Job) -> list[TaskResult]:
        """Writes whichever outputs and report summaries an earlier run has not. Returns a result for each task."""
        results: dict[int, TaskResult] = {}
        pending: dict[int, _PendingOutput] = {}
        with contextlib.ExitStack() as stack:
            for task in job.tasks:
                try:
                    state = self._inspect_output(task, stack)
                except _FILE_ERRORS as error:
                    state = _describe_failure(task, error)
                if isinstance(state, TaskResult):
                    results[task.file_index] = state
                else:
                    pending[task.file_index] = state
            try:
                for file_index, write_output in self._prepare_writers(job, pending):
                    results[file_index] = self._finish_task(pending[file_index], write_output)
            except _FILE_ERRORS as error:
                results = {index: _describe_failure(item.task, error) for index, item in pending.items()} | results
        return [results[task.file_index] for task in job.tasks]

    def label_file(self, input_path: Path, output: FileOutput) -> LabelCounts:
        """Labels a file without neighbours."""
        if is_las(input_path) and is_las(output.path):
            from pointseg.inference.files.streaming import label_stream

            stream = _open_las_stream(input_path)
            if stream.count > partitioning.MAX_IN_MEMORY_POINTS:
                return label_stream(self.labeler, stream, output)
        loaded = self.labeler.load_scan(read(input_path, self.labeler.read_options.columns))
        (dimensions,) = self.labeler.predict_scans([loaded])
        return self.labeler.write_scan(loaded, dimensions, output)

    def create_report(self, cloud_count: int) -> Report | None:
        return Report(self.labeler.policy.schema.legend, cloud_count) if self.report else None

    def create_marker(self, input_path: Path, output_path: Path, context: str) -> CompletionMarker:
        """Options that release 0.1.0 lacked are part of the fingerprint only if they differ from their defaults."""
        labeler, status = self.labeler, input_path.stat()
        fingerprint = _FINGERPRINT_FORMAT.format(
            model=labeler.segmenter.fingerprint,
            units=labeler.read_options.units,
            up_axis=labeler.read_options.up_axis,
            columns=tuple(labeler.read_options.columns),
            size=status.st_size,
            mtime_ns=status.st_mtime_ns,
        )
        options = {
            "preserve_classes": labeler.options.preserve_classes,
            "output_classes": labeler.options.output_classes,
            "vegetation_heights": labeler.options.vegetation_heights,
            "height_above_ground": labeler.options.height_above_ground or None,
            "confidence": None if labeler.confidence else False,
            "buffer": self.buffer_width,
        }
        if options := {name: value for name, value in options.items() if value is not None}:
            fingerprint += json.dumps(options)
        return CompletionMarker(output_path, fingerprint, context=context)

    def _inspect_output(self, task: FileTask, stack: contextlib.ExitStack) -> TaskResult | _PendingOutput:
        """Returns the result of a task that is done, or what it must write. `stack` owns temporary directories."""
        if task.error_message:
            raise InputError(task.error_message)
        marker = self.create_marker(task.input_path, task.output_path, task.context)
        report = self.create_report(task.file_count)
        is_outdated = False
        with lock_output(task.output_path):
            if self.overwrite or not marker.is_valid():
                marker.remove_empty_output()
                require_writable(task.output_path, [task.input_path], self.overwrite)
            elif is_outdated := marker.has_context_changed():
                _require_unmodified(marker)
            else:
                if marker.has_output_shrunk():
                    self._require_readable(task.output_path)
                if (summary := marker.load_summary()) or not report:
                    return TaskResult(f"{task.output_path}: done already", report_summary=summary)
                # The output is kept, since the user may have corrected it.
                directory = stack.enter_context(create_scratch_directory(task.output_path.parent))
                output = FileOutput(directory / task.output_path.name, report, task.display_name)
                return _PendingOutput(task, marker, output, is_done=True)
        track_write = functools.partial(self._track_write, marker, is_outdated)
        return _PendingOutput(task, marker, FileOutput(task.output_path, report, task.display_name, track_write), False)

    @contextlib.contextmanager
    def _track_write(self, marker: CompletionMarker, is_outdated: bool) -> Iterator[None]:
        """Locks the output only while it is written, since a job may have more outputs than file descriptors."""
        with lock_output(marker.output):
            if is_outdated and marker.output.exists():
                _require_unmodified(marker)
                marker.output.unlink()  # If the write is interrupted, the next run finds no output in its way.
            require_unused_path(marker.output, [], self.overwrite)
            with marker.track_write():
                yield

    def _prepare_writers(
        self, job: Job, pending: dict[int, _PendingOutput]
    ) -> Iterator[tuple[int, Callable[[FileOutput], LabelCounts]]]:
        """Yields each index of `pending` with a function that completes that task, or raises its error."""
        if not (job.cache and pending):
            for file_index, item in pending.items():
                yield file_index, functools.partial(self.label_file, item.task.input_path)
            return
        errors = job.cache.add_files(job.files)
        for file, error in errors.items():
            if file.index in pending:
                yield file.index, functools.partial(_raise_error, error)
            else:
                _logger.warning("%s: is unreadable, so it is not context for %s", file.path, job.members[0].path)
        files = [file for file in job.files if file not in errors]
        scans_by_signature: dict[object, dict[MosaicFile, LoadedScan]] = collections.defaultdict(dict)
        for member in (file for file in job.members if file not in errors):
            stream = job.cache.open_stream(member)
            if member.point_count > partitioning.MAX_IN_MEMORY_POINTS:
                from pointseg.inference.files.streaming import label_stream

                load_buffer = functools.partial(job.cache.load_buffer, [member], files)
                yield member.index, functools.partial(label_stream, self.labeler, stream, load_buffer=load_buffer)
            else:
                loaded = self.labeler.load_scan(stream.read_scan())
                scans_by_signature[_get_signature(loaded) if job.members[1:] else None][member] = loaded
        # Members that are done take part too, so that a resumed run gives the same labels.
        for scans_by_file in scans_by_signature.values():
            members, scans = list(scans_by_file), list(scans_by_file.values())
            if any(member.index in pending for member in members):
                results = self.labeler.predict_scans(scans, job.cache.load_buffer(members, files, scans[0].cloud))
                for member, loaded, dimensions in zip(members, scans, results, strict=True):
                    if member.index in pending:
                        yield member.index, functools.partial(self.labeler.write_scan, loaded, dimensions)

    def _finish_task(self, pending: _PendingOutput, write_output: Callable[[FileOutput], LabelCounts]) -> TaskResult:
        task, marker, output, is_done = pending
        try:
            counts = write_output(output)
            if summary := output.report and output.report.view(with_points=task.file_index < MAX_CLOUDS):
                marker.save_summary(summary)
        except _FILE_ERRORS as error:
            return _describe_failure(task, error)
        return TaskResult(f"{task.output_path}: {'done already' if is_done else counts}", report_summary=summary)

    def _require_readable(self, output_path: Path) -> None:
        """Distinguishes a truncated output, which raises `InputError`, from one that the user has edited."""
        try:
            if is_las(output_path):
                _open_las_stream(output_path)
            elif not is_class_file(output_path):
                read(output_path, self.labeler.read_options.columns)
        except InputError as error:
            raise InputError(f"{error}; delete this output to label its input again") from error


def _get_signature(loaded: LoadedScan) -> object:
    """Files are normalised together only if they have the same attributes and the same depth of intensity."""
    cloud: Cloud = loaded.cloud
    if loaded.classes.excluded_mask.any():
        cloud = cloud.select((~loaded.classes.excluded_mask).nonzero()[0])
    is_8bit = cloud.intensity is None or cloud.intensity.max(initial=0) <= _MAX_8BIT_VALUE
    return *get_available_attributes(cloud), bool(is_8bit), *loaded.cloud.get_arrays()


def _require_unmodified(marker: CompletionMarker) -> None:
    if not marker.is_output_unmodified():
        raise InputError(
            f"{marker.output}: its input's neighbours have changed, but it was edited after labelling; "
            "delete it, or give --overwrite, to label the input again"
        )


def _raise_error(error: InputError, _output: FileOutput) -> LabelCounts:
    raise error


def _describe_failure(task: FileTask, error: InputError | OSError | MemoryError) -> TaskResult:
    return TaskResult(f"error: {format_error(error, task.input_path)}", has_failed=True)


def _open_las_stream(path: Path) -> LasStream:
    """Validates the header of a LAS or LAZ file. laspy is imported only if there is such a file."""
    from pointseg.utils.formats.las.stream import LasStream

    return LasStream(path, partitioning.CHUNK_POINTS)
