"""Labelling a file, or every cloud in a directory."""

import collections
import contextlib
import dataclasses
import logging
import math
import os
import shutil
import sys
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.data_prep.features.groups import RoomPosition
from pointseg.inference.buffers import BufferWidths
from pointseg.inference.files.jobs import FileTask, Job, JobRunner, TaskResult
from pointseg.inference.files.labeler import FileLabeler, FileOutput
from pointseg.inference.files.mosaic_layout import MosaicLayout
from pointseg.inference.options import LabelingOptions
from pointseg.inference.segmenter import Segmenter
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import find_clouds, get_output_path, require_unused_path, require_writable
from pointseg.utils.reporting.report import REPORT_NAME, Report
from pointseg.utils.system.completion_marker import CompletionMarker, has_completion_marker
from pointseg.utils.system.files import format_file_name, lock_output, remove_partial_files
from pointseg.utils.system.parallel import create_progress_bar, get_cpu_count, map_within_budget
from pointseg.utils.system.workers import WorkerPool

_CACHE_NAME = ".partial-mosaic"
_MAX_POINTS_IN_PROGRESS = 5_000_000  # Over the concurrent jobs of one process. A larger job runs alone.
_MIN_BYTES_PER_POINT = 4  # As in LAZ. It bounds the point count of a file whose header has not been read.

_logger = logging.getLogger(__name__)


def label_files(
    model: Segmenter,
    input_path: str | os.PathLike[str],
    output_path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    report: bool = False,
    confidence: bool = True,
    buffer: float | None = None,
    preserve_classes: Iterable[int] | None = None,
    output_classes: Iterable[int] | None = None,
    vegetation_heights: Iterable[float] | None = None,
    height_above_ground: bool = False,
    units: str | None = None,
    up_axis: str | None = None,
    columns: Iterable[str] = (),
    workers: int = 1,
    scheduler: str | None = None,
) -> None:
    """Implements `pointseg predict`: labels a file or a directory, and prints a line per file.

    Each keyword argument is the flag of that name. `preserve_classes=()` is `--preserve_classes=none`.

    Raises:
        InputError: An argument is invalid, or a file was not labelled. The other files of a directory are labelled.
    """
    if buffer is not None and not 0 <= buffer < math.inf:
        raise InputError(f"buffer must be a finite, non-negative number of metres; received {buffer}")
    options = LabelingOptions.create(
        model.spec, preserve_classes, output_classes, vegetation_heights, height_above_ground
    )
    labeler = FileLabeler(model, ReadOptions(units, up_axis, tuple(columns)), options, confidence)
    buffer_width = None if buffer is None else float(buffer)
    predictor = _BatchPredictor(
        JobRunner(labeler, buffer_width, overwrite, report), WorkerPool(workers, True, scheduler)
    )
    paths = Path(input_path), Path(output_path)
    # Dask's workers have other working directories.
    predictor.run(*(path.absolute() if scheduler else path for path in paths))


@dataclasses.dataclass(frozen=True)
class _BatchPredictor:
    """Plans the jobs of a run, has `runner` execute them on `workers` or in threads, and collects the report."""

    runner: JobRunner
    workers: WorkerPool

    def run(self, input_path: Path, output_path: Path) -> None:
        """Labels a file into a file or directory, or a directory into a directory."""
        if not input_path.exists():
            raise InputError(f"{input_path}: no such file or directory")
        if input_path.is_dir():
            self._run_on_directory(input_path, output_path)
        elif output_path.is_dir() or not (output_path.suffix or output_path.exists()):
            self._run_on_file(input_path, output_path / get_output_path(input_path).name)
        else:
            self._run_on_file(input_path, output_path)

    def _run_on_file(self, input_path: Path, output_path: Path) -> None:
        runner = self.runner
        report = runner.create_report(1)
        report_path = output_path.with_suffix(".html")
        if report:
            require_unused_path(report_path, [], runner.overwrite)
        require_writable(output_path, [input_path], runner.overwrite)
        remove_partial_files([output_path, report_path])
        # The marker keeps a later run on a directory from taking the output as an input.
        marker = runner.create_marker(input_path, output_path, MosaicLayout.NO_NEIGHBORS)
        with lock_output(output_path):
            require_unused_path(output_path, [], runner.overwrite)  # Another run may have finished meanwhile.
            output = FileOutput(output_path, report, format_file_name(input_path.name), marker.track_write)
            print(f"{output_path}: {runner.label_file(input_path, output)}")
            if report:
                self._save_report(report, report_path, input_path)

    def _run_on_directory(self, input_directory: Path, output_directory: Path) -> None:
        """Reports each file that fails and continues, then raises an `InputError` that counts them."""
        runner = self.runner
        tasks = _create_tasks(input_directory, output_directory)
        report = runner.create_report(len(tasks))
        report_marker = CompletionMarker(output_directory / REPORT_NAME, runner.labeler.segmenter.fingerprint)
        failure_count = 0
        output_directory.mkdir(parents=True, exist_ok=True)
        with lock_output(output_directory):
            if report and not report_marker.is_valid():
                report_marker.remove_empty_output()
                require_unused_path(report_marker.output, [], runner.overwrite)
            cache_directory = output_directory / _CACHE_NAME
            jobs = self._plan_jobs(tasks, cache_directory)
            with _clear_directory(cache_directory), contextlib.closing(self._run_jobs(jobs)) as results:
                for result in results:
                    tqdm.write(result.message, sys.stderr if result.has_failed else sys.stdout)
                    failure_count += result.has_failed
                    if report and result.report_summary:
                        report.merge_summary(result.report_summary)
            remove_partial_files([report_marker.output, *(task.output_path for task in tasks)])
            if report and failure_count < len(tasks):
                with report_marker.track_write():
                    self._save_report(report, report_marker.output, input_directory)
        if failure_count:
            raise InputError(f"{input_directory}: {failure_count} of {len(tasks)} files were not labelled")

    def _plan_jobs(self, tasks: list[FileTask], cache_directory: Path) -> list[Job]:
        """Returns a job for each group of adjoining files, in spatial order, and then one for each other file."""
        labeler, width = self.runner.labeler, self.runner.buffer_width
        spec = labeler.segmenter.spec
        if width is None and RoomPosition.channels[0] in spec.channels:
            width = 0  # The model takes each file for one room.
        widths = BufferWidths.from_spec(spec, width)
        paths = {task.file_index: task.input_path for task in tasks if not task.error_message}
        layout = MosaicLayout(paths, labeler.read_options, widths)
        remaining = {
            task.file_index: task._replace(context=layout.compute_fingerprint(task.file_index)) for task in tasks
        }
        jobs = []
        if layout.groups:
            from pointseg.inference.files.mosaic_cache import MosaicCache

            cache = MosaicCache(cache_directory, widths, labeler.policy)
            for group in layout.groups:
                jobs.append(Job([remaining.pop(file.index) for file in group.members], *group, cache))
        return jobs + [Job([task]) for task in remaining.values()]

    def _run_jobs(self, jobs: list[Job]) -> Generator[TaskResult]:
        """Yields the result of each task. A file's cache entry is removed after the last job that reads it."""
        reader_counts = collections.Counter(file for job in jobs for file in job.files)
        with (
            create_progress_bar("Labelling", sum(len(job.tasks) for job in jobs), "file", False) as progress_bar,
            self._start_jobs(jobs) as job_results,
        ):
            for job, results in zip(jobs, job_results, strict=True):
                reader_counts.subtract(job.files)
                for file in job.files:
                    if job.cache and not reader_counts[file]:
                        job.cache.remove_file(file)
                yield from results
                progress_bar.update(len(results))

    @contextlib.contextmanager
    def _start_jobs(self, jobs: list[Job]) -> Iterator[Iterator[list[TaskResult]]]:
        if self.workers.count > 1 or self.workers.scheduler:
            with self.workers.start_workers(len(jobs)) as map_function:
                yield map_function(self.runner.run_job, jobs)
            return
        # Jobs overlap each other's reading, writing and serial steps. Each would restore BLAS's threads on finishing.
        results = map_within_budget(self.runner.run_job, jobs, self._estimate_load, get_cpu_count() + 1)
        with threadpool_limits(1, "blas"), contextlib.closing(results):
            yield results

    def _estimate_load(self, job: Job) -> float:
        """Returns the fraction of the memory budget that `job` needs."""
        if self.runner.labeler.segmenter.must_start_tensorflow:
            return 1  # It redirects stderr while it starts, which would hide the messages of other jobs.
        point_count = sum(file.point_count for file in job.members)
        with contextlib.suppress(OSError):
            point_count = point_count or job.tasks[0].input_path.stat().st_size // _MIN_BYTES_PER_POINT
        return point_count / _MAX_POINTS_IN_PROGRESS

    def _save_report(self, report: Report, report_path: Path, input_path: Path) -> None:
        model_name = self.runner.labeler.segmenter.path.name
        report.save(report_path, format_file_name(f"{input_path.name}, labelled by {model_name}"))
        print(f"Report: {report_path}")


@contextlib.contextmanager
def _clear_directory(directory: Path) -> Iterator[None]:
    """Removes `directory`, which a killed run may have left, before the block and after it."""
    shutil.rmtree(directory, ignore_errors=True)
    try:
        yield
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _create_tasks(input_directory: Path, output_directory: Path) -> list[FileTask]:
    if output_directory.is_file():
        raise InputError(f"{output_directory}: is a file, but the input is a directory")
    if output_directory.resolve() == input_directory.resolve():
        raise InputError(f"{output_directory}: is the input, which is never written over; choose another --output")
    cloud_paths = find_clouds(input_directory, [output_directory])
    protected_paths = {path.resolve() for path in cloud_paths}
    input_paths = _exclude_earlier_outputs(cloud_paths, input_directory)
    inputs_by_output: dict[str, Path] = {}  # By lower-case path, since the file system may ignore case.
    tasks = []
    for file_index, input_path in enumerate(input_paths):
        relative_path = input_path.relative_to(input_directory)
        output_path = output_directory / get_output_path(relative_path)
        first_input_path = inputs_by_output.setdefault(str(output_path).lower(), input_path)
        error_message = None
        if first_input_path != input_path:
            error_message = f"{input_path}: its output, {output_path}, is also that of {first_input_path}"
        elif output_path.resolve() in protected_paths:
            error_message = f"{output_path}: is an input, which is never written over; choose another output"
        display_name = format_file_name(str(relative_path))
        tasks.append(FileTask(input_path, output_path, display_name, file_index, len(input_paths), error_message))
    return tasks


def _exclude_earlier_outputs(paths: list[Path], input_directory: Path) -> list[Path]:
    """Drops the outputs of earlier runs, unless there is nothing else: then the user has chosen them as the input."""
    input_paths = [path for path in paths if not has_completion_marker(path)]
    if 0 < len(input_paths) < len(paths):
        skipped_count = len(paths) - len(input_paths)
        _logger.warning("%s: skipped %d files that are outputs of an earlier run", input_directory, skipped_count)
    return input_paths or paths
