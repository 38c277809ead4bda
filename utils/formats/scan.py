"""The base class of all formats: a file's fields, the cloud that they describe, and writing them back."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, ClassVar, Self

import numpy as np

from pointseg.utils.cloud import UNLABELLED, Array, Cloud, Units
from pointseg.utils.errors import InputError, NoLabelsError
from pointseg.utils.formats.color import convert_to_8bit_color, convert_to_integer_color
from pointseg.utils.formats.records import Columns, stack_columns
from pointseg.utils.formats.roles import AXES, COLORS, RETURNS, assign_roles, normalize_field_name
from pointseg.utils.system.files import translate_read_errors

if TYPE_CHECKING:
    import pyproj

# Limits of a file that is read into memory.
MAX_POINTS = 200_000_000
MAX_BYTES = 16 * 10**9
TOO_LARGE_ADVICE = "cut it into tiles, or label it from LAS or LAZ to LAS or LAZ, which has no limit"

_MAX_LISTED_FIELDS = 30


class Scan:
    """A point cloud file in memory. The base class holds plain columns; a subclass reads and writes one format.

    Attributes:
        path: The file that was read.
        names: The names of its fields. `scan[name]` is an (N,) array.
        units: The units that the file declares, or None.
        crs: Its coordinate reference system, or None.
    """

    # The exceptions that the format's library raises for a corrupt file.
    failures: ClassVar[tuple[type[BaseException], ...]] = ()

    def __init__(self, path: Path, columns: Columns, units: Units | None = None) -> None:
        self.path = path
        self.names = list(columns)
        self.units = units
        self.crs: pyproj.CRS | None = None
        self._columns = columns

    @classmethod
    def read(cls, path: Path, column_names: Sequence[str] = ()) -> Self:
        """Reads the file at `path`. `column_names` overrides the header or the inferred names of a table."""
        raise NotImplementedError

    @classmethod
    @contextlib.contextmanager
    def translate_read_errors(cls, path: Path) -> Iterator[None]:
        """Refuses a missing or empty file, and converts parser exceptions to an `InputError` that names `path`."""
        with translate_read_errors(path, f"{path.suffix[1:].upper()} file", *cls.failures):
            if not path.stat().st_size:
                raise InputError(f"{path}: the file is empty")
            yield

    @classmethod
    def from_scan(cls, other: Scan, path: Path) -> Scan:
        """Converts the points and fields of `other` to this format, to be written to `path`."""
        raise NotImplementedError

    def write(self, file: BinaryIO, added: Columns, suffix: str) -> None:
        """Writes the scan with additional fields.

        Args:
            file: The seekable output, at offset 0.
            added: (N,) columns: int32 `label`, float32 `confidence` and any other numeric dimensions, each optional.
            suffix: The output's suffix in lower case.
        """
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self[self.roles["x"]])

    def __getitem__(self, name: str) -> Array:
        """Returns the (N,) values of the field `name`, which is one of `names`."""
        return self._columns[name]

    def __repr__(self) -> str:
        crs = f", CRS {self.crs.name!r}" if self.crs else ""
        return f"<{type(self).__name__} {str(self.path)!r}: {len(self):,} points{crs}, fields {self._format_names()}>"

    @functools.cached_property
    def roles(self) -> dict[str, str]:
        """The name of the field that has each role, such as "x", "red" or "label"."""
        roles = self._assign_roles()
        if missing := [axis for axis in AXES if axis not in roles]:
            raise InputError(f"{self.path}: has no {missing[0]} coordinate among its fields ({self._format_names()})")
        return roles

    def cloud(self, color_range: tuple[int, int] | None = None) -> Cloud:
        """Returns the points in the file's units, without labels. Constant colour and all-zero returns are absent.

        Args:
            color_range: The minimum and maximum colour value of the whole file, if this scan is a chunk of it.
        """
        rgb = self._stack_roles(COLORS)
        intensity = self[self.roles["intensity"]] if "intensity" in self.roles else None
        returns = self._stack_roles(RETURNS)
        if returns is None and (return_numbers := self._stack_roles(RETURNS[:1])) is not None:
            returns = np.column_stack([return_numbers, np.zeros_like(return_numbers)])
        return Cloud(
            self.xyz(),
            None if rgb is None else convert_to_8bit_color(rgb, str(self.path), color_range),
            intensity=intensity,
            returns=returns if returns is not None and returns.any() else None,
            units=self.units,
        )

    def xyz(self) -> Array:
        """Returns (N, 3) float64 coordinates in the file's units."""
        return stack_columns([self[self.roles[axis]] for axis in AXES], np.float64)

    def label_field(self, requested_name: str | None = None) -> str:
        """Returns the name of the field that holds the labels.

        Args:
            requested_name: The value of `--label_field`. Case and punctuation matter only between several matches.

        Raises:
            InputError: No field matches `requested_name`.
            NoLabelsError: No name is requested, and no field has the label role.
        """
        advice = f"({self._format_names()}); name one with --label_field"
        if not requested_name:
            if "label" not in self.roles:
                raise NoLabelsError(f"{self.path}: has no field of labels {advice}")
            return self.roles["label"]
        if requested_name in self.names:
            return requested_name
        for name in self.names:
            if normalize_field_name(name) == normalize_field_name(requested_name):
                return name
        raise InputError(f"{self.path}: has no field {requested_name} {advice}")

    def labels(self, field: str | None = None) -> Array:
        """Returns the (N,) int32 codes in `field`, or in the default label field. Missing or negative ones are -1."""
        name = self.label_field(field)
        values = np.nan_to_num(self._get_label_values(name), nan=UNLABELLED)
        is_invalid = (values != np.rint(values)) | (values >= 2**31)
        if is_invalid.any():
            raise InputError(
                f"{self.path}: {name} does not hold whole-number labels (found {values[is_invalid.argmax()]:g}); "
                "name another with --label_field"
            )
        codes: Array = np.maximum(values.astype(np.float64), UNLABELLED).astype(np.int32)
        return codes

    def get_portable_columns(self) -> dict[str, Array]:
        """Returns the fields for conversion to another format.

        Coordinates, integer colour, intensity and returns come first, named by role. The other fields follow, with
        unique ASCII identifiers as names.
        """
        standard = {role: self.roles[role] for role in (*AXES, *COLORS, "intensity", *RETURNS) if role in self.roles}
        columns = {role: self[name] for role, name in standard.items()}
        rgb = self._stack_roles(COLORS)
        if rgb is not None:
            columns |= zip(COLORS, convert_to_integer_color(rgb, str(self.path)).T, strict=True)
        for name in self.names:
            if name not in standard.values():
                identifier = re.sub(r"[^A-Za-z0-9]", "_", "_".join(name.removeprefix("scalar_").split())) or "unnamed"
                while identifier in columns:
                    identifier += "_"
                columns[identifier] = self[name]
        return columns

    def is_asprs_field(self, name: str) -> bool:
        """Returns whether the format defines the values of the field `name` as ASPRS class codes."""
        return False

    def get_classes_and_withheld(self) -> tuple[Array, Array] | None:
        """Returns the (N,) uint8 ASPRS codes and the (N,) boolean withheld mask, or None if the format has neither."""
        return None

    def list_unportable_content(self) -> list[str]:
        """Returns descriptions of the content that conversion to another format loses."""
        return []

    def _assign_roles(self) -> dict[str, str]:
        return assign_roles(self.names)

    def _get_label_values(self, name: str) -> Array:
        """Returns the field `name`. A format with its own marker for missing values replaces that with -1."""
        return self[name]

    def _stack_roles(self, roles: Sequence[str]) -> Array | None:
        """Returns an (N, len(roles)) table, or None if any of `roles` has no field."""
        if not self.roles.keys() >= set(roles):
            return None
        columns = [self[self.roles[role]] for role in roles]
        dtype = np.result_type(*columns)
        return stack_columns(columns, np.float32 if dtype.kind == "f" else dtype)

    def _format_names(self) -> str:
        return ", ".join(map(ascii, self.names[:_MAX_LISTED_FIELDS])).replace("'", "")


def require_point_count_within_limit(path: Path, point_count: int) -> None:
    """Raises `InputError` if `point_count` exceeds the limit of a file that is read into memory."""
    if point_count > MAX_POINTS:
        raise InputError(
            f"{path}: has {point_count:,} points, and at most {MAX_POINTS:,} are read whole; {TOO_LARGE_ADVICE}"
        )


def make_truncation_error(path: Path, declared_count: int, actual_count: int | str, noun: str = "points") -> InputError:
    """Returns the error for a file whose header declares `declared_count` items. `actual_count` may be a phrase."""
    actual = f"{actual_count:,}" if isinstance(actual_count, int) else actual_count
    return InputError(
        f"{path}: says that it has {declared_count:,} {noun}, but holds {actual}; it is cut short or damaged"
    )
