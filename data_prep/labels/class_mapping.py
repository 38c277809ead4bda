"""Builds a class schema from the codes in a user's files and the class flags."""

import collections
import dataclasses
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from matplotlib import colormaps

from pointseg.data_prep.labels.class_schema import ASPRS, CLASS_SCHEMAS, ClassSchema, Color
from pointseg.utils.asprs import NOISE_CODES, AsprsClass
from pointseg.utils.errors import InputError
from pointseg.utils.formats.roles import MAX_CLASSES

_TALL_CODES = (AsprsClass.HIGH_VEGETATION, AsprsClass.BUILDING, *range(AsprsClass.WIRE_GUARD, AsprsClass.HIGH_NOISE))
_EMPTY_SCHEMA = ClassSchema("", (), (), ())


class AmbiguousCode(NamedTuple):
    """A code that, in some files, means any one of several classes."""

    scope: str  # The name of a directory or the stem of a file; empty for all files.
    code: int
    class_codes: tuple[int, ...]

    def matches_file(self, path: PurePath, data_dir: PurePath) -> bool:
        """Returns whether `path`, a file below `data_dir`, is in the scope. Case is ignored."""
        names = path.stem, *path.relative_to(data_dir.parent).parts
        return self.scope.lower() in {"", *map(str.lower, names)}

    def to_json(self) -> list[Any]:
        return [self.scope, self.code, list(self.class_codes)]


@dataclasses.dataclass(frozen=True)
class CodeSummary:
    """The codes in a set of files.

    Attributes:
        point_counts: The number of points with each code.
        from_las: Whether the codes come from the LAS classification field.
        has_asprs_ground: Whether code 2 lies at the bottom of the clouds.
        from_semantic3d: Whether they come from Semantic3D's label files, in which 0 means unlabelled.
    """

    point_counts: Mapping[int, int]
    from_las: bool
    has_asprs_ground: bool
    from_semantic3d: bool = False

    @property
    def is_asprs(self) -> bool:
        return self.from_las and self.has_asprs_ground


@dataclasses.dataclass(frozen=True)
class ClassMappingConfig:
    """The flags that select and name classes. Each field has its flag's name."""

    dataset: str | None = None
    class_names: Mapping[int, str] = dataclasses.field(default_factory=dict)
    merge_codes: Mapping[int, int] = dataclasses.field(default_factory=dict)
    ignore_codes: tuple[int, ...] | None = None  # None: LAS's codes for unclassified points, noise and overlap.
    ambiguous_codes: tuple[AmbiguousCode, ...] = ()

    def build_schema(self, summary: CodeSummary, source: str, legacy: bool = False) -> ClassSchema:
        """Returns the classes to train on.

        Args:
            summary: The codes in the files.
            source: The data's name in messages.
            legacy: Whether ASPRS codes 8 and 12 are classes, as in release 0.1.0.

        Raises:
            InputError: The flags contradict the data, or leave too few or too many classes.
        """
        point_counts, is_asprs = summary.point_counts, summary.is_asprs
        ignored_codes = self._get_ignored_codes(summary, legacy)
        merged_codes = {code: self._resolve_merge(code) for code in self.merge_codes if code not in ignored_codes}
        has_key_points = is_asprs and not legacy and AsprsClass.MODEL_KEY_POINT in point_counts
        if has_key_points and AsprsClass.MODEL_KEY_POINT not in {*ignored_codes, *self._get_explicit_codes()}:
            merged_codes[AsprsClass.MODEL_KEY_POINT.value] = self._resolve_merge(AsprsClass.GROUND.value)
        class_counts = collections.Counter[int]()
        for code, count in point_counts.items():
            if code not in ignored_codes:
                class_counts[merged_codes.get(code, code)] += count

        base_schema = CLASS_SCHEMAS[self.dataset] if self.dataset else ASPRS if is_asprs else _EMPTY_SCHEMA
        candidates = base_schema.codes if self.dataset else sorted(+class_counts)
        codes = tuple(code for code in candidates if code not in ignored_codes and code not in merged_codes)
        if len(codes) > MAX_CLASSES:
            raise InputError(f"{source}: has {len(codes)} labels, past the limit of {MAX_CLASSES}; check --label_field")
        if sum(class_counts[code] > 0 for code in codes) < 2:
            code_list = ", ".join(map(str, sorted(point_counts))) or "none"
            raise InputError(
                f"{source}: training needs two classes (its codes: {code_list}); check --label_field and --ignore_codes"
            )
        if unknown_codes := sorted(set(self.class_names) - {*codes, *point_counts}):
            raise InputError(f"{source}: has no code {unknown_codes[0]}, which --class_names names")

        names = base_schema.names | dict(self.class_names)
        classes = tuple(names.get(code, f"class {code}") for code in codes)
        if duplicates := [name for name in classes if classes.count(name) > 1]:
            raise InputError(f"--class_names gives two codes one name, {duplicates[0]!r}; --merge_codes merges codes")
        base_colors = dict(zip(base_schema.codes, base_schema.colors, strict=True))
        colors = tuple(base_colors.get(code) or get_palette_color(index) for index, code in enumerate(codes))
        merged = tuple(merged_codes.items())
        return ClassSchema(self.dataset or "own", classes, codes, colors, merged, base_schema.asprs)

    def _get_ignored_codes(self, summary: CodeSummary, legacy: bool) -> tuple[int, ...]:
        """Returns `ignore_codes`, or its default for the codes in `summary`."""
        if self.ignore_codes is not None or self.dataset or not (summary.from_las or summary.from_semantic3d):
            return self.ignore_codes or ()
        default_codes: list[int] = [AsprsClass.NEVER_CLASSIFIED]
        if summary.is_asprs:
            default_codes += NOISE_CODES if legacy else (*NOISE_CODES, AsprsClass.OVERLAP)
        elif summary.from_las and sorted(summary.point_counts) == list(range(len(summary.point_counts))):
            return ()  # Class indices, in which 0 is a class.
        explicit_codes = {*self.class_names, *self.merge_codes} if legacy else self._get_explicit_codes()
        return tuple(code for code in default_codes if code not in explicit_codes)

    def _get_explicit_codes(self) -> set[int]:
        """Returns the codes that the user names or merges, to which no default rule applies."""
        return {*self.class_names, *self.merge_codes, *self.merge_codes.values()}

    def _resolve_merge(self, code: int) -> int:
        """Follows `merge_codes` transitively: with 3:4 and 4:5, `code` 3 becomes 5."""
        for _ in range(len(self.merge_codes) + 1):
            if code not in self.merge_codes:
                return code
            code = self.merge_codes[code]
        raise InputError(f"--merge_codes leads from {code} back to itself")


def has_asprs_ground(point_counts: Mapping[int, int], mean_heights: Mapping[int, float], legacy: bool = False) -> bool:
    """Tests whether code 2 is lowest, or nearly. Some users store a numbering of their own in LAS files.

    `mean_heights` are above the lowest point nearby, so on slopes they include the terrain's own rise, and classes that
    occur only on level land lie lower than the ground. `legacy` ignores that, as release 0.1.0 did.
    """
    min_count = sum(point_counts.values()) / 1000
    heights = {code: height for code, height in mean_heights.items() if point_counts[code] > min_count}
    if AsprsClass.GROUND not in heights:
        return False
    if not legacy:
        heights = {code: height for code, height in heights.items() if code not in (AsprsClass.WATER, *NOISE_CODES)}
        is_consecutive = max(point_counts) - min(point_counts) < len(point_counts)  # As a user's own codes usually are.
        is_below_trees = heights[AsprsClass.GROUND] < heights.get(AsprsClass.HIGH_VEGETATION, 0)
        if is_below_trees and not is_consecutive and max(heights, key=heights.__getitem__) in _TALL_CODES:
            return True
    return heights[AsprsClass.GROUND] <= max(min(heights.values()), max(heights.values()) / 4)


def get_palette_color(class_index: int) -> Color:
    """Returns a distinct colour. Each palette's saturated shades are used before its pale ones."""
    palette = colormaps[("tab20", "tab20b", "tab20c")[class_index // 20 % 3]]
    red, green, blue, _ = map(int, palette(class_index % 10 * 2 + class_index // 10 % 2, bytes=True))
    return red, green, blue
