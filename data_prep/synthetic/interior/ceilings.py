"""Ceilings, with their steps, slopes, lights and ducts. As in S3DIS, lights and ducts are clutter."""

import itertools
import math

from pointseg.data_prep.synthetic.interior import materials
from pointseg.data_prep.synthetic.interior.room import Rectangle, Room
from pointseg.data_prep.synthetic.interior.scene import Frame, center_interval
from pointseg.data_prep.synthetic.interior.shapes import (
    BOX,
    CONE,
    CUSHION,
    CYLINDER,
    ELLIPSOID,
    HORIZONTAL_PANEL,
    PIPE,
    TUBE,
    VERTICAL_PANEL,
)


def add_ceiling(room: Room) -> None:
    sampler, frame = room.frame.sampler, room.frame.move_origin(z=room.height)
    material = room.paint if sampler.draw_bool(0.3) else materials.draw_white(sampler)
    holes = _add_lights(room, frame)
    ceiling = frame.start_object("ceiling")
    for area in room.bounds.subtract_holes(holes):
        ceiling.add_part(*area, (0, 0), material, HORIZONTAL_PANEL)
    for _ in range(0 if room.style.is_home else sampler.draw_count(room.area / 12)):  # Flush vents.
        x, y = (
            center_interval(sampler.uniform(0.3, 0.6), sampler.uniform(low + 0.3, high - 0.3))
            for low, high in room.bounds
        )
        if not any(map(Rectangle(x, y).has_overlap, holes)):
            ceiling.add_part(x, y, (-0.004, -0.004), materials.draw_gray(sampler), HORIZONTAL_PANEL)
    for _ in range(sampler.draw_count(room.area / 25)):  # Detectors, speakers and projectors.
        x, y = (
            center_interval(sampler.uniform(0.1, 0.4), sampler.uniform(low + 0.2, high - 0.2))
            for low, high in room.bounds
        )
        z = (-sampler.draw_log_uniform(0.04, 0.35), 0.0)
        frame.start_object("clutter").add_part(x, y, z, materials.draw_metal(sampler), sampler.choice([BOX, CYLINDER]))
    if sampler.draw_bool(0.3 if room.style.is_home else 0.1):
        _add_lowered_area(room, material)
    if not room.style.is_home and room.height > 2.7 and sampler.draw_bool(0.4 if room.height > 3.3 else 0.1):
        _add_ducts(room)
    if not room.style.is_home and sampler.draw_bool(0.3):  # A linear luminaire along a wall.
        wall, z = (
            sampler.choice(room.walls),
            center_interval(sampler.uniform(0.08, 0.2), room.height - sampler.uniform(0.25, 0.45)),
        )
        x, y = (sampler.uniform(0, 0.6), wall.length - sampler.uniform(0, 0.6)), (0, sampler.uniform(0.1, 0.25))
        wall.frame.start_object("clutter").add_part(x, y, z, room.paint, sampler.choice([BOX, PIPE]))


def _add_lights(room: Room, frame: Frame) -> list[Rectangle]:
    """Adds a grid of equal lights below `frame`, and returns the holes that recessed ones need."""
    sampler = frame.sampler
    weights = {"recessed": 5, "flush": 1.5, "surface": 1.5, "pendant": 1.5, "round": 0.7, "none": 0.5}
    kind = sampler.draw_key({"round": 6, "none": 3, "surface": 1} if room.style.is_home else weights)
    if kind == "none":
        return []
    size = [sampler.uniform(0.25, 0.6)] * 2
    if kind != "round":
        size = list(sampler.choice([(0.6, 0.6), (0.55, 0.55), (0.6, 1.2), (0.3, 1.2)]))
    if kind == "pendant":
        size = [sampler.uniform(0.1, 0.35), sampler.uniform(1.2, 2.4)]
    sampler.shuffle(size)
    intervals = []
    for length, (low, high) in zip(size, room.bounds, strict=True):
        count = max(int((high - low) / (length + sampler.uniform(0.5, 2) + 1.5 * room.style.is_home)), 1)
        intervals.append(
            [center_interval(min(length, high - low), low + (i + 0.5) * (high - low) / count) for i in range(count)]
        )
    material = materials.LAMP if sampler.draw_bool(0.8) else materials.draw_white(sampler)
    thickness, drop = sampler.uniform(0.06, 0.17), sampler.uniform(0.2, max(min(room.height - 2.2, 1.0), 0.25))
    shape, has_diffuser = sampler.choice([CONE, ELLIPSOID, CYLINDER]), sampler.draw_bool(0.6)
    areas = list(itertools.starmap(Rectangle, itertools.product(*intervals)))
    for x, y in areas:
        light = frame.start_object("clutter")
        if kind == "recessed":
            light.add_part(x, y, (0, thickness), material, TUBE)
            light.add_part(x, y, (thickness, thickness), material._replace(dropout=0.1), HORIZONTAL_PANEL)
            if has_diffuser:
                light.add_part(x, center_interval((y[1] - y[0]) / 3, sum(y) / 2), (0.01, thickness), material, CUSHION)
        elif kind == "flush":
            light.add_part(x, y, (-0.012, 0), materials.LAMP)
        elif kind == "surface":
            light.add_part(x, y, (-thickness, 0), material)
        else:
            light.add_part(
                x, y, (-drop - thickness * (1 + (kind == "round")), -drop), material, shape if kind == "round" else BOX
            )
            light.add_part(
                center_interval(0.015, sum(x) / 2),
                center_interval(0.015, sum(y) / 2),
                (-drop, 0),
                materials.draw_metal(sampler),
            )
    return areas if kind == "recessed" else []


def _add_lowered_area(room: Room, material: materials.Material) -> None:
    """Lowers the ceiling along one wall, by a step or a slope."""
    sampler = room.frame.sampler
    side = sampler.randrange(4)
    wall, depth = room.walls[side], max(room.walls[(side + 1) % 4].length * sampler.uniform(0.25, 0.6), 1.2)
    x, ceiling = (0, wall.length), wall.frame.start_object("ceiling")
    if not wall.holes and sampler.draw_bool(0.5):
        drop = sampler.uniform(0.3, room.height - 1.1)
        slope = ceiling.move_origin(z=room.height - drop, pitch=math.atan2(drop, depth))
        slope.add_part(x, (0, math.hypot(drop, depth)), (0, 0), material, HORIZONTAL_PANEL)
    else:
        bottom = max(room.height - sampler.uniform(0.15, 0.8), room.style.door_height + 0.1)
        ceiling.add_part(x, (0, depth), (bottom, bottom), material, HORIZONTAL_PANEL)
        wall.frame.start_object("wall").add_part(x, (depth, depth), (bottom, room.height), room.paint, VERTICAL_PANEL)


def _add_ducts(room: Room) -> None:
    sampler = room.frame.sampler
    for _ in range(sampler.randint(1, 5)):
        side, diameter = sampler.randrange(4), sampler.draw_log_uniform(0.05, 0.5)
        wall, y = room.walls[side], sampler.uniform(0.1, 0.9) * room.walls[(side + 1) % 4].length
        z = center_interval(diameter, room.height - diameter / 2 - sampler.uniform(0.08, 0.3))
        shape, material = sampler.choice([PIPE, PIPE, BOX]), materials.draw_metal(sampler)
        wall.frame.start_object("clutter").add_part((0, wall.length), center_interval(diameter, y), z, material, shape)
