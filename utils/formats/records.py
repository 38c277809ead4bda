"""Fast conversion between columns, 2D tables and the packed records of binary files."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from pointseg.utils.cloud import Array

Columns = Mapping[str, Array]  # (N,) arrays by field name.

_BLOCK_ROW_COUNT = 2**14  # A block of records stays in the CPU cache while each of its fields is copied.


@np.errstate(invalid="ignore")  # Some scanners mark a missing return with a signalling NaN.
def stack_columns(columns: Sequence[Array], dtype: DTypeLike) -> Array:
    """Stacks C `columns` (N,) into an (N, C) table. Several times faster than `np.column_stack` on record fields."""
    table = np.empty((len(columns[0]), len(columns)), np.dtype(dtype).newbyteorder("="))
    for block in _iterate_blocks(len(table)):
        for index, column in enumerate(columns):
            table[block, index] = column[block]
    return table


def get_field_views(records: Array) -> dict[str, Array]:
    """Returns (N,) views of the fields of `records`. An array field gives one column per element: `name_0`, ..."""
    columns = {}
    for name in records.dtype.names or ():
        values = records[name]
        for index in np.ndindex(values.shape[1:]):
            columns["_".join([name, *map(str, index)])] = values[:, *index]
    return columns


def to_records(columns: Columns) -> Array:
    """Packs `columns` into (N,) little-endian records."""
    row_count = len(next(iter(columns.values())))
    records = np.empty(row_count, [(name, column.dtype.newbyteorder("<")) for name, column in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records


def append_fields(records: Array, added: Columns, dropped: Collection[str] = ()) -> Array:
    """Returns a packed copy of `records` (N,) without the fields named in `dropped`, followed by the `added` ones."""
    records = np.asarray(records)
    kept_fields = [(name, records.dtype[name]) for name in records.dtype.names or () if name not in dropped]
    output = np.empty(len(records), kept_fields + [(name, column.dtype) for name, column in added.items()])
    if np.dtype(kept_fields) == records.dtype and records.flags.c_contiguous:
        # The layout of the existing fields is unchanged, so one copy per record replaces one per field.
        prefix = np.dtype({"names": ["prefix"], "formats": [f"V{records.itemsize}"], "itemsize": output.itemsize})
        copies = [(output.view(prefix)["prefix"], records.view(prefix["prefix"]))]
    else:
        copies = [(output[name], records[name]) for name, _ in kept_fields]
    copies += [(output[name], column) for name, column in added.items()]
    for block in _iterate_blocks(len(records)):
        for destination, source in copies:
            destination[block] = source[block]
    return output


def iterate_extended_blocks(records: Array, added: Columns, dropped: Collection[str] = ()) -> Iterator[Array]:
    """Yields the result of `append_fields` in small blocks. Empty `records` yield one empty block, for its dtype."""
    for block in _iterate_blocks(max(len(records), 1)):
        yield append_fields(records[block], {name: column[block] for name, column in added.items()}, dropped)


def find_replaced_fields(added: Columns, names: Sequence[str], prefix: str = "") -> list[str]:
    """Returns those of `names` that equal `prefix` plus the name of an `added` field, ignoring case."""
    added_names = {(prefix + name).lower() for name in added}
    return [name for name in names if name.lower() in added_names]


def _iterate_blocks(row_count: int) -> Iterator[slice]:
    for start in range(0, row_count, _BLOCK_ROW_COUNT):
        yield slice(start, start + _BLOCK_ROW_COUNT)
