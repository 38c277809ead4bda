"""The stored schema of a model's specification and of its options."""

import copy
import functools
import json
import operator
import re
import zipfile
from pathlib import Path

import pytest

from pointseg import InputError
from pointseg.models.options import KeypointOptions, LeanNetOptions
from pointseg.models.presets import PRESETS
from pointseg.models.registry import ARCHITECTURES
from pointseg.models.spec import SPEC_NAME, parse_spec

with zipfile.ZipFile(PRESETS["aerial"].path) as archive:
    STORED_SPEC = json.loads(archive.read(SPEC_NAME))


def parse_modified_spec(changes):
    """Parses the preset's specification after applying `changes`, which maps dotted keys to values."""
    stored = copy.deepcopy(STORED_SPEC)
    for dotted_key, value in changes.items():
        *parent_keys, key = dotted_key.split(".")
        functools.reduce(operator.getitem, parent_keys, stored)[key] = value
    return parse_spec(json.dumps(stored), Path("model.keras"))


def test_spec_round_trips_unchanged():
    assert json.dumps(parse_modified_spec({}).to_json()) == json.dumps(STORED_SPEC)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("format_version", "1"),
        ("network", "resnet"),
        ("dataset.codes", []),
        ("dataset.codes", [1] * 8),
        ("dataset.codes", [2**40, *range(7)]),
        ("dataset.classes", ["ground"]),
        ("dataset.colours", [[0, 0, 256]] * 8),
        ("dataset.merged", [[1]]),
        ("channels", ["voxel_x", "voxel_y", "voxel_z"]),  # Fewer than length_channel_count needs.
        ("channels", ["x"] * 19),
        ("sampling.block_size", 0),
        ("sampling.block_size", 1e300),
        ("sampling.num_point", -1),
        ("sampling.num_point", 10**12),
        ("sampling.num_point", True),
        ("normals_k", 0),
        ("training", None),
        ("training.height_range", [3, 0]),
        ("training.points_per_m2", -1),
        ("training.rooms", [["a"]]),
        ("training.held_out_regions", {"a": {"axis": 7, "above": True, "limit": 0}}),
        ("options", {"num_keypoints": 1}),
        ("options.widths", [10**6] * 5),
        ("options.depths", [1, 1]),
        ("options.decoder_widths", [32] * 5),
        ("options.neighbor_counts", [16, 16, 16, 16, 6]),
        ("options.length_channel_count", -1),
    ],
)
def test_invalid_field_is_named(key, value):
    with pytest.raises(InputError, match=rf"^model\.keras: .*{key.rpartition('.')[2]}"):
        parse_modified_spec({key: value})


def test_normal_channels_require_normals_k():
    with pytest.raises(InputError, match=r"normals_k.*received None"):
        parse_modified_spec({"channels": [*STORED_SPEC["channels"], "normal_x", "normal_y", "normal_z"]})


@pytest.mark.parametrize(
    "text", ["[]", "{", '{"format_version": NaN}', b"\xff\xfe\xfd", pytest.param("[" * 10**6, id="nested")]
)
def test_malformed_json_is_rejected(text):
    with pytest.raises(InputError, match=re.escape(f"model.keras: invalid {SPEC_NAME}")):
        parse_spec(text, Path("model.keras"))


def test_arbitrary_field_value_is_rejected_or_usable():
    sections = [key for key, value in STORED_SPEC.items() if isinstance(value, dict)]
    keys = [*STORED_SPEC, *(f"{section}.{key}" for section in sections for key in STORED_SPEC[section])]
    for key in keys:
        for value in (None, True, -1, 0.5, 10**400, "text", [], [None], [[]], {}, {"key": None}):
            try:
                spec = parse_modified_spec({key: value})
            except InputError as error:
                assert "\n" not in str(error)
            else:
                assert spec.expected == parse_spec(json.dumps(spec.to_json()), Path("model.keras")).expected


def test_leannet_stores_only_non_default_options():
    serialize_options = ARCHITECTURES["leannet"].serialize_options
    assert serialize_options(LeanNetOptions()) == {}
    assert serialize_options(LeanNetOptions(depths=(1,) * 5)) == {"depths": [1] * 5}
    assert LeanNetOptions.from_json({"depths": [1] * 5}) == LeanNetOptions(depths=(1,) * 5)


def test_keypoint_network_stores_all_options():
    assert ARCHITECTURES["keypoint"].serialize_options(KeypointOptions(num_keypoints=8)) == {
        "orientation_encoding": True,
        "num_keypoints": 8,
        "separation_distance": 0.07,
        "closeness_distance": 0.03,
    }
