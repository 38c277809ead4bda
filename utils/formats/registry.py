"""Reading and writing point cloud files by suffix. A format's library is imported only when it is used."""

import logging
import os
import pkgutil
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.formats.roles import AXES, COLORS, RETURNS
from pointseg.utils.formats.scan import MAX_BYTES, TOO_LARGE_ADVICE, Scan
from pointseg.utils.formats.text.contests import get_class_file_name, is_class_file, is_us3d_tile
from pointseg.utils.system.files import find_files, open_atomic_path, require_finished

# The `Scan` subclass of each suffix, as "module:class" within this package.
FORMATS = {
    **dict.fromkeys((".las", ".laz"), "las.scan:LasScan"),
    ".ply": "ply:PlyScan",
    ".pcd": "pcd:PcdScan",
    **dict.fromkeys((".txt", ".xyz", ".pts", ".csv", ".asc"), "text.scan:TextScan"),
    ".npy": "npy:NpyScan",
    ".e57": "e57:E57Scan",
}
_OUTPUT_SUFFIX_BY_READ_ONLY_SUFFIX = {".e57": ".laz"}
_COPC_SUFFIX = ".copc.laz"
_DIMENSION_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,31}")  # Valid in every format.
_RESERVED_DIMENSION_NAMES = (*AXES, "label", "confidence")

_logger = logging.getLogger(__name__)


def read(path: str | os.PathLike[str], columns: Sequence[str] = ()) -> Scan:
    """Reads a point cloud file into memory.

    Args:
        path: The file. Its suffix selects the format.
        columns: The column names of a text or .npy table. They override its header or the inferred names.

    Raises:
        InputError: The file is missing, corrupt, too large or has no coordinates.
    """
    path = Path(path)
    scan_class = _load_scan_class(path)
    with scan_class.translate_read_errors(path):
        if (size := path.stat().st_size) > MAX_BYTES:
            raise InputError(
                f"{path}: has {size / 1e9:.1f} GB, and at most {MAX_BYTES / 1e9:g} GB are read whole; "
                f"{TOO_LARGE_ADVICE}"
            )
        scan = scan_class.read(path, columns)
        scan.roles  # noqa: B018 - raises if a coordinate is missing.
    return scan


def write(
    path: str | os.PathLike[str],
    source: Scan | Cloud,
    labels: Array | None = None,
    confidence: Array | None = None,
    *,
    dimensions: Mapping[str, Array] | None = None,
    overwrite: bool = False,
) -> None:
    """Writes the N points of `source` atomically, with any added fields.

    Args:
        path: The output. Its suffix selects the format. It is never the file that `source` was read from.
        source: The points, with all their fields.
        labels: (N,) class codes, -1 for none. The default for a `Cloud` is its own labels.
        confidence: (N,) probabilities in 0-1.
        dimensions: Other (N,) numeric fields to add, by name. Each keeps its dtype where the format allows.
        overwrite: Whether to replace an existing file.

    Raises:
        InputError: An argument is invalid, or `path` cannot or must not be written.
    """
    path = Path(path)
    require_writable(path, [source.path] if isinstance(source, Scan) and source.path.exists() else [], overwrite)
    if isinstance(source, Cloud):
        labels = source.labels if labels is None else labels
        source = _convert_cloud_to_scan(source, path)
    added = _collect_added_columns(path, len(source), labels, confidence, dimensions or {})
    scan_class = _load_scan_class(path)
    suffix = path.suffix.lower()
    # A text scan keeps its own separator, so it needs conversion to become comma-separated.
    becomes_csv = suffix == ".csv" and source.path.suffix.lower() != suffix
    if not isinstance(source, scan_class) or becomes_csv:
        converted = scan_class.from_scan(source, path)
        lost_content = source.list_unportable_content() + (["its CRS"] if source.crs and not converted.crs else [])
        if lost_content:
            _logger.warning("%s: %s cannot hold %s", source.path, suffix, " or ".join(lost_content))
        source = converted
    with open_atomic_path(path) as partial_path, partial_path.open("wb") as file:
        source.write(file, added, suffix)


def is_las(path: Path) -> bool:
    """Returns whether the suffix of `path` is .las or .laz."""
    return FORMATS.get(path.suffix.lower()) == FORMATS[".las"]


def get_output_path(path: Path) -> Path:
    """Returns the default output for the input `path`, in the input's directory."""
    if is_us3d_tile(path):
        return path.with_name(get_class_file_name(path))
    return path.with_suffix(_OUTPUT_SUFFIX_BY_READ_ONLY_SUFFIX.get(path.suffix.lower(), path.suffix))


def require_writable(path: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    """Raises `InputError` unless the points of the files `inputs` can be written to `path`."""
    if output_suffix := _OUTPUT_SUFFIX_BY_READ_ONLY_SUFFIX.get(path.suffix.lower()):
        raise InputError(f"{path}: {path.suffix} is read, but not written; choose {output_suffix}")
    _get_scan_class_name(path)
    # The class file beside a US3D tile is its ground truth, and is protected like the tile.
    class_files = [get_output_path(input_path) for input_path in inputs if is_us3d_tile(input_path)]
    require_unused_path(path, [*inputs, *class_files], overwrite)
    if path.name.lower().endswith(_COPC_SUFFIX):
        from pointseg.utils.formats.las.scan import is_copc

        if not any(is_las(input_path) and is_copc(input_path) for input_path in inputs):
            raise InputError(
                f"{path}: the name says COPC, but the input has no COPC octree to keep; "
                f"write {path.name[: -len(_COPC_SUFFIX)]}.laz instead"
            )


def require_unused_path(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Raises `InputError` if `path` is one of `inputs`, or if it exists and `overwrite` is false."""
    if path.exists() and any(input_path.exists() and path.samefile(input_path) for input_path in inputs):
        raise InputError(f"{path}: is an input, which is never written over; choose another output")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: exists already; --overwrite, or overwrite=True, replaces it")


def find_clouds(directory: Path, excluded_paths: Iterable[Path] = ()) -> list[Path]:
    """Returns the point cloud files under `directory`, sorted, without class files, READMEs and licences.

    Args:
        directory: The root of the recursive search.
        excluded_paths: Files and directories to skip. One that contains `directory` is ignored.
    """
    require_finished(directory)
    excluded = [path.resolve() for path in excluded_paths if not directory.resolve().is_relative_to(path.resolve())]
    cloud_paths = [
        path
        for path in find_files(directory, "*")
        if path.suffix.lower() in FORMATS
        and not is_class_file(path)
        and not re.fullmatch(r"(?i)(read_?me|licen[cs]e|copying)\.txt", path.name)
        and not any(map(path.resolve().is_relative_to, excluded))
    ]
    if not cloud_paths:
        raise InputError(f"{directory}: found no point cloud ({' '.join(FORMATS)})")
    return cloud_paths


def _get_scan_class_name(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path}: its suffix is none of {' '.join(FORMATS)}")
    return "text.contests:ClassFile" if is_class_file(path) else FORMATS[path.suffix.lower()]


def _load_scan_class(path: Path) -> type[Scan]:
    scan_class: type[Scan] = pkgutil.resolve_name(f"{__package__}.{_get_scan_class_name(path)}")
    return scan_class


def _collect_added_columns(
    path: Path,
    point_count: int,
    labels: ArrayLike | None,
    confidence: ArrayLike | None,
    dimensions: Mapping[str, Array],
) -> dict[str, Array]:
    """Validates the arguments of `write`, and returns them as the `added` argument of `Scan.write`."""
    added: dict[str, Array] = {}
    if labels is not None:
        added["label"] = np.asarray(labels, np.int32)
    if confidence is not None:
        added["confidence"] = np.asarray(confidence, np.float32)
    for name, values in dimensions.items():
        if not _DIMENSION_NAME.fullmatch(name) or name.lower() in _RESERVED_DIMENSION_NAMES:
            raise InputError(
                f"{path}: a dimension's name must be an ASCII identifier of at most 32 characters, other than "
                f"{', '.join(_RESERVED_DIMENSION_NAMES)}; received {name!r}"
            )
        added[name] = np.asarray(values)
        if not np.can_cast(added[name].dtype, np.float64):
            raise InputError(f"{path}: the dimension {name} must be numeric; received dtype {added[name].dtype}")
    for name, values in added.items():
        if values.shape != (point_count,):
            raise InputError(f"{path}: {point_count} points, but {name} has the shape {values.shape}")
    return added


def _convert_cloud_to_scan(cloud: Cloud, path: Path) -> Scan:
    columns: dict[str, Array] = {}
    for names, table in (
        (AXES, cloud.xyz),
        (COLORS, cloud.rgb),
        (("intensity",), cloud.intensity),
        (RETURNS, cloud.returns),
    ):
        if table is not None:
            columns |= zip(names, np.reshape(table, (len(cloud), len(names))).T, strict=True)
    return Scan(path, columns)
