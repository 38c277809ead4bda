"""The spellings of units in column names and comments."""

import re
from collections.abc import Iterable

DEGREES = "deg"
METERS_BY_UNIT = {
    "us_ft": 1200 / 3937,
    "ft": 0.3048,
    "inch": 0.0254,
    "yd": 0.9144,
    "mm": 0.001,
    "cm": 0.01,
    "dm": 0.1,
    "km": 1000.0,
    "m": 1.0,
}

_MAX_TEXT_LENGTH = 300  # Bounds the backtracking of the patterns below.
_FEET = "(?:ft|feet|foot)"
_METERS = "met(?:er|re)[sn]?"
_SPELLINGS = {
    "us_ft": rf"(?:u\.?s\.?[ _-]*(?:survey)?|survey)[ _-]*{_FEET}|{_FEET}[ _(-]*(?:u\.?s|survey)|usf|sft",
    "ft": rf"(?:i|int|intl|international)?[ _.-]*{_FEET}|(?<=[(\[])'(?=[)\]])",
    "inch": r"inch(?:es)?|in(?=[\W_]*$)",
    "yd": "yds?|yards?",
    "mm": f"mm|milli{_METERS}",
    "cm": f"cm|[cz]enti{_METERS}",
    "dm": f"dm|deci{_METERS}",
    "km": f"km|kilo{_METERS}",
    "m": f"m|masl|mamsl|{_METERS}",
    DEGREES: "(?:decimal[ _]*)?deg(?:rees?)?|dd|°",
}
# A unit is a separate word, except that feet may directly follow a one-letter axis, as in `XFT`.
_UNIT = re.compile(
    r"(?:(?<![a-z])|(?<=^[xyz])(?=f))(?:in[ _]+)?"
    f"(?:{'|'.join(f'(?P<{unit}>{pattern})' for unit, pattern in _SPELLINGS.items())})(?![a-z])"
)
_VERTICAL_SUBJECT = re.compile(r"(?:vertical|elevations?|heights?|z)\b")
_HORIZONTAL_SUBJECT = re.compile(r"(?:horizontal|x[ ,/]*y)\b(?![ ,/]*z)")
_SUBJECT = (
    r"(?:all|the|horizontal|vertical|elevations?|heights?|coord(?:inate)?s?|positions?|points?|values|data|distances?"
    r"|dimensions|measurements|linear|lengths?|map|spatial|xyz|xy|[xyz]|and)"
)
# The start of `Units: feet`, `Vertical unit = m` or `All coordinates are in feet`; the unit follows.
_STATEMENT = re.compile(
    rf"(?:(?:{_SUBJECT}[ ,/]+)*units?(?: of (?:measure(?:ment)?|length))?"
    rf"|(?:{_SUBJECT}\b[ ,/]*)+(?=[^,]*\bin\b|[:(\[]))"
    r"(?:[\s:=,;\"'(\[]|\b(?:are|is|given)\b)*"
)


def find_unit(name: str) -> str | None:
    """Returns the unit in a column `name` such as `Easting (feet)`: a key of METERS_BY_UNIT, DEGREES or None."""
    match = _UNIT.search(_normalize_words(name))
    return match.lastgroup if match else None


def remove_unit(name: str) -> str:
    """Returns `name` in lower case without its units."""
    return _UNIT.sub("", _normalize_words(name))


def is_unit(text: str) -> bool:
    """Returns whether `text` is only a unit, with or without brackets."""
    return find_unit(text) is not None and not re.search(r"\w", remove_unit(text))


def find_stated_units(comments: Iterable[str]) -> tuple[set[str], set[str]]:
    """Returns the horizontal and the vertical units that `comments` state for the coordinates.

    Other mentions of a unit, such as `Flown at 3000 ft` or `Accuracy (cm): 5`, are ignored.
    """
    general: set[str] = set()
    horizontal: set[str] = set()
    vertical: set[str] = set()
    for comment in comments:
        line = _normalize_words(comment).replace("_", " ").strip(" \t,;\"'")
        for clause_start in re.finditer(r"(?:^|[,;.|(]|\s-)[\s#/\"]*", line):
            clause = line[clause_start.end() :]
            statement = _STATEMENT.match(clause)
            match = statement and _UNIT.match(clause[statement.end() :])
            # The `z` of `x, y, z in feet` does not start a clause.
            if not match or re.search(r"\b[xy]$", line[: clause_start.start()]):
                continue
            if _VERTICAL_SUBJECT.match(clause):
                vertical.add(str(match.lastgroup))
            else:
                (horizontal if _HORIZONTAL_SUBJECT.match(clause) else general).add(str(match.lastgroup))
        # The name of a State Plane system ends with its unit, as in `NAD83 / Texas Central (ftUS)`.
        suffix = re.search(r"\(([^()]*)\)$", line)
        if suffix and is_unit(suffix[1]) and find_unit(suffix[1]) in ("ft", "us_ft") and not vertical:
            general.add(str(find_unit(suffix[1])))
    return horizontal or general, vertical or general - {DEGREES}


def _normalize_words(text: str) -> str:
    """Returns the start of `text` in lower case, with a space between the words of camel case."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:_MAX_TEXT_LENGTH]).lower().replace("è", "e")
