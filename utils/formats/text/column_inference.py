"""Inferring the roles of unnamed columns from their values."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.roles import AXES, COLORS, MAX_CLASSES, RETURNS

# Takes a column index and row indices (None for all rows). Returns the values, or None for a column of text.
type ColumnReader = Callable[[int, Array | None], Array | None]

_SAMPLE_ROW_COUNT = 2000
_MIN_ROW_COUNT = 10  # Fewer values may be integers, or ascend, by chance.
_MIN_RASTER_COLUMN_COUNT = 16
_MAX_RASTER_ASPECT_RATIO = 10


def make_unique_names(names: Sequence[str], column_count: int, path: Path) -> list[str]:
    """Returns `column_count` names. A missing, empty or repeated entry of `names` becomes `column_<number>`."""
    if len(names) > column_count:
        raise InputError(f"{path}: has {column_count} columns, but --columns names {len(names)}")
    unique_names: dict[str, None] = {}
    for index in range(column_count):
        name = names[index] if index < len(names) else ""
        while not name or name in unique_names:
            name = f"{name}_" if name.startswith("column_") else f"column_{index + 1}"
        unique_names[name] = None
    return list(unique_names)


def infer_column_names(
    read_column: ColumnReader,
    shape: tuple[int, int],
    path: Path,
    *,
    default_color_index: int | None = None,
    has_id_column: bool = False,
    may_have_labels: bool = True,
) -> list[str]:
    """Returns a name for each column: its role, or `column_<number>`.

    Args:
        read_column: Gives the table's values.
        shape: The table's row count and column count.
        path: The file, for messages.
        default_color_index: The conventional column of red in this format, which resolves ties.
        has_id_column: Whether the first column is known to identify the points.
        may_have_labels: Whether the last column may be taken for labels.

    Raises:
        InputError: The values fit several interpretations, or are a raster.
    """
    row_count, column_count = shape
    sample_indices = np.arange(0, row_count, row_count // _SAMPLE_ROW_COUNT + 1)
    samples = {index: read_column(index, sample_indices) for index in range(column_count)}
    unassigned = {index: values[np.isfinite(values)] for index, values in samples.items() if values is not None}
    if _is_raster(list(unassigned.values()), shape):
        raise InputError(
            f"{path}: its {row_count} rows of {column_count} similar values are a raster or a transposed table; "
            "if each row is a point, name the columns with --columns"
        )
    names = [f"column_{index + 1}" for index in range(column_count)]

    def assign_columns(start: int, roles: Sequence[str]) -> None:
        for index, role in enumerate(roles, start):
            names[index] = role
            unassigned.pop(index, None)

    x_index = int(column_count > 3 and (has_id_column or _has_leading_ids(unassigned, read_column, path)))
    unassigned.pop(0, None)
    assign_columns(x_index, AXES)
    fourth = x_index + 3

    last = max(unassigned, default=0)
    if last - 1 in unassigned and _is_fractional(unassigned[last]) and _is_integral(unassigned[last - 1]):
        assign_columns(last - 1, ["label", "confidence"])
    unassigned = {index: values for index, values in unassigned.items() if not _is_ascending_ids(values)}
    for index in list(unassigned):
        if {index - 1, index, index + 1} <= unassigned.keys() and _is_returns(unassigned[index], unassigned[index + 1]):
            assign_columns(index - 1, ["intensity", *RETURNS])

    has_normals = _is_unit_vector([unassigned.get(fourth + offset) for offset in range(3)])
    candidates = {}
    for start in (fourth, fourth + 1, fourth + 3)[: 2 + has_normals]:  # After the position, intensity or normal.
        channels = [unassigned[index] for index in range(start, start + 3) if index in unassigned]
        if len(channels) == 3 and _is_plausible_color(channels):
            candidates[start] = channels
    if default_color_index == 3 and 3 in candidates and column_count == 7 and _is_class_codes(unassigned.get(6)):
        assign_columns(3, COLORS)  # The layout of a room file.
    elif candidates:
        assign_columns(_select_color_index(candidates, default_color_index, path), COLORS)

    if may_have_labels and unassigned and "label" not in names and _is_class_codes(unassigned[max(unassigned)]):
        assign_columns(max(unassigned), ["label"])
    if fourth in unassigned and "intensity" not in names and not has_normals:
        pairs = [read_column(fourth, sample_indices[:-1] + offset) for offset in (0, 1)]
        if pairs[0] is None or pairs[1] is None or not _is_counter(pairs[1] - pairs[0]):
            assign_columns(fourth, ["intensity"])
    return names


def _has_leading_ids(samples: dict[int, Array], read_column: ColumnReader, path: Path) -> bool:
    """Returns whether the first column identifies the points rather than being x.

    Ids may restart, skip, descend or be shuffled. The x of a grid also counts, but y is then constant along each run.
    """
    if 0 not in samples:
        return True
    if 1 not in samples or not _is_integral(samples[0]):
        return False
    first, second = (np.asarray(read_column(index, None), np.float64) for index in (0, 1))
    steps = np.diff(first)
    has_fractional_successor = not _is_integral(samples[1])
    if len(first) < _MIN_ROW_COUNT:
        return len(first) > 2 and has_fractional_successor and bool((steps == 1).all())
    run_steps = np.diff(second)[np.abs(steps) == np.abs(steps[0])]
    if not steps.any() or (steps[0] and len(run_steps) > len(steps) / 2 and np.allclose(run_steps, run_steps[0])):
        return False  # A plane, a grid or a line.
    if _is_counter(steps):
        return True
    if not has_fractional_successor:
        return False
    # x and y have the same precision, so integers before fractions are unlikely to be x.
    if max(np.mean(steps > 0), np.mean(steps < 0)) >= 0.9 or len(np.unique(samples[0])) == len(samples[0]):
        return True
    raise InputError(
        f"{path}: column 1 holds integers ({', '.join(f'{value:.0f}' for value in first[:3])}) and column 2 does not, "
        "so it may be x or an id; add a header, or name the columns with --columns"
    )


def _is_raster(samples: Sequence[Array], shape: tuple[int, int]) -> bool:
    """Returns whether the table is wide and adjacent columns span the same values."""
    row_count, column_count = shape
    if column_count < _MIN_RASTER_COLUMN_COUNT or row_count > _MAX_RASTER_ASPECT_RATIO * column_count:
        return False
    minima = np.array([values.min() if len(values) else np.nan for values in samples])
    maxima = np.array([values.max() if len(values) else np.nan for values in samples])
    overlaps = (minima[1:] < maxima[:-1]) & (minima[:-1] < maxima[1:])
    return bool(overlaps.sum() >= 0.9 * (column_count - 1))


def _is_integral(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _is_counter(steps: Array) -> bool:
    """Returns whether the differences `steps` between consecutive rows are nearly all 1, or nearly all -1."""
    return len(steps) >= _MIN_ROW_COUNT - 1 and bool(max(np.mean(steps == 1), np.mean(steps == -1)) >= 0.9)


def _is_ascending_ids(values: Array) -> bool:
    return len(values) >= _MIN_ROW_COUNT and _is_integral(values) and bool((values[1:] > values[:-1]).all())


def _is_fractional(values: Array) -> bool:
    """Returns whether `values` lie in [0, 1] and are not all 0 or 1."""
    return bool(((values >= 0) & (values <= 1)).all()) and not _is_integral(values)


def _is_class_codes(values: Array | None) -> bool:
    """Returns whether `values` are few distinct integers, each used several times."""
    if values is None or not _is_integral(values):
        return False
    return len(np.unique(values)) <= min(MAX_CLASSES, 16 + len(values) // 25)


def _is_returns(return_numbers: Array, return_counts: Array) -> bool:
    if not (len(return_numbers) == len(return_counts) > 0 and _is_integral(return_numbers)):
        return False
    is_valid = (return_numbers >= 1) & (return_numbers <= return_counts) & (return_counts <= 15)
    return bool(is_valid.mean() > 0.99) and _is_integral(return_counts)


def _is_unit_vector(components: Sequence[Array | None]) -> bool:
    numeric = [values for values in components if values is not None]
    if len(numeric) < 3 or len(set(map(len, numeric))) > 1 or not len(numeric[0]):
        return False
    return bool(np.mean(np.abs(np.linalg.norm(numeric, axis=0) - 1) < 0.01) > 0.9) and not all(
        map(_is_integral, numeric)
    )


def _is_plausible_color(channels: list[Array]) -> bool:
    values = np.concatenate(channels)
    if not len(values) or values.min() < 0:
        return False
    if _is_integral(values):
        return bool(values.max() < 2**16)
    has_similar_ranges = min(channel.max(initial=0) for channel in channels) > values.max() / 2
    return bool(values.max() <= 1 or (values.max() <= 255 and has_similar_ranges)) and not _is_unit_vector(channels)


def _select_color_index(candidates: dict[int, list[Array]], default_index: int | None, path: Path) -> int:
    """Returns the key of the `candidates` whose three channels agree best in range, variety and correlation."""
    criteria: list[tuple[Callable[[list[Array]], float], float]] = [
        (lambda channels: _compute_min_max_ratio([channel.max(initial=0) for channel in channels]), 0.4),
        (lambda channels: _compute_min_max_ratio([len(np.unique(channel)) for channel in channels]), 0.4),
        (_compute_min_correlation, 0.1),
    ]
    for compute_score, tolerance in criteria:
        if len(candidates) > 1:
            scores = {index: compute_score(channels) for index, channels in candidates.items()}
            threshold = max(scores.values()) - tolerance
            candidates = {index: channels for index, channels in candidates.items() if scores[index] > threshold}
    if default_index in candidates:
        return default_index
    if len(candidates) > 1:
        options = " or ".join(f"{index + 1}-{index + 3}" for index in candidates)
        raise InputError(f"{path}: its colour may be columns {options}; add a header, or name them with --columns")
    return next(iter(candidates))


def _compute_min_max_ratio(values: list[float]) -> float:
    return (min(values) + 1e-9) / (max(values) + 1e-9)


def _compute_min_correlation(channels: list[Array]) -> float:
    length = min(map(len, channels))
    if length < 3:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef([channel[:length] for channel in channels])).min())
