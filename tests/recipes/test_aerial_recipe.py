"""The recoding and the design of the `aerial` recipe."""

import numpy as np

import pointseg
from recipes.aerial import design, survey_codes


def get_class_names(label):
    return {
        name
        for name, is_allowed in zip(design.CLASS_CODES, design.CLASS_SETS.label_sets[label], strict=True)
        if is_allowed
    }


def test_codes_are_recoded_by_height_above_ground(tmp_path):
    xy = np.random.default_rng(0).random((2000, 2)) * 30
    probes = [(1, 0.05), (1, 10), (3, 0.4), (6, 5), (7, -5), (7, 100), (7, 0), (67, 2)]  # Codes and heights.
    xyz = np.vstack([np.column_stack([xy, np.zeros(len(xy))]), [(15, 15, height) for _, height in probes]])
    codes = np.array([2] * len(xy) + [code for code, _ in probes])
    pointseg.write(tmp_path / "tile.laz", pointseg.Cloud(xyz, labels=codes))
    cloud, _ = survey_codes.load_survey_file(tmp_path / "tile.laz", survey_codes.Survey())
    labels = design.CLASS_SETS.encode_labels(cloud.labels[len(xy) :])
    assert [get_class_names(label) if label >= 0 else None for label in labels] == [
        {"ground", "vegetation"},
        {"other", "vegetation", "building", "wire", "tower"},
        {"vegetation"},
        {"building"},
        {"low_noise"},
        {"high_noise"},
        None,
        None,
    ]


def test_shipped_preset_matches_recipe():
    shipped, expected = pointseg.load("aerial").spec, design.create_spec({})
    for name in ("dataset", "channels", "options", "inference"):
        assert getattr(shipped, name) == getattr(expected, name)
