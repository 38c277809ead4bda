"""How each training survey's codes map to the classes of `aerial`.

Producers use the ASPRS codes differently, so a code maps to the set of classes that its points may be, by height above
the producer's own ground. The loss counts a point as right if it gets any class of its set.
"""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pointseg.data_prep.simulation.scene import estimate_ground_elevation
from pointseg.utils.cloud import UNLABELLED, Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import read
from recipes.aerial.design import CLASS_CODES, CLASS_SETS

# A rule maps the upper bound of each band of height, in metres, to its classes. An empty set is not learnt from.
Rule = Mapping[float, str]
_ANY_HEIGHT = math.inf
_OBJECTS = "other vegetation building wire tower"
_UNCLASSIFIED: Rule = {
    -1: "",
    0.2: "ground vegetation",
    0.6: "ground vegetation other",
    3: "other vegetation building",
    _ANY_HEIGHT: _OBJECTS,
}
_VEHICLES: Rule = {-1: "", 0.2: "ground vegetation", 0.5: "ground vegetation other", 3: "other", _ANY_HEIGHT: _OBJECTS}
_VEGETATION: Rule = {-1: "", 0.2: "ground vegetation", _ANY_HEIGHT: "vegetation"}
_VEGETATION_OR_VEHICLES: Rule = {-1: "", 0.3: "ground vegetation", _ANY_HEIGHT: "vegetation other"}
_VEGETATION_OR_WIRES: Rule = {4: "vegetation other", 14: "vegetation wire tower", _ANY_HEIGHT: "vegetation"}
_VEGETATION_OR_EAVES: Rule = {_ANY_HEIGHT: "vegetation other building"}
_UNCLASSIFIED_GROUND: Rule = {-1: "", 0.15: "ground", 0.8: "ground vegetation other", _ANY_HEIGHT: _OBJECTS}
_DUTCH_OBJECTS: Rule = {-1: "", 0.25: "ground vegetation", 4: "vegetation other", _ANY_HEIGHT: "vegetation"}
_NOISE: Rule = {-1.2: "low_noise", 60: "", _ANY_HEIGHT: "high_noise"}

_STANDARD_RULES: dict[int, Rule] = {
    **{int(code): {_ANY_HEIGHT: name} for name, code in CLASS_CODES.items()},
    **dict.fromkeys((0, 1), _UNCLASSIFIED),
    **dict.fromkeys((3, 4, 5), _VEGETATION),
    **dict.fromkeys((7, 18, 65), _NOISE),
    64: {_ANY_HEIGHT: "other wire tower"},
}


@dataclasses.dataclass(frozen=True)
class Survey:
    """The codes that depart from `_STANDARD_RULES`, and those that lie on the ground or on water."""

    rules: Mapping[int, Rule] = dataclasses.field(default_factory=dict)
    surface_codes: tuple[int, ...] = (2, 9)
    is_held_out: bool = False  # Used only to follow training and to calibrate.


_AUCKLAND = {3: _UNCLASSIFIED_GROUND, 4: _VEGETATION_OR_VEHICLES, 5: _VEGETATION_OR_WIRES}
_EARLY_IGN = {1: _UNCLASSIFIED_GROUND, 10: _UNCLASSIFIED_GROUND, 3: _VEGETATION_OR_VEHICLES, 4: _VEGETATION_OR_VEHICLES}
# By directory, below the data directory.
SURVEYS = {
    "aerial/auckland/train": Survey(_AUCKLAND),
    "aerial/auckland/val": Survey(_AUCKLAND, is_held_out=True),
    "aerial/france": Survey({1: _VEHICLES}),
    "aerial/france_sparse": Survey({1: _VEHICLES}),
    "aerial/netherlands": Survey({1: _DUTCH_OBJECTS}),
    "surveys/train/de_nrw": Survey(),
    "surveys/train/fr_2017": Survey(_EARLY_IGN),
    "surveys/train/fr_2019": Survey(_EARLY_IGN),
    "surveys/train/fr_2021": Survey(_EARLY_IGN, (2, 9, 10)),
    "surveys/train/fr_lidarhd": Survey({1: _VEHICLES}),
    "surveys/train/nl_corridor": Survey({1: _DUTCH_OBJECTS}),
    "surveys/train/pl_sudetes": Survey(),
    "surveys/train/pl_warsaw": Survey({0: _UNCLASSIFIED_GROUND, 4: _VEGETATION_OR_VEHICLES}),
    "surveys/train/si_ljubljana": Survey(
        {0: {}, 1: {}, 3: _VEGETATION_OR_VEHICLES, 4: _VEGETATION_OR_EAVES, 5: _VEGETATION_OR_EAVES}
    ),
    "surveys/train/us_florida": Survey({1: {-1: "", 0.2: "ground vegetation water", _ANY_HEIGHT: "vegetation other"}}),
    "surveys/train/us_kentucky": Survey(),
}


def find_survey_files(data_dir: Path) -> tuple[list[tuple[Path, Survey]], list[tuple[Path, Survey]]]:
    """Returns the training files below `data_dir` and the held-out ones, each with its survey."""
    training_files, held_out_files = list[tuple[Path, Survey]](), list[tuple[Path, Survey]]()
    for directory, survey in SURVEYS.items():
        if not (paths := sorted((data_dir / directory).glob("*.laz"))):
            raise InputError(f"{data_dir / directory}: found no .laz file")
        (held_out_files if survey.is_held_out else training_files).extend((path, survey) for path in paths)
    return training_files, held_out_files


def load_survey_file(path: Path, survey: Survey) -> tuple[Cloud, Array]:
    """Returns the file's points with recoded labels, and the (N,) elevation of the producer's ground under them."""
    scan = read(path)
    cloud, codes = scan.cloud(), scan.labels()
    ground_elevation = estimate_ground_elevation(cloud.xyz, np.isin(codes, survey.surface_codes))
    heights = cloud.xyz[:, 2] - ground_elevation
    labels = np.full(len(codes), UNLABELLED, np.int32)
    for code, rule in (_STANDARD_RULES | dict(survey.rules)).items():
        mask = codes == code
        band_labels = np.array([*map(CLASS_SETS.create_label, rule.values()), UNLABELLED])
        labels[mask] = band_labels[np.searchsorted(list(rule), heights[mask])]
    return dataclasses.replace(cloud, labels=labels), ground_elevation
