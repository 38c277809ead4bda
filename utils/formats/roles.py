"""The role of a field (coordinate, colour, label and so on), inferred from its name."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence

from pointseg.utils.cloud import Array
from pointseg.utils.formats.unit_names import remove_unit

AXES = ("x", "y", "z")
COLORS = ("red", "green", "blue")
RETURNS = ("return_number", "number_of_returns")
MAX_CLASSES = 100
MAX_FIELD_COUNT = 2**14  # Values per point. PCL's largest descriptor has about 2,000.
PREDICTION_PREFIX = "predicted_"  # Of an output field whose usual name the input already uses.

# Normalised names by role. If a file has several names of one role, the first listed here is used.
_NAMES_BY_ROLE = {
    "x": "x xcoord xcoordinate coordx posx positionx easting east e longitude lon long lng",
    "y": "y ycoord ycoordinate coordy posy positiony northing north n latitude lat",
    "z": "z zcoord zcoordinate coordz posz positionz elevation elev height altitude alt h",
    "red": "red r rf diffusered colorred colourred",
    "green": "green g gf diffusegreen colorgreen colourgreen",
    "blue": "blue b bf diffuseblue colorblue colourblue",
    "intensity": "intensity reflectance reflectivity remission i",
    "return_number": "returnnumber returnnum returnno return",
    "number_of_returns": "numberofreturns numreturns returncount returns",
    "label": "label labels class classes classid semantic semanticlabel semanticclass semclass category "
    "classification predictedlabel",
    "confidence": "predictedconfidence confidence",
}
_ROLE_BY_NAME = {name: role for role, names in _NAMES_BY_ROLE.items() for name in names.split()}
_RANK_BY_NAME = {name: rank for rank, name in enumerate(_ROLE_BY_NAME)}
_DECORATION = re.compile(r"^scalar_|\(.{0,80}?\)|\[.{0,80}?\]|[\W_]")


@functools.lru_cache(maxsize=1024)
def normalize_field_name(name: str) -> str:
    """Returns `name` in lower case without punctuation, bracketed text, `scalar_` or a coordinate's unit."""
    without_unit = _DECORATION.sub("", remove_unit(name))
    return without_unit if _ROLE_BY_NAME.get(without_unit) in AXES else _DECORATION.sub("", name.lower())


def get_role(name: str) -> str | None:
    """Returns the role of the field `name`, such as "x" for `Easting (ft)`, or None if it has none."""
    return _ROLE_BY_NAME.get(normalize_field_name(name))


def assign_roles(names: Sequence[str]) -> dict[str, str]:
    """Maps each role that occurs in `names` to the name of the field that fills it."""
    ranked_names = sorted(filter(get_role, names), key=lambda name: _RANK_BY_NAME[normalize_field_name(name)])
    return {_ROLE_BY_NAME[normalize_field_name(name)]: name for name in reversed(ranked_names)}


def resolve_confidence_name(added: Mapping[str, Array], names: Sequence[str], prefix: str = "") -> dict[str, Array]:
    """Renames the `confidence` of `added` to `predicted_confidence` if it would replace a field of another program.

    Args:
        added: The (N,) output fields by name.
        names: The input's fields in order. A confidence directly after a label is an earlier output of pointseg.
        prefix: The prefix that the format gives to output fields.
    """
    lowercase_names = [name.lower() for name in names]
    is_earlier_output = (f"{prefix}label", f"{prefix}confidence") in itertools.pairwise(lowercase_names)
    if is_earlier_output or f"{prefix}confidence" not in lowercase_names:
        return dict(added)
    return {PREDICTION_PREFIX + name if name == "confidence" else name: values for name, values in added.items()}
