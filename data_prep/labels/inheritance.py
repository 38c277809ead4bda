"""The classes of a fine-tuned model: those of its parent, and any further ones in the user's files."""

import dataclasses

from pointseg.data_prep.labels.class_mapping import ClassMappingConfig, CodeSummary, get_palette_color
from pointseg.data_prep.labels.class_schema import ASPRS, CLASS_SCHEMAS, ClassSchema
from pointseg.data_prep.labels.label_encoding import LabelEncoding
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.errors import InputError

_MIN_POINT_COUNT = 50  # A class with fewer labelled points was not labelled systematically, and counts as absent.
_FIRST_USER_CODE = 64  # LAS 1.4 leaves the codes from here upwards to the user.


def is_same_scheme(parent: ClassSchema, config: ClassMappingConfig, summary: CodeSummary) -> bool:
    """Returns whether the codes in `summary`, under `config`, mean what they mean in `parent`."""
    if config.dataset:
        return config.dataset == parent.name or (parent.asprs and CLASS_SCHEMAS[config.dataset].asprs)
    codes = set(summary.point_counts)
    if parent.asprs:
        if summary.from_las and AsprsClass.GROUND not in codes:
            return all(code in AsprsClass or code >= _FIRST_USER_CODE for code in codes)
        if summary.from_las or not summary.has_asprs_ground:
            return summary.has_asprs_ground
        return all(
            name in (parent.names.get(code), ASPRS.names.get(code, name)) for code, name in config.class_names.items()
        )
    names = (ASPRS.names if summary.is_asprs else {}) | dict(config.class_names)
    common_codes = codes & set(parent.codes)
    return bool(common_codes) and all(
        parent.names[code] in (f"class {code}", names.get(code, parent.names[code])) for code in common_codes
    )


def inherit_classes(
    parent: ClassSchema, config: ClassMappingConfig, summary: CodeSummary, source: str
) -> LabelEncoding:
    """Returns the classes and labels for fine-tuning `parent` on files of the same scheme.

    Args:
        parent: The classes of the initial model. One is removed only if `config` merges it into another.
        config: The user's flags. A code that they name, or merge another into, is released from the parent's merges.
        summary: The codes in the files.
        source: The data's name in messages.
    """
    explicit_codes = {*config.class_names, *config.merge_codes.values()}
    merge_codes = {code: target for code, target in parent.merged if code not in explicit_codes}
    merge_codes |= config.merge_codes
    class_names = {code: name for code, name in parent.names.items() if code in summary.point_counts}
    if parent.asprs:
        summary = dataclasses.replace(summary, from_las=True, has_asprs_ground=True)
    own_config = dataclasses.replace(
        config, merge_codes=merge_codes, class_names=class_names | dict(config.class_names)
    )
    own = own_config.build_schema(summary, source)

    table = {
        code: (config.class_names.get(code, name), color)
        for code, name, color in zip(parent.codes, parent.classes, parent.colors, strict=True)
        if code not in dict(own.merged)
    }
    inherited_codes = frozenset(table)
    for code, name, color in zip(own.codes, own.classes, own.colors, strict=True):
        table.setdefault(code, (name, color if own.asprs and code in ASPRS.codes else get_palette_color(len(table))))
    schema = dataclasses.replace(ClassSchema.from_table(parent.name, table, parent.asprs), merged=own.merged)
    if duplicates := [name for name in schema.classes if schema.classes.count(name) > 1]:
        raise InputError(f"--class_names gives a new code the name {duplicates[0]!r}, which --init_from has already")

    ignored_codes = frozenset(config.ignore_codes or ())
    class_counts = dict.fromkeys(schema.codes, 0)
    for code, count in summary.point_counts.items():
        class_code = dict(schema.merged).get(code, code)
        if class_code in class_counts and code not in ignored_codes:
            class_counts[class_code] += count
    absent_codes = frozenset(code for code in inherited_codes if class_counts[code] < _MIN_POINT_COUNT)
    return LabelEncoding(schema, config.ambiguous_codes, ignored_codes, inherited_codes, absent_codes)
