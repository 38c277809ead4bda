"""NumPy files: an (N, C) table that starts with x, y and z, or (N,) records with named fields."""

import itertools
import logging
import math
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.records import (
    Columns,
    find_replaced_fields,
    get_field_views,
    iterate_extended_blocks,
    stack_columns,
)
from pointseg.utils.formats.roles import AXES, COLORS, MAX_FIELD_COUNT, resolve_confidence_name
from pointseg.utils.formats.scan import Scan
from pointseg.utils.formats.text.column_inference import infer_column_names, make_unique_names

_MAX_COLUMN_COUNT = 256
_CHUNK_ROW_COUNT = 2**13

_logger = logging.getLogger(__name__)


class NpyScan(Scan):
    """A `.npy` file with the content `array`, of which `columns` are the numeric fields."""

    failures = (SyntaxError, tokenize.TokenError, OverflowError)

    def __init__(self, path: Path, array: Array, columns: Columns) -> None:
        super().__init__(path, columns)
        self._array = array

    @classmethod
    def read(cls, path: Path, column_names: Sequence[str] = ()) -> Self:
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        if array.dtype.names and array.ndim == 1:
            shapes = [array.dtype[name].shape for name in array.dtype.names]
            value_count = sum(math.prod(max(length, 1) for length in shape) for shape in shapes)
            if value_count > MAX_FIELD_COUNT:
                raise InputError(f"{path}: has {value_count:,} values per point; at most {MAX_FIELD_COUNT:,} are read")
            fields = {name: values for name, values in get_field_views(array).items() if values.dtype.kind in "fiub"}
            return cls(path, array, fields)
        if array.ndim != 2 or array.dtype.kind not in "fiu" or not 3 <= array.shape[1] <= _MAX_COLUMN_COUNT:
            raise InputError(
                f"{path}: expected a row of 3 to {_MAX_COLUMN_COUNT} numbers per point, "
                f"found {array.dtype} {array.shape}"
            )

        def read_column(index: int, row_indices: Array | None) -> Array:
            return array[:, index] if row_indices is None else array[:, index][row_indices]

        # In room files and in conversions from other formats, colour directly follows the position.
        names = column_names or infer_column_names(read_column, array.shape, path, default_color_index=3)
        return cls(path, array, dict(zip(make_unique_names(names, array.shape[1], path), array.T, strict=True)))

    @classmethod
    def from_scan(cls, other: Scan, path: Path) -> Self:
        columns = other.get_portable_columns()
        if columns.keys() - {*AXES, *COLORS}:
            _logger.warning("%s: stores no column names; its first columns are %s", path, " ".join(columns))
        return cls(path, stack_columns(list(columns.values()), np.float64), columns)

    def write(self, file: BinaryIO, added: Columns, suffix: str) -> None:
        if field_names := self._array.dtype.names:
            added = resolve_confidence_name(added, field_names)
            chunks = iterate_extended_blocks(self._array, added, find_replaced_fields(added, field_names))
        else:
            chunks = _append_columns(self._array, added)
        first_chunk = next(chunks)
        header = np.lib.format.header_data_from_array_1_0(first_chunk)
        shape = (len(self._array), *first_chunk.shape[1:])
        np.lib.format.write_array_header_1_0(file, header | {"shape": shape, "fortran_order": False})
        file.writelines(chunk.reshape(-1).view(np.uint8).data for chunk in itertools.chain([first_chunk], chunks))


def _append_columns(table: Array, added: Columns) -> Iterator[Array]:
    """Yields at least one chunk of the (N, C) `table` with `added`, in a type that holds all values exactly."""
    label_dtype = np.float32 if np.abs(added.get("label", 0)).max(initial=0) < 2**24 else np.float64
    dtype = np.result_type(table, *(label_dtype if name == "label" else added[name].dtype for name in added))
    for start in range(0, max(len(table), 1), _CHUNK_ROW_COUNT):
        parts = [values[start : start + _CHUNK_ROW_COUNT] for values in (table, *added.values())]
        yield np.column_stack(parts).astype(dtype, "C", copy=False)
