"""Which codes are scored, and as which classes."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from pointseg.data_prep.datasets.reader import CLASS_FILE_FIELD, LabelledCloud
from pointseg.data_prep.labels.class_mapping import get_palette_color, has_asprs_ground
from pointseg.data_prep.labels.class_schema import ASPRS, ClassSchema
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import UNLABELLED, Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.roles import normalize_field_name
from pointseg.utils.geometry.cloud_statistics import compute_cloud_statistics

_NO_CLASS_COLOR = (40, 40, 40)
# These are never scored in the reference, but a prediction that has them is wrong.
_ASPRS_NON_CLASS_NAMES = {AsprsClass.NEVER_CLASSIFIED: "never classified", AsprsClass.OVERLAP: "overlap"}


def resolve_merges(merge_codes: Mapping[int, int], asprs: bool) -> dict[int, int]:
    """Follows `merge_codes` transitively: with 3:4 and 4:5, 3 becomes 5. If `asprs`, key points (8) are ground."""
    merges = {int(AsprsClass.MODEL_KEY_POINT): int(AsprsClass.GROUND)} if asprs else {}
    merges = {code: target for code, target in (merges | dict(merge_codes)).items() if code != target}
    resolved = {}
    for code, target in merges.items():
        for _ in merges:
            target = merges.get(target, target)
        if target in merges:
            raise InputError(f"--merge_codes leads from {code} into a cycle")
        resolved[code] = target
    return resolved


def apply_merges(codes: Array, merges: Mapping[int, int]) -> Array:
    """Returns a copy of the (N,) `codes` in which each key of `merges` is replaced by its value."""
    merged_codes = codes.astype(np.int32)
    for code, target in merges.items():
        merged_codes[codes == code] = target
    return merged_codes


def merge_classes(schema: ClassSchema, merge_codes: Mapping[int, int]) -> ClassSchema:
    """Returns a model's `schema` with `merge_codes` applied, so that `to_indices` merges both truth and prediction."""
    has_key_points = schema.asprs and AsprsClass.MODEL_KEY_POINT not in schema.codes
    merges = resolve_merges(dict(schema.merged) | dict(merge_codes), has_key_points)
    for code in merge_codes:
        if merges.get(code, code) not in schema.codes:
            raise InputError(
                f"--merge_codes maps {code} to {merges.get(code, code)}, but the model's codes are {list(schema.codes)}"
            )
    rows = zip(schema.codes, schema.classes, schema.colors, strict=True)
    table = {code: (name, color) for code, name, color in rows if code not in merges}
    return dataclasses.replace(ClassSchema.from_table(schema.name, table, schema.asprs), merged=tuple(merges.items()))


def has_asprs_codes(reference: LabelledCloud, metric_xyz: Array) -> bool:
    """Tests whether the labels are in a classification field, and code 2, if present, is at the bottom of the cloud.

    Args:
        reference: The labelled file. Some users store a numbering of their own in LAS files.
        metric_xyz: Its (N, 3) coordinates, with z up.
    """
    if reference.field != CLASS_FILE_FIELD and normalize_field_name(reference.field) != "classification":
        return False
    assert reference.cloud.labels is not None
    statistics = compute_cloud_statistics(metric_xyz)
    codes, code_indices, counts = np.unique(
        reference.cloud.labels[statistics.point_indices], return_inverse=True, return_counts=True
    )
    point_counts = dict(zip(codes.tolist(), counts.tolist(), strict=True))
    if point_counts.get(AsprsClass.GROUND, 0) <= counts.sum() / 100:
        return True
    mean_heights = np.bincount(code_indices, statistics.heights_above_ground) / counts
    return has_asprs_ground(point_counts, dict(zip(codes.tolist(), mean_heights.tolist(), strict=True)))


def find_unscored_points(reference: LabelledCloud, merged_codes: Array, asprs: bool) -> Array:
    """Returns the (N,) mask of reference points that are unlabelled, withheld, never classified or overlap."""
    unscored_mask: Array = merged_codes < 0
    if asprs:
        unscored_mask |= np.isin(merged_codes, list(_ASPRS_NON_CLASS_NAMES))
        if "overlap" in reference.scan.names:
            unscored_mask |= reference.scan["overlap"] != 0
    return unscored_mask


def build_schema(codes: Iterable[int], asprs: bool) -> ClassSchema:
    """Returns a class for each of `codes`, with its ASPRS name if `asprs`. UNLABELLED is a class of its own."""
    table = {}
    for index, code in enumerate(sorted(codes)):
        if code == UNLABELLED:
            table[code] = "unlabelled", _NO_CLASS_COLOR
        elif asprs and code in _ASPRS_NON_CLASS_NAMES:
            table[code] = _ASPRS_NON_CLASS_NAMES[AsprsClass(code)], _NO_CLASS_COLOR
        elif asprs and code in ASPRS.codes:
            table[code] = ASPRS.names[code], ASPRS.legend[ASPRS.names[code]]
        else:
            table[code] = f"class {code}", get_palette_color(index)
    return ClassSchema.from_table("comparison", table, asprs)
