"""Converting raw S3DIS to a directory of room files."""

import functools
from pathlib import Path

from pointseg.data_prep.datasets.s3dis import find_annotation_files, read_annotations
from pointseg.utils.formats.room import write_room
from pointseg.utils.system.completion_marker import CompletionMarker
from pointseg.utils.system.files import mark_unfinished
from pointseg.utils.system.workers import WorkerPool


def collect_rooms(data_dir: Path, output_dir: Path, workers: WorkerPool = WorkerPool()) -> list[Path]:
    """Writes `<output_dir>/Area_<n>_<room>.npy` for each room below `data_dir`, and returns these paths.

    A rerun after an interruption keeps the finished rooms whose annotation files have not changed.
    """
    rooms = sorted(find_annotation_files(data_dir).items())
    with mark_unfinished(output_dir) as marker_directory:
        return workers.map(functools.partial(_collect_room, output_dir, marker_directory), rooms, "Collecting")


def _collect_room(output_dir: Path, marker_directory: Path, room: tuple[str, list[Path]]) -> Path:
    name, annotation_files = room
    output_path = output_dir / f"{name}.npy"
    marker = CompletionMarker(output_path, _compute_fingerprint(annotation_files), marker_directory)
    if not marker.is_valid():
        with marker.track_write():
            write_room(output_path, read_annotations(annotation_files))
    return output_path


def _compute_fingerprint(paths: list[Path]) -> str:
    """Returns the path, size and modification time of each file. Completion markers store this exact syntax."""
    entries = [f"(PosixPath({path.as_posix()!r}), {path.stat().st_size}, {path.stat().st_mtime_ns})" for path in paths]
    return f"[{', '.join(entries)}]"
