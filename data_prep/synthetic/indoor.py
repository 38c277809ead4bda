"""Labelled clouds of generated buildings, in the 13 classes of S3DIS."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointseg.data_prep.augmentation.transforms import build_rotation_matrix
from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.data_prep.sampling import create_named_generator
from pointseg.data_prep.synthetic.interior.building import build_storey
from pointseg.data_prep.synthetic.interior.floor_plan import draw_room_kinds, draw_style
from pointseg.data_prep.synthetic.interior.room import Room
from pointseg.data_prep.synthetic.interior.sampler import Sampler
from pointseg.data_prep.synthetic.interior.scanners import SCANNERS
from pointseg.data_prep.synthetic.interior.scanning import scan_rooms
from pointseg.data_prep.synthetic.interior.scene import Catalog, Mesh, Scene
from pointseg.data_prep.synthetic.interior.shading import quantize_colors, shade_points
from pointseg.data_prep.synthetic.interior.structure import add_surroundings
from pointseg.data_prep.synthetic.interior.surface_points import SurfacePoints, find_visible_points, sample_surface
from pointseg.data_prep.synthetic.s3dis_writer import write_s3dis_room
from pointseg.utils.cloud import Array, Cloud

_SAMPLING_NOISE = 0.002  # Metres.
_SAMPLING_LIGHTING_VARIATION = 0.08
_MIN_CLASS_FRACTION = 0.002
_TRIAL_SAMPLE_COUNT = 30_000
_STATION_COUNT = 4


class IndoorScan(NamedTuple):
    """A labelled cloud with instances."""

    cloud: Cloud  # In metres, with colour and S3DIS codes.
    object_indices: Array  # (N,) ascending index of each point's object in the scene.


def generate_indoor_scan(point_count: int, generator: np.random.Generator) -> IndoorScan:
    """Returns `point_count` points, or slightly fewer, on a random office that has every class.

    Occlusion is approximated without ray casting, so no optional library is needed.
    """
    sampler = _create_sampler(generator)
    while True:
        scene = Scene(sampler, catalog={})
        (room,) = build_storey(scene, draw_style(sampler, is_home=False), ["office"], has_all_elements=True)
        if len(set(scene.object_labels)) < S3DIS.num_classes:
            continue
        mesh = scene.build_mesh()
        stations = [np.array([*room.draw_free_position(0.25), 1.5]) for _ in range(_STATION_COUNT)]
        points = _sample_visible_surface(mesh, stations, _TRIAL_SAMPLE_COUNT, generator)
        class_counts = np.bincount(mesh.object_labels[mesh.part_objects[points.parts]], minlength=S3DIS.num_classes)
        if class_counts.min() > _MIN_CLASS_FRACTION * len(points.xyz):
            break
    if point_count > len(points.xyz):
        sample_count = _TRIAL_SAMPLE_COUNT * point_count // len(points.xyz)
        points = _sample_visible_surface(mesh, stations, sample_count, generator)
    scan = _colorize_samples(mesh, points.select(generator.permutation(len(points.xyz))[:point_count]), generator)
    building_offset = generator.uniform(-20, 20, 3) * (1, 1, 0)  # Raw S3DIS rooms are in their building's frame.
    return scan._replace(cloud=dataclasses.replace(scan.cloud, xyz=scan.cloud.xyz + building_offset))


def write_synthetic_room(root: Path, area: int, room: str, rays: int) -> None:
    """Writes an office of at most `rays` points as root/Area_<area>/<room>. `area` and `room` also seed it."""
    scan = generate_indoor_scan(rays, create_named_generator(room, area))
    write_s3dis_room(root / f"Area_{area}" / room, scan.cloud, scan.object_indices)


def generate_storey_scan(
    generator: np.random.Generator, room_count: int, scanner: str | None, catalog: Catalog | None = None
) -> Cloud:
    """Returns a labelled scan of a random workplace or home, in metres. It may lack colour, or be empty.

    Args:
        generator: The source of randomness.
        room_count: The number of rooms, not counting a hallway between them.
        scanner: A key of `SCANNERS`, which needs embreex; or None to sample all surfaces, as from a CAD model.
        catalog: Modelled furniture to use besides the parametric furniture.
    """
    sampler = _create_sampler(generator)
    scene, style = Scene(sampler, catalog or {}), draw_style(sampler)
    rooms = build_storey(scene, style, draw_room_kinds(sampler, style, room_count))
    if scanner is None:
        point_count = int(sampler.uniform(800, 2000) * sum(room.surface_area for room in rooms))
        mesh = scene.build_mesh()
        cloud = _colorize_samples(mesh, sample_surface(mesh, point_count, generator), generator).cloud
    else:
        add_surroundings(rooms)
        cloud = scan_rooms(scene.build_mesh(), rooms, SCANNERS[scanner], generator)
        if room_count == 1 and sampler.draw_bool(0.85 if scanner == "panorama" else 0.4):
            cloud = _extract_room(cloud, rooms[0])
    transform = _draw_transform(sampler, SCANNERS[scanner].max_tilt if scanner else 0)
    return dataclasses.replace(cloud, xyz=cloud.xyz @ transform)


def _create_sampler(generator: np.random.Generator) -> Sampler:
    return Sampler(int(generator.integers(2**63)))


def _sample_visible_surface(
    mesh: Mesh, stations: list[Array], sample_count: int, generator: np.random.Generator
) -> SurfacePoints:
    points = sample_surface(mesh, sample_count, generator)
    return points.select(np.flatnonzero(np.any([find_visible_points(points, station) for station in stations], axis=0)))


def _colorize_samples(mesh: Mesh, points: SurfacePoints, generator: np.random.Generator) -> IndoorScan:
    points = points.select(np.argsort(mesh.part_objects[points.parts], kind="stable"))
    object_indices = mesh.part_objects[points.parts]
    xyz = points.xyz + generator.normal(0, _SAMPLING_NOISE, (len(object_indices), 1)) * points.normals
    rgb = quantize_colors(shade_points(mesh, points, 0.0, _SAMPLING_LIGHTING_VARIATION, generator), generator)
    return IndoorScan(Cloud(xyz, rgb, mesh.object_labels[object_indices]), object_indices)


def _extract_room(cloud: Cloud, room: Room) -> Cloud:
    """Removes what was seen through the doors and windows of `room`, as in S3DIS."""
    margin = room.frame.sampler.uniform(0.08, 0.3)
    margins = np.where(np.asarray(cloud.labels) == S3DIS.classes.index("window"), 0.4, margin)
    is_inside = np.ones(len(cloud), bool)
    for values, (low, high) in zip(cloud.xyz.T, room.bounds, strict=False):
        is_inside &= (values > low - margins) & (values < high + margins)
    return cloud.select(np.flatnonzero(is_inside))


def _draw_transform(sampler: Sampler, max_tilt: float) -> Array:
    """Returns a (3, 3) matrix for row vectors. It may shear the plan, so that walls meet at other angles."""
    shear = np.eye(3)
    shear[0, 1] = sampler.gauss(0, 0.15) * sampler.draw_bool(0.2)
    tilt = np.roll(build_rotation_matrix(max_tilt * sampler.random() ** 1.5), 1, axis=(0, 1))  # About x.
    tilt_axis = build_rotation_matrix(sampler.uniform(0, 2 * np.pi))
    heading = build_rotation_matrix(sampler.uniform(0, 2 * np.pi) * sampler.draw_bool(0.6))
    return np.asarray(shear @ tilt_axis @ tilt @ tilt_axis.T @ heading)
