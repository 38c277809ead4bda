"""The shapes and attributes of building footprints."""

import numpy as np
import pytest
import shapely
from classified_scenes import compute_terrain, make_scene, read_footprints, write_las
from shapely.affinity import rotate

from pointseg.products.derivation import derive_products
from pointseg.products.regularization import regularize_outline

SHAPES = {
    "rectangle": shapely.box(15, 20, 45, 36),
    "l_shape": shapely.box(12, 12, 48, 48) - shapely.box(28, 28, 48, 48),
    "courtyard": shapely.box(12, 12, 48, 48) - shapely.box(23, 23, 37, 37),
    "trapezium": shapely.Polygon([(10, 20), (52, 20), (38, 40), (10, 40)]),
}


def derive_footprints(directory, xyz, classes):
    path = write_las(directory / "in.las", xyz, classes)
    return read_footprints(derive_products(path, directory, ["footprints"])["footprints"])[:2]


def count_right_angles(polygon):
    count = 0
    for ring in shapely.get_rings(polygon):
        edges = np.diff(ring.coords, axis=0) @ (1, 1j)
        count += (abs(np.cos(np.angle(edges / np.roll(edges, 1)))) < 1e-6).sum()
    return count


@pytest.mark.parametrize(("density", "angle"), [(3, 17), (12, 58)])
@pytest.mark.parametrize("name", SHAPES)
def test_footprint_recovers_corners_and_heights(tmp_path, name, density, angle):
    expected = rotate(SHAPES[name], angle, origin=(30, 30))
    (actual,), attributes = derive_footprints(tmp_path, *make_scene(60, 60, density, [expected]))
    assert actual.is_valid
    assert shapely.get_num_coordinates(actual) == shapely.get_num_coordinates(expected)
    assert count_right_angles(actual) == count_right_angles(expected)
    assert actual.hausdorff_distance(expected) < 1.2 / density**0.5
    ground_elevation = compute_terrain(*expected.centroid.coords[0])
    assert attributes["area"][0] == pytest.approx(expected.area, rel=0.03)
    assert attributes["ground_elevation"][0] == pytest.approx(ground_elevation, abs=0.2)
    assert attributes["height"][0] == pytest.approx(130 - ground_elevation, abs=0.2)


def test_slivers_and_roof_voids_are_dropped(tmp_path):
    buildings = [shapely.box(5, 5, 35, 35), shapely.box(5, 45, 55, 45.8), shapely.box(50, 10, 51.5, 11.5)]
    xyz, classes = make_scene(60, 60, 10, buildings)
    is_kept = np.abs(xyz[:, :2] - 20).max(axis=1) > 4
    (actual,), _ = derive_footprints(tmp_path, xyz[is_kept], classes[is_kept])
    assert actual.area == pytest.approx(900, rel=0.02)


def test_building_across_blocks_is_one_polygon(tmp_path):
    expected = shapely.box(10, 5, 190, 25) - shapely.box(100, 12, 170, 18)
    (actual,), _ = derive_footprints(tmp_path, *make_scene(200, 30, 10, [expected]))
    assert actual.hausdorff_distance(expected) < 0.4


def test_survey_without_buildings_gives_empty_layer(tmp_path, caplog):
    polygons, attributes = derive_footprints(tmp_path, *make_scene(10, 10))
    assert not len(polygons)
    assert list(attributes) == ["area", "ground_elevation", "height", "max_height"]
    assert "no building points" in caplog.text


@pytest.mark.parametrize("seed", range(20))
def test_irregular_outline_stays_valid(seed):
    rng = np.random.default_rng(seed)
    blobs = shapely.union_all(shapely.buffer(shapely.points(rng.uniform(0, 25, (40, 2))), rng.uniform(0.5, 3, 40)))
    for outline in shapely.get_parts(blobs):
        actual = regularize_outline(outline, 0.5, 0)
        assert actual.is_valid
        assert actual.intersection(outline).area > 0.4 * actual.union(outline).area
