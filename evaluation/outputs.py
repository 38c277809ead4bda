"""The dump directory of an evaluation, and the LAZ files of disagreements in it."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.dump_directory import EVALUATION_LOG
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import write
from pointseg.utils.formats.roles import AXES, COLORS, RETURNS
from pointseg.utils.formats.scan import Scan
from pointseg.utils.formats.text.contests import filter_label_files
from pointseg.utils.reporting.results import METRICS_NAME
from pointseg.utils.system.files import create_scratch_directory, lock_directory, shorten_file_name

DISAGREEMENTS_SUFFIX = "_disagreements.laz"
_COPIED_FIELDS = (*AXES, *COLORS, "intensity", *RETURNS, "gps_time")
_MAX_LAS_CODE = 255


def require_no_inputs(dump_dir: Path, input_paths: Iterable[Path]) -> None:
    """Raises InputError if `dump_dir` directly contains one of `input_paths`, or ground truth."""
    conflicts = [path for path in input_paths if path.parent.resolve() == dump_dir.resolve()]
    conflicts += filter_label_files(dump_dir.glob("*"))
    if conflicts:
        raise InputError(f"{dump_dir}: holds an input, {conflicts[0].name}; choose another --dump_dir")


@contextlib.contextmanager
def stage_outputs(dump_dir: Path) -> Iterator[Path]:
    """Locks `dump_dir`, and yields a scratch directory whose files move into it if the block succeeds.

    The log moves first, since it identifies a dump directory. `metrics.json` moves last, since it marks a complete one.
    """
    with lock_directory(dump_dir), create_scratch_directory(dump_dir) as staging_directory:
        yield staging_directory
        (dump_dir / METRICS_NAME).unlink(missing_ok=True)
        move_order = {EVALUATION_LOG: -1, METRICS_NAME: 1}
        for path in sorted(staging_directory.iterdir(), key=lambda path: move_order.get(path.name, 0)):
            path.replace(dump_dir / path.name)


def write_disagreements(
    directory: Path, name: str, scan: Scan, point_indices: Array, reference_codes: Array, predicted_codes: Array
) -> None:
    """Writes the points whose two codes differ, with the coordinates and CRS of `scan`.

    A file without points is written too, so that it replaces that of an earlier evaluation.

    Args:
        directory: Receives `<name>_disagreements.laz`.
        name: The cloud's name.
        scan: The reference file.
        point_indices: (M,) its points to consider.
        reference_codes: (M,) their codes in the reference; negative where a point is not scored.
        predicted_codes: (M,) their predicted codes, which also become the `classification` if LAS can store them.
    """
    mismatch_mask = (reference_codes >= 0) & (reference_codes != predicted_codes)
    point_indices = point_indices[mismatch_mask]
    codes = np.stack([reference_codes[mismatch_mask], predicted_codes[mismatch_mask]])
    fits_las = codes.max(initial=0) <= _MAX_LAS_CODE and codes.min(initial=0) >= 0
    reference_codes, predicted_codes = codes.astype(np.uint8 if fits_las else np.int32)
    columns = scan.get_portable_columns()
    subset = Scan(scan.path, {field: columns[field][point_indices] for field in _COPIED_FIELDS if field in columns})
    subset.crs = scan.crs
    dimensions = {
        "reference_class": reference_codes,
        "predicted_class": predicted_codes,
        "point_index": point_indices.astype(np.uint32),
    }
    path = directory / shorten_file_name(name + DISAGREEMENTS_SUFFIX)
    write(path, subset, predicted_codes if fits_las else None, dimensions=dimensions)
