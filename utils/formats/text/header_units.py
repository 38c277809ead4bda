"""The units of a table's coordinates, from its column names and the lines above it."""

from collections.abc import Sequence
from pathlib import Path

from pointseg.utils.cloud import Units
from pointseg.utils.errors import InputError
from pointseg.utils.formats.roles import AXES, assign_roles, normalize_field_name
from pointseg.utils.formats.text.layout import Layout, split_header
from pointseg.utils.formats.unit_names import DEGREES, METERS_BY_UNIT, find_stated_units, find_unit, is_unit


def infer_units(names: Sequence[str], layout: Layout, path: Path) -> Units | None:
    """Returns the units that the file states, or None.

    An axis takes its unit from the first of: its entry in `names`, the header, a row of units, a comment. An axis
    without one takes the unit of the others.

    Raises:
        InputError: The file states conflicting units.
    """
    roles = assign_roles(names)
    if not roles.keys() >= set(AXES):
        return None
    axis_indices = [names.index(roles[axis]) for axis in AXES]
    name_rows: list[Sequence[str]] = [names, layout.header or names]
    for cells in map(split_header, layout.comments):
        if len(cells) > max(axis_indices) and all(is_unit(cells[index]) for index in axis_indices):
            name_rows.append(cells)
    x_unit, y_unit, z_unit = (
        next(filter(None, (find_unit(row[index]) for row in name_rows)), None) for index in axis_indices
    )
    stated_horizontal, stated_vertical = find_stated_units(layout.comments)
    horizontal_units = {unit for unit in (x_unit, y_unit) if unit}
    if not horizontal_units and normalize_field_name(roles["y"]).startswith("lat"):
        horizontal_units = {DEGREES}
    horizontal = _get_single_unit(horizontal_units or stated_horizontal, "x and y", path)
    vertical = _get_single_unit({z_unit} if z_unit else stated_vertical, "z", path)

    vertical_scale = METERS_BY_UNIT.get(vertical or horizontal or "m", 1.0)
    if horizontal == DEGREES:
        return Units(None, vertical_scale)
    if horizontal:
        return Units(METERS_BY_UNIT[horizontal], vertical_scale)
    # Heights in metres say nothing about x and y, so the scale check must still see them as unknown.
    return None if vertical_scale == 1 else Units(vertical_scale, vertical_scale)


def _get_single_unit(units: set[str], axes: str, path: Path) -> str | None:
    if len(units) > 1:
        raise InputError(
            f"{path}: states both {' and '.join(sorted(units))} for {axes}; "
            "name the columns with their units, as in --columns=x_ft,y_ft,z_m"
        )
    return next(iter(units), None)
