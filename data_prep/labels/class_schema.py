"""The class schema type, and the schemas of the supported data sets."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import UNLABELLED, Array

type Color = tuple[int, int, int]  # RGB in 0-255.


@dataclasses.dataclass(frozen=True)
class ClassSchema:
    """The classes of a model. Networks output class indices into these tuples; files store the codes.

    Attributes:
        name: The data set's name.
        classes: The name of each class.
        codes: The code of each class.
        colors: The display colour of each class.
        merged: Pairs of a further code in the ground truth and the code that it counts as.
        asprs: Whether the codes are those of the LAS specification.
    """

    name: str
    classes: tuple[str, ...]
    codes: tuple[int, ...]
    colors: tuple[Color, ...]
    merged: tuple[tuple[int, int], ...] = ()
    asprs: bool = False

    @classmethod
    def from_table(cls, name: str, table: Mapping[int, tuple[str, Color]], asprs: bool = False) -> ClassSchema:
        """Builds a schema from a `table` that maps each code to its name and colour."""
        classes, colors = zip(*table.values(), strict=True)
        return cls(name, classes, tuple(map(int, table)), colors, asprs=asprs)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> ClassSchema:
        return cls(
            stored["name"],
            tuple(map(str, stored["classes"])),
            tuple(map(int, stored["codes"])),
            tuple((int(red), int(green), int(blue)) for red, green, blue in stored["colours"]),
            tuple((int(code), int(target_code)) for code, target_code in stored.get("merged", ())),
            bool(stored.get("asprs")),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "classes": self.classes,
            "codes": self.codes,
            "colours": self.colors,
            "merged": self.merged,
            "asprs": self.asprs,
        }

    @property
    def names(self) -> dict[int, str]:
        """Class names by code."""
        return dict(zip(self.codes, self.classes, strict=True))

    @property
    def legend(self) -> dict[str, Color]:
        """Colours by class name."""
        return dict(zip(self.classes, self.colors, strict=True))

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    def to_indices(self, codes: Array) -> Array:
        """Maps `codes` to int32 class indices. A code that is neither a class nor merged becomes UNLABELLED."""
        indices = np.full(codes.shape, UNLABELLED, np.int32)
        for code, target_code in (*zip(self.codes, self.codes, strict=True), *self.merged):
            indices[codes == code] = self.codes.index(target_code) if target_code in self.codes else UNLABELLED
        return indices

    def to_codes(self, indices: Array) -> Array:
        """Maps class `indices` to int32 codes. UNLABELLED is preserved."""
        codes: Array = np.array([*self.codes, UNLABELLED], np.int32)[indices]
        return codes

    def to_colors(self, indices: Array) -> Array:
        """Maps (N,) class `indices` to (N, 3) uint8 colours. UNLABELLED is black."""
        colors: Array = np.array([*self.colors, (0, 0, 0)], np.uint8)[indices]
        return colors


_S3DIS_COLORS = {
    "ceiling": (0, 255, 0),
    "floor": (0, 0, 255),
    "wall": (0, 255, 255),
    "beam": (255, 255, 0),
    "column": (255, 0, 255),
    "window": (100, 100, 255),
    "door": (200, 200, 100),
    "table": (170, 120, 200),
    "chair": (255, 0, 0),
    "sofa": (200, 100, 100),
    "bookcase": (10, 200, 100),
    "board": (200, 200, 200),
    "clutter": (50, 50, 50),
}
S3DIS = ClassSchema.from_table("s3dis", dict(enumerate(_S3DIS_COLORS.items())))

_ASPRS_CLASSES: dict[int, tuple[str, Color]] = {
    AsprsClass.OTHER: ("other", (150, 150, 150)),
    AsprsClass.GROUND: ("ground", (196, 164, 110)),
    AsprsClass.LOW_VEGETATION: ("low vegetation", (190, 225, 120)),
    AsprsClass.MEDIUM_VEGETATION: ("medium vegetation", (110, 190, 80)),
    AsprsClass.HIGH_VEGETATION: ("high vegetation", (25, 120, 50)),
    AsprsClass.BUILDING: ("building", (220, 70, 55)),
    AsprsClass.LOW_NOISE: ("low noise", (230, 0, 230)),
    AsprsClass.WATER: ("water", (60, 130, 230)),
    AsprsClass.RAIL: ("rail", (110, 70, 40)),
    AsprsClass.ROAD: ("road", (70, 70, 80)),
    AsprsClass.WIRE_GUARD: ("guard wire", (240, 200, 120)),
    AsprsClass.WIRE_CONDUCTOR: ("conductor", (250, 150, 0)),
    AsprsClass.TOWER: ("tower", (140, 80, 190)),
    AsprsClass.INSULATOR: ("insulator", (0, 190, 190)),
    AsprsClass.BRIDGE: ("bridge", (245, 215, 40)),
    AsprsClass.HIGH_NOISE: ("high noise", (250, 130, 250)),
}
ASPRS = ClassSchema.from_table("asprs", _ASPRS_CLASSES, asprs=True)
_US3D_CODES = (AsprsClass.GROUND, AsprsClass.HIGH_VEGETATION, AsprsClass.BUILDING, AsprsClass.WATER, AsprsClass.BRIDGE)
US3D = ClassSchema.from_table("us3d", {code: _ASPRS_CLASSES[code] for code in _US3D_CODES}, asprs=True)

_ISPRS_COLORS = {
    "powerline": (250, 150, 0),
    "low vegetation": (190, 225, 120),
    "impervious surface": (150, 150, 150),
    "car": (245, 215, 40),
    "fence/hedge": (140, 80, 190),
    "roof": (220, 70, 55),
    "facade": (60, 130, 230),
    "shrub": (110, 190, 80),
    "tree": (25, 120, 50),
}
ISPRS = ClassSchema.from_table("isprs", dict(enumerate(_ISPRS_COLORS.items())))

CLASS_SCHEMAS = {schema.name: schema for schema in (S3DIS, US3D, ISPRS)}
