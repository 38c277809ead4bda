"""The check of units, up axis and kind of scene, on generated scenes."""

import subprocess
import sys

import numpy as np
import pytest

from pointseg.data_prep.features.scale_validation import TrainingDataStatistics, validate_scale
from pointseg.data_prep.features.scan_kind import draw_sample
from pointseg.utils.errors import InputError

AIRBORNE_MODEL = TrainingDataStatistics(20.0, 5.0, 20.0)
INDOOR_MODEL = TrainingDataStatistics(3.0, 4096.0, 1.0)
FOOT = 0.3048


def get_error_message(xyz, model, total_count=None):
    """Returns the error message for `xyz`, or an empty string if it is accepted."""
    try:
        validate_scale(draw_sample(xyz, total_count), model, "cloud", True, True)
    except InputError as error:
        return str(error)
    return ""


def rotate_to_y_up(xyz):
    return xyz[:, [0, 2, 1]] * (1, 1, -1)


def make_tile(get_height, size=(100, 100), density=5.0):
    """Samples `get_height(x, y, random)`, in which `random` is uniform in 0-1, as an airborne scanner would."""
    generator = np.random.default_rng(0)
    x, y, random = generator.random((3, int(np.prod(size) * density))) * np.array([*size, 1])[:, None]
    return np.column_stack([x, y, get_height(x, y, random) + generator.normal(0, 0.03, len(x))])


def make_gabled_roofs(spacing, length, width, eave_height):
    def get_height(x, y, _):
        ridge_distance = np.abs(y % spacing - width / 2)
        is_roof = (x % (length + 10) < length) & (ridge_distance < width / 2)
        return is_roof * (eave_height + 0.5 * (width / 2 - ridge_distance))

    return get_height


def make_trees(height, cover):
    return lambda x, y, random: (x % 50 < 50 * cover) * height * np.maximum(1.3 * random - 0.3, 0)


def make_towers(x, y, random):
    is_tower = (x % 60 < 40) & (y % 60 < 40)
    is_facade = is_tower & ((x % 60 < 1) | (y % 60 < 1))
    return is_tower * (60 + 70 * ((x // 60 + y // 60) % 4)) * np.where(is_facade, random, 1)


def make_room(size=(5.0, 3.0, 2.8), table_positions=((1.0, 1.0),), point_count=30_000):
    """Samples the faces of a box, and a table of 1.6 by 0.8 m with a chair at each of `table_positions`."""
    boxes = [((0, 0, 0), size)]
    for x, y in table_positions:
        boxes += [((x, y, 0.72), (1.6, 0.8, 0.01)), ((x + 0.5, y + 0.9, 0), (0.45, 0.45, 0.5))]
    corners, sizes = (np.repeat(np.array(part, float), 3, axis=0) for part in zip(*boxes, strict=True))
    axes = np.arange(len(sizes)) % 3
    areas = sizes.prod(axis=1) / sizes[np.arange(len(sizes)), axes]
    generator = np.random.default_rng(0)
    faces = generator.choice(len(areas), point_count, p=areas / areas.sum())
    fractions = generator.random((point_count, 3))
    fractions[np.arange(point_count), axes[faces]] = generator.integers(2, size=point_count)
    return corners[faces] + fractions * sizes[faces] + generator.normal(0, 0.003, (point_count, 3))


HOUSES = make_gabled_roofs(22, 12, 10, 3)
CORRECT_TILES = {
    "suburb": (HOUSES,),
    "barns": (make_gabled_roofs(50, 80, 28, 5), (200, 200), 2),
    "bare field": (lambda x, y, _: 0.01 * x,),
    "tall forest": (make_trees(70, 1), (150, 150), 3),
    "skyscrapers": (make_towers, (300, 300), 1),
    "cliff": (lambda x, y, _: np.clip(12 * (y - 50), 0, 120),),
    "steep slope": (lambda x, y, _: 1.6 * y, (50, 50)),
    "sparse mountains": (lambda x, y, r: 200 * np.sin(y / 150) + make_trees(25, 0.6)(x, y, r), (1000, 600), 0.12),
    "corridor along x": (make_trees(20, 0.3), (1500, 12), 3),
    "corridor along y": (make_trees(20, 0.3), (12, 1500), 3),
    "dense drone crop": (HOUSES, (14, 14), 300),
}


@pytest.mark.parametrize("name", CORRECT_TILES)
def test_correct_tile_is_accepted(name):
    assert get_error_message(make_tile(*CORRECT_TILES[name]), AIRBORNE_MODEL) == ""


@pytest.mark.parametrize(("get_height", "evidence"), [(HOUSES, "roof facets"), (make_trees(18, 0.3), "trees")])
def test_dense_tile_in_feet_is_refused(get_height, evidence):
    message = get_error_message(make_tile(get_height) / FOOT, AIRBORNE_MODEL, total_count=300_000)
    assert evidence in message
    assert "try --units=ft" in message


def test_utm_coordinates_allow_taller_trees():
    xyz = make_tile(make_trees(55, 0.3), (200, 200), 2)
    assert "--units=ft" in get_error_message(xyz, AIRBORNE_MODEL)
    assert get_error_message(np.add(xyz, (450_000, 5_200_000, 0)), AIRBORNE_MODEL) == ""


@pytest.mark.parametrize(("unit", "factor"), [("cm", 100), ("mm", 1000)])
def test_small_units_are_named(unit, factor):
    assert f"try --units={unit}" in get_error_message(make_tile(HOUSES) * factor, AIRBORNE_MODEL)
    assert f"try --units={unit}" in get_error_message(make_room() * factor, INDOOR_MODEL)


@pytest.mark.parametrize("origin", [(0, 0, 0), (450_000, 5_200_000, 300)])
@pytest.mark.parametrize("name", ["suburb", "bare field", "corridor along x"])
def test_y_up_tile_is_refused(name, origin):
    assert "--up_axis=y" in get_error_message(rotate_to_y_up(make_tile(*CORRECT_TILES[name]) + origin), AIRBORNE_MODEL)


@pytest.mark.parametrize(
    ("size", "table_positions"),
    [
        ((5, 3, 2.8), [(1, 1)]),
        ((5, 3, 4.2), [(1, 1)]),
        ((20, 2.6, 3.8), []),
        ((20, 14, 9), [(x, y) for x in range(2, 18, 3) for y in range(2, 12, 3)]),
    ],
)
def test_correct_room_is_accepted(size, table_positions):
    assert get_error_message(make_room(size, table_positions), INDOOR_MODEL) == ""


def test_y_up_room_is_refused_although_its_width_equals_its_height():
    assert "--up_axis=y" in get_error_message(
        rotate_to_y_up(make_room((5, 2.8, 2.8), [(1, 0.4), (3, 0.4)])), INDOOR_MODEL
    )


def test_dense_room_in_feet_is_refused_but_three_storeys_are_not():
    room = make_room()
    assert "try --units=ft" in get_error_message(room / FOOT, INDOOR_MODEL, total_count=2_000_000)
    storey = make_room((5, 4, 2.5), [], 10_000)
    building = np.concatenate([np.add(storey, (0, 0, 2.7 * index)) for index in range(3)])
    assert get_error_message(building, INDOOR_MODEL, total_count=2_000_000) == ""


@pytest.mark.parametrize("factor", [1, 1 / FOOT, 1000])
def test_room_is_named_as_indoor_scan_for_airborne_model(factor):
    message = get_error_message(make_room() * factor, AIRBORNE_MODEL)
    assert "looks like an indoor scan" in message
    assert "--units" not in message


def test_tile_is_named_as_airborne_scan_for_indoor_model():
    message = get_error_message(make_tile(HOUSES), INDOOR_MODEL)
    assert "looks like an airborne scan" in message
    assert "--units" not in message


def test_scene_mismatch_is_a_warning_if_units_are_given(caplog):
    validate_scale(draw_sample(make_room()), AIRBORNE_MODEL, "room", check_units=False, check_up=True)
    assert "looks like an indoor scan" in caplog.text


@pytest.mark.parametrize("model", [AIRBORNE_MODEL, INDOOR_MODEL])
@pytest.mark.parametrize("scales", [(0, 0, 0), (1, 0, 0), (0, 0, 1), (1, 1, 0), (1e12, 1, 1), (np.nan, 1, 1)])
def test_degenerate_cloud_is_accepted_or_refused_by_name(model, scales):
    message = get_error_message(np.random.default_rng(0).random((500, 3)) * 200 * scales, model)
    assert message == "" or message.startswith("cloud: ")


def test_outliers_do_not_hide_feet():
    xyz = make_tile(HOUSES) / FOOT
    xyz[:3] = [(np.nan, 0, 0), (1e7, 1e7, 0), (5, 5, -1e5)]
    assert "--units=ft" in get_error_message(xyz, AIRBORNE_MODEL)


def test_module_does_not_import_scipy():
    code = "import sys, pointseg.data_prep.features.scale_validation; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
