"""Validators for the fields of a stored specification.

Each takes the field's stored `name` and its `value`, returns the value, and raises `ValueError` naming both.
"""

import reprlib
from collections.abc import Sequence
from typing import Any, Never


def reject_field(name: str, requirement: str, value: object) -> Never:
    """Raises `ValueError`, abbreviating a long `value` so that the message fits one line."""
    raise ValueError(f"{name} must be {requirement}; received {reprlib.repr(value)}")


def require_integer(name: str, value: object, minimum: int, maximum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not minimum <= value <= maximum:
        reject_field(name, f"an integer in [{minimum}, {maximum}]", value)
    return value


def require_number(name: str, value: object, minimum: float, maximum: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not minimum <= value <= maximum:
        reject_field(name, f"a number in [{minimum:g}, {maximum:g}]", value)
    return float(value)


def require_boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        reject_field(name, "true or false", value)
    return value


def require_string(name: str, value: object) -> str:
    if not isinstance(value, str):
        reject_field(name, "a string", value)
    return value


def require_object(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        reject_field(name, "a JSON object", value)
    return value


def require_list(name: str, value: object, min_length: int, max_length: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple) or not min_length <= len(value) <= max_length:
        length = min_length if min_length == max_length else f"{min_length} to {max_length}"
        reject_field(name, f"a list of {length} items", value)
    return value


def require_integers(name: str, value: object, lengths: tuple[int, int], minimum: int, maximum: int) -> tuple[int, ...]:
    """Validates a list whose length is in the closed range `lengths`, and each item in [`minimum`, `maximum`]."""
    items = require_list(name, value, *lengths)
    return tuple(require_integer(f"{name}[{index}]", item, minimum, maximum) for index, item in enumerate(items))
