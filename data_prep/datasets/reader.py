"""Finds point cloud files of any format and reads them with their ground truth."""

import collections
import dataclasses
import logging
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointseg.data_prep.datasets.discovery import is_in_area
from pointseg.utils.asprs import NOISE_CODES, AsprsClass
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.dump_directory import is_in_dump_directory
from pointseg.utils.errors import InputError, NoLabelsError
from pointseg.utils.formats.registry import FORMATS, find_clouds, read
from pointseg.utils.formats.scan import Scan
from pointseg.utils.formats.text.contests import find_class_file, get_class_file_name, is_us3d_tile
from pointseg.utils.formats.text.layout import is_non_table_text
from pointseg.utils.system.completion_marker import has_completion_marker

_logger = logging.getLogger(__name__)

CLASS_FILE_FIELD = "_CLS.txt"  # The field name of labels that come from a US3D class file.


class LabelledCloud(NamedTuple):
    """A file and its points with ground truth."""

    scan: Scan
    cloud: Cloud  # In the file's own units.
    field: str  # The source of `cloud.labels`: a field of `scan`, or CLASS_FILE_FIELD.

    def find_excluded_points(self, noise_codes: Collection[int] = ()) -> Array:
        """Returns the (N,) mask of the points that are withheld, or whose label or LAS class is in `noise_codes`."""
        mask = np.isin(np.asarray(self.cloud.labels), list(noise_codes))
        if classes_and_withheld := self.scan.get_classes_and_withheld():
            codes, withheld_mask = classes_and_withheld
            mask |= withheld_mask | np.isin(codes, list(noise_codes))
        return mask

    def is_unclassified(self) -> bool:
        """Returns whether the labels are a LAS classification in which, noise apart, every code is 0 or every one 1."""
        if not self.scan.is_asprs_field(self.field):
            return False
        codes = np.asarray(self.cloud.labels)[~self.find_excluded_points(NOISE_CODES)]
        return any((codes == code).all() for code in (AsprsClass.NEVER_CLASSIFIED, AsprsClass.OTHER))


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The flags that supply metadata which a file may lack. Each field has its flag's name."""

    units: str | None = None
    up_axis: str | None = None
    columns: tuple[str, ...] = ()
    label_field: str | None = None
    truth_dir: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Returns the stored options. `truth_dir` is omitted: checksums cover the labels, wherever they are."""
        return {
            "units": self.units,
            "up_axis": self.up_axis,
            "columns": list(self.columns),
            "label_field": self.label_field,
        }

    def with_default_truth_dir(self, data_dir: Path) -> ReadOptions:
        """Returns a copy in which `truth_dir` defaults to `data_dir`, if that is a directory."""
        return dataclasses.replace(self, truth_dir=self.truth_dir or (str(data_dir) if data_dir.is_dir() else None))

    def read_labelled_cloud(self, path: Path) -> LabelledCloud:
        """Reads `path` with its ground truth. Raises NoLabelsError if it has none."""
        scan = read(path, self.columns)
        if is_us3d_tile(path) and not self.label_field and "label" not in scan.roles:
            cloud = dataclasses.replace(scan.cloud(), labels=self._read_us3d_labels(scan))
            return LabelledCloud(scan, cloud, CLASS_FILE_FIELD)
        try:
            field = scan.label_field(self.label_field)
        except InputError as error:
            if self.label_field:  # The file lacks that field.
                raise NoLabelsError(str(error)) from error
            raise
        # The label field must not also be an input, even if its name or column suggests a role such as intensity.
        scan.roles = {
            role: name for role, name in scan.roles.items() if name != field or role in ("x", "y", "z", "label")
        }
        return LabelledCloud(scan, dataclasses.replace(scan.cloud(), labels=scan.labels(field)), field)

    def _read_us3d_labels(self, tile: Scan) -> Array:
        from pointseg.utils.formats.text.scan import read_labels

        path = find_class_file(tile.path, Path(self.truth_dir) if self.truth_dir else None)
        if not path:
            file_name = get_class_file_name(tile.path)
            raise NoLabelsError(f"{tile.path}: found no {file_name}; --truth_dir names its directory")
        labels = read_labels(path)
        if len(labels) != len(tile):
            raise InputError(f"{path}: has {len(labels):,} labels, but {tile.path.name} has {len(tile):,} points")
        return labels


def discover_clouds(
    source: Path, area: int | None = None, excluded_paths: Iterable[Path] = (), include_predictions: bool = False
) -> dict[str, Path]:
    """Finds the point cloud files that may contain ground truth.

    Args:
        source: One file, or a directory that is searched recursively.
        area: If set, only files of this S3DIS area are returned.
        but_not_in: Files and directories to exclude.
        include_predictions: Whether a directory's files include the outputs of `predict`.

    Returns:
        The paths by sorted name. A name is the file's stem or, if that is not unique, its relative path joined by ~.
    """
    if source.is_file():
        return {source.stem: source}
    paths = []
    for path in find_clouds(source, excluded_paths):
        if FORMATS[path.suffix.lower()] == FORMATS[".txt"] and is_non_table_text(path):
            _logger.warning("%s: skipped, because it has no table of numbers", path)
        elif not is_in_dump_directory(path) and (area is None or is_in_area(path.stem, area)):
            paths.append(path)
    if not paths:
        raise InputError(f"{source}: found no point cloud{'' if area is None else f' of area {area}'}")
    if not include_predictions:
        paths = _drop_predictions(paths, source)
    stem_counts = collections.Counter(path.stem.lower() for path in paths)
    names = [
        path.stem if stem_counts[path.stem.lower()] == 1 else "~".join(path.relative_to(source).parts) for path in paths
    ]
    return dict(sorted(zip(names, paths, strict=True)))


def _drop_predictions(paths: list[Path], source: Path) -> list[Path]:
    """Returns the `paths` below `source` that `predict` did not write."""
    predicted_paths = list(filter(has_completion_marker, paths))
    advice = "save a corrected file under a new name to use its labels"
    if len(predicted_paths) == len(paths):
        raise InputError(f"{source}: contains only outputs of predict, which are not ground truth; {advice}")
    if predicted_paths:
        message = "%d of %d files are skipped, such as %s: it is an output of predict; %s"
        _logger.warning(message, len(predicted_paths), len(paths), predicted_paths[0], advice)
    return sorted(set(paths) - set(predicted_paths))
