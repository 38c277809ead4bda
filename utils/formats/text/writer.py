"""Formatting numbers as text with Arrow, in parallel."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import csv

from pointseg.utils.cloud import Array
from pointseg.utils.system.files import open_atomic_path
from pointseg.utils.system.parallel import get_cpu_count, map_with_prefetch

CHUNK_ROW_COUNT = 2**16


def write_table(path: Path, columns: Sequence[Array], decimals: int = 6) -> None:
    """Writes the (N,) `columns` atomically, separated by spaces, with `decimals` digits after the point in floats."""
    with open_atomic_path(path) as partial_path, partial_path.open("wb") as file:
        file.writelines(format_rows(columns, " ", decimals))


def format_rows(columns: Sequence[Array], separator: str, decimals: int | None) -> Iterator[pyarrow.Buffer]:
    """Yields the rows of the (N,) `columns` in chunks. `decimals` is as in `format_column`."""
    options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")

    def format_chunk(start: int) -> pyarrow.Buffer:
        cells = [format_column(column[start : start + CHUNK_ROW_COUNT], decimals) for column in columns]
        stream = pyarrow.BufferOutputStream()
        csv.write_csv(pyarrow.table(cells, names=list(map(str, range(len(cells))))), stream, options)
        return stream.getvalue()

    return map_with_prefetch(format_chunk, range(0, len(columns[0]), CHUNK_ROW_COUNT), get_cpu_count(), get_cpu_count())


def format_column(column: Array, decimals: int | None) -> pyarrow.Array:
    """Returns `column` as strings. Floats are `%.<decimals>f` or, with None, the shortest that read back exactly."""
    if column.dtype.kind == "b":
        column = column.astype(np.uint8)
    if column.dtype.kind != "f" or decimals is None:
        return pyarrow.array(column.astype(column.dtype.newbyteorder("="), copy=False)).cast(pyarrow.string())
    with np.errstate(invalid="ignore"):
        scaled = np.rint(column.astype(np.float64) * 10**decimals)
        out_of_range = ~(np.abs(scaled) < 10**18)
        integers = pyarrow.array(scaled.astype(np.int64), mask=out_of_range)
    return integers.view(pyarrow.decimal64(18, decimals)).cast(pyarrow.string()).fill_null("nan")
