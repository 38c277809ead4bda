"""The `Scan` of LAS, LAZ and COPC files."""

import logging
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, Self

import laspy
import lazrs
import numpy as np

from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import UNLABELLED, Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.las.building import convert_columns, convert_las_data
from pointseg.utils.formats.las.extra_bytes import make_unique_name
from pointseg.utils.formats.las.reader import LasMetadata, read_metadata, read_records
from pointseg.utils.formats.las.writer import LasWriter, is_confidence_dimension
from pointseg.utils.formats.records import Columns, stack_columns
from pointseg.utils.formats.roles import AXES, assign_roles, get_role
from pointseg.utils.formats.scan import MAX_POINTS, Scan, require_point_count_within_limit

_logger = logging.getLogger(__name__)


class LasScan(Scan):
    """All the points of a LAS, LAZ or COPC file, or a subset of them.

    Attributes:
        metadata: The header and record layout of the file.
        records: (N,) packed point records, as stored in the file.
    """

    failures = (laspy.LaspyException, lazrs.LazrsError, struct.error, OverflowError, IndexError)

    def __init__(self, path: Path, metadata: LasMetadata, records: Array) -> None:
        super().__init__(path, {})
        self.metadata = metadata
        self.records = records
        self.crs, self.units = metadata.crs_and_units
        if self.crs and self.crs.is_geocentric:
            raise InputError(f"{path}: its coordinates are geocentric, so no axis is up; project it first")
        self.names = [*AXES, *list(metadata.point_format.dimension_names)[len(AXES) :]]
        # The dimension and the element index behind each column of an array-valued extra dimension.
        self._elements: dict[str, tuple[str, int]] = {}
        for name, dimension in metadata.extra_dimensions.items():
            if not dimension.dtype.shape:
                self.names.append(name)
                continue
            for index in range(dimension.dtype.shape[0]):
                column_name = make_unique_name(f"{name}_{index}", {*self.names, *metadata.extra_dimensions})
                self._elements[column_name] = name, index
                self.names.append(column_name)

    @classmethod
    def read(cls, path: Path, column_names: Sequence[str] = ()) -> Self:
        metadata = read_metadata(path)
        require_point_count_within_limit(path, metadata.point_count)
        (records,) = read_records(path, metadata, MAX_POINTS)
        return cls(path, metadata, records)

    @classmethod
    def from_scan(cls, other: Scan, path: Path) -> Self:
        metadata, records, missing_count = convert_columns(other.get_portable_columns(), other.crs, path)
        if missing_count:
            _logger.warning("%s: %d points have no position; they are withheld, in class 0", path, missing_count)
        return cls(path, metadata, records)

    @classmethod
    def from_las_data(cls, las: laspy.LasData) -> Self:
        """Wraps `las`, which is never modified. Its points are shared rather than copied if they are contiguous."""
        path = Path("<laspy.LasData>")
        return cls(path, *convert_las_data(las, path))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, name: str) -> Array:
        if name not in self.names:
            raise KeyError(name)
        if name in AXES:
            fields, axis = self.metadata.header.fields, AXES.index(name)
            coordinates: Array = self.records[name.upper()] * fields["scales"][axis] + fields["offsets"][axis]
            return coordinates
        dimension_name, element_index = self._elements.get(name, (name, None))
        if dimension := self.metadata.extra_dimensions.get(dimension_name):
            values = dimension.decode_values(self.records[dimension_name])
            return values if element_index is None else values[:, element_index]
        return np.asarray(laspy.PackedPointRecord(self.records, self.metadata.point_format)[name])

    def xyz(self) -> Array:
        fields = self.metadata.header.fields
        xyz = stack_columns([self.records[axis] for axis in "XYZ"], np.float64)
        for column, scale, offset in zip(xyz.T, fields["scales"], fields["offsets"], strict=True):
            column *= scale
            column += offset
        return xyz

    def label_field(self, requested_name: str | None = None) -> str:
        """Returns `classification` or an extra dimension such as `label`, whichever holds the labels.

        Raises:
            InputError: No name is requested, and both fields hold labels that disagree.
        """
        name = super().label_field(requested_name)
        if requested_name:
            return name
        extra_names = [
            name for name in self.metadata.extra_dimensions if name in self.names and get_role(name) == "label"
        ]
        if not extra_names or not len(self):
            return "classification"
        name = assign_roles(extra_names)["label"]
        codes = self["classification"]
        values = self._get_label_values(name)
        has_label = values >= 0
        if not np.ptp(codes) or codes.max() <= AsprsClass.OTHER:
            return name if has_label.any() else "classification"
        mismatch_count = np.count_nonzero(has_label & (values != codes))
        if mismatch_count:
            raise InputError(
                f"{self.path}: its fields classification and {name} both hold labels, which differ at "
                f"{mismatch_count:,} points; select one with --label_field"
            )
        return "classification"

    def labels(self, field: str | None = None) -> Array:
        """Returns (N,) int32 codes. Withheld points, which LAS defines as deleted, and `no_data` values are -1."""
        return np.where(self["withheld"], np.int32(UNLABELLED), super().labels(field))

    def is_asprs_field(self, name: str) -> bool:
        return name == "classification"

    def get_classes_and_withheld(self) -> tuple[Array, Array]:
        return self["classification"], self["withheld"].astype(bool)

    def get_portable_columns(self) -> dict[str, Array]:
        """Also rounds coordinates to the decimals of the file's grid, which removes the rounding error of scaling."""
        columns = super().get_portable_columns()
        fields = self.metadata.header.fields
        for axis, scale, offset in zip(AXES, fields["scales"], fields["offsets"], strict=True):
            decimals = [count for count in range(10) if round(scale, count) == scale and round(offset, count) == offset]
            if decimals:
                columns[axis] = columns[axis].round(decimals[0])
        return columns

    def write(self, file: BinaryIO, added: Columns, suffix: str) -> None:
        max_code = int(added["label"].max(initial=0)) if "label" in added else 0
        write_chunks(file, [(self, added)], max_code, suffix)

    def _assign_roles(self) -> dict[str, str]:
        """Gives the confidence role only to the dimension that pointseg wrote, never to a vendor's."""
        roles = super()._assign_roles()
        roles.pop("confidence", None)
        for name, dimension in self.metadata.extra_dimensions.items():
            if is_confidence_dimension(dimension):
                roles["confidence"] = name
        return roles

    def _get_label_values(self, name: str) -> Array:
        dimension_name, element_index = self._elements.get(name, (name, 0))
        dimension = self.metadata.extra_dimensions.get(dimension_name)
        no_data = dimension.get_option("no_data") if dimension else None
        if no_data is None:
            return self[name]
        stored_values = np.atleast_2d(self.records[dimension_name].T)[element_index]
        return np.where(stored_values == no_data[element_index].item(), np.float64(UNLABELLED), self[name])


def write_chunks(file: BinaryIO, chunks: Iterable[tuple[LasScan, Columns]], max_code: int, suffix: str) -> None:
    """Writes one file from all of its points, a chunk at a time.

    Args:
        file: The seekable output, at offset 0.
        chunks: The consecutive chunks of one file, each with its added (N,) columns: `label`, `confidence` and any
            other numeric dimensions. Every chunk has the same columns.
        max_code: The highest label in any chunk.
        suffix: ".las" or ".laz". A COPC source that is written as ".laz" stays COPC.
    """
    writer = None
    try:
        for chunk, added in chunks:
            writer = writer or LasWriter(file, chunk.metadata, chunk.path, added, max_code, compress=suffix == ".laz")
            writer.write_points(chunk.records, added)
        if writer:
            writer.finish_file()
    except lazrs.LazrsError as error:  # lazrs discards the operating system's error.
        raise OSError("the disk may be full") from error


def is_copc(path: Path) -> bool:
    """Returns whether the LAS or LAZ file at `path` has a valid COPC octree, whatever its name."""
    with LasScan.translate_read_errors(path):
        return read_metadata(path).octree is not None
