"""The dataset plan and its stored forms."""

import numpy as np
import pytest
from block_support import make_grid_room
from support import make_airborne_tile, save_rooms

import pointseg
from pointseg.data_prep.labels.class_mapping import AmbiguousCode, ClassMappingConfig
from pointseg.data_prep.planning.heuristics import InputRequirements
from pointseg.data_prep.planning.plan import CloudOptions, make_plan
from pointseg.data_prep.planning.split import HeldOutRegion


def test_validation_directory_is_held_out(tmp_path):
    for seed, name in enumerate(["train/a", "train/b", "Val/c"]):
        pointseg.write(tmp_path / f"{name}.laz", make_airborne_tile(2000, 20, seed))
    assert make_plan(tmp_path, CloudOptions(), InputRequirements()).split.files == ("c",)


@pytest.mark.parametrize(
    ("stored_codes", "expected"),
    [([], "e671c8bf"), ([["grid", 1, [1, 2]]], "97068540"), ([["grid", 1, [1, 2]], ["", 0, [0]]], "009c9bf2")],
)
def test_fingerprint_and_ambiguous_codes_match_release(tmp_path, stored_codes, expected):
    ambiguous_codes = tuple(AmbiguousCode(scope, code, tuple(codes)) for scope, code, codes in stored_codes)
    options = CloudOptions(classes=ClassMappingConfig(ambiguous_codes=ambiguous_codes), block_size=2.0)
    plan = make_plan(save_rooms(tmp_path, grid=make_grid_room()), options, InputRequirements(), num_point=64)
    assert plan.compute_fingerprint() == expected
    assert plan.serialize_ambiguous_codes() == stored_codes


def test_held_out_region_round_trips_through_json():
    stored = {"axis": 1, "above": False, "limit": 2.5}
    region = HeldOutRegion.from_json(stored)
    assert list(region.contains_points(np.array([(9, 2, 9), (0, 3, 0)]))) == [True, False]
    assert region.to_json() == stored
