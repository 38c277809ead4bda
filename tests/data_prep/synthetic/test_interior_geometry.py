"""The geometry of generated buildings, and of the scanners that measure them."""

import importlib.util
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import require_dependency

from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.data_prep.synthetic.interior.building import build_storey
from pointseg.data_prep.synthetic.interior.doors import connect_rooms
from pointseg.data_prep.synthetic.interior.floor_plan import ROOM_KINDS, create_rooms, draw_room_kinds, draw_style
from pointseg.data_prep.synthetic.interior.materials import LAMP
from pointseg.data_prep.synthetic.interior.room import Rectangle, compute_footprint
from pointseg.data_prep.synthetic.interior.sampler import Sampler
from pointseg.data_prep.synthetic.interior.scanning import reconstruct_surface
from pointseg.data_prep.synthetic.interior.scene import Scene, center_interval
from pointseg.data_prep.synthetic.interior.surface_points import RayCaster, find_visible_points, sample_surface

seeds = st.integers(0, 2**32)
intervals = st.lists(st.integers(0, 8), min_size=2, max_size=2, unique=True).map(sorted).map(tuple)
rectangles = st.builds(Rectangle, intervals, intervals)


def rasterize_rectangles(areas):
    counts = np.zeros((8, 8), int)
    for x, y in areas:
        counts[slice(*x), slice(*y)] += 1
    return counts


def build_two_boxes():
    scene = Scene(Sampler(0), {})
    scene.create_frame().start_object("table").add_part((1, 2), center_interval(1), center_interval(1), LAMP)
    scene.create_frame().move_origin(x=4).start_object("wall").add_part(
        (0, 2), center_interval(2), center_interval(2), LAMP
    )
    return scene.build_mesh()


@given(rectangles, st.lists(rectangles, max_size=4))
def test_subtraction_covers_all_but_the_holes_once(outer, holes):
    expected = rasterize_rectangles([outer]) * (rasterize_rectangles(holes) == 0)
    np.testing.assert_array_equal(rasterize_rectangles(outer.subtract_holes(holes)), expected)


@given(rectangles, st.floats(-7, 7), st.floats(-7, 7))
def test_footprint_bounds_the_part_in_nested_frames(area, first_yaw, second_yaw):
    scene = Scene(Sampler(0), {})
    frame = scene.create_frame().move_origin(1, 2, yaw=first_yaw).move_origin(3, yaw=second_yaw).start_object("table")
    frame.add_part(*area, (0, 1), LAMP)
    expected = [(values.min(), values.max()) for values in scene.build_mesh().vertices.T[:2]]
    np.testing.assert_allclose(compute_footprint(frame, *area), expected, atol=1e-5)


@given(seeds, st.integers(2, 6))
def test_rooms_are_disjoint_and_each_doorway_pierces_both_faces(seed, room_count):
    sampler = Sampler(seed)
    style = draw_style(sampler)
    rooms = create_rooms(Scene(sampler, {}), style, draw_room_kinds(sampler, style, room_count))
    for first, second in itertools.combinations(rooms, 2):
        assert not first.bounds.has_overlap(second.bounds)
        connect_rooms(first, second)
    walls = [wall for room in rooms for wall in room.walls]
    depth = -style.wall_thickness / 2
    middles = [wall.frame.move_origin(sum(hole.x) / 2, depth).matrix[:2, 3] for wall in walls for hole in wall.holes]
    assert all(sum(np.allclose(middle, other) for other in middles) == 2 for middle in middles)
    if rooms[-1].kind == "hallway":
        assert all(any(wall.has_door for wall in room.walls) for room in rooms)


@pytest.mark.parametrize("kind", ROOM_KINDS)
@settings(max_examples=3)
@given(seed=seeds)
def test_furniture_is_inside_its_room(kind, seed):
    scene = Scene(Sampler(seed), {})
    (room,) = build_storey(scene, draw_style(scene.sampler), [kind])
    mesh = scene.build_mesh()
    assert mesh.part_objects.min() >= 0
    codes = [S3DIS.classes.index(name) for name in ("table", "chair", "sofa", "bookcase", "board", "column")]
    xyz = mesh.vertices[mesh.faces[np.isin(mesh.object_labels[mesh.part_objects[mesh.face_parts]], codes)]]
    low, high = np.transpose([*room.bounds, (0, room.height)])
    assert ((xyz > low - 0.3) & (xyz < high + 0.3)).all()  # A turned chair may touch a wall.


def test_surface_samples_are_uniform_by_area():
    points = sample_surface(build_two_boxes(), 5000, np.random.default_rng(0))
    assert points.parts.mean() == pytest.approx(0.8, abs=0.02)
    np.testing.assert_allclose(np.abs(points.xyz[points.parts == 1] - (5, 0, 0)).max(axis=1), 1, atol=1e-5)


def test_depth_buffer_hides_back_faces_and_shadows():
    points = sample_surface(build_two_boxes(), 50_000, np.random.default_rng(0))
    is_visible, (x, y, z) = find_visible_points(points, np.array([-5.0, 0, 0])), points.xyz.T
    radii = np.maximum(abs(y), abs(z))
    assert is_visible[(abs(x - 1) < 1e-4) & (radii < 0.4)].mean() > 0.95
    assert not is_visible[(x > 1.5) & (radii < 0.45)].any()


def test_rays_stop_at_the_first_surface_within_range():
    require_dependency(importlib.util.find_spec("embreex"), "needs the recipes extra")
    origins = np.array([(0, 0.1, 0), (0, 0.7, 0), (0, 3, 0), (-9, 0.1, 0)], np.float32)
    directions = np.tile(np.array([1, 0, 0], np.float32), (4, 1))
    points = RayCaster(build_two_boxes()).measure_points(origins, directions, max_range=5, min_cosine=0.1)
    np.testing.assert_allclose(points.xyz, [(1, 0.1, 0), (4, 0.7, 0)], atol=1e-5)
    np.testing.assert_allclose(points.normals, -directions[:2], atol=1e-5)
    assert points.parts.tolist() == [0, 1]


def test_reconstruction_smooths_a_plane_and_removes_isolated_points():
    generator = np.random.default_rng(0)
    xyz = np.column_stack([np.indices((20, 20)).reshape(2, -1).T * 0.03, generator.normal(0, 0.005, 400)])
    xyz = np.vstack([xyz, (0.3, 0.3, 1)]).astype(np.float32)
    point_indices, smoothed, _ = reconstruct_surface(xyz, np.tile([0.0, 0, 1], (401, 1)), np.ones((401, 3)), 2)
    assert point_indices.tolist() == list(range(400))
    np.testing.assert_array_equal(smoothed[:, :2], xyz[:400, :2])
    assert smoothed[:, 2].std() < 0.002
