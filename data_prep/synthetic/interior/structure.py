"""The fixed structure of a room: corner blocks, columns, beams, and the surfaces of the walls and the floor."""

import math

from pointseg.data_prep.synthetic.interior import materials
from pointseg.data_prep.synthetic.interior.room import Rectangle, Room, Wall, compute_footprint
from pointseg.data_prep.synthetic.interior.scene import center_interval
from pointseg.data_prep.synthetic.interior.shapes import BOX, CYLINDER, HORIZONTAL_PANEL, TUBE, VERTICAL_PANEL


def add_corner_block(room: Room) -> None:
    """Walls off a free corner, which makes the room L-shaped or gives it a slanted wall."""
    sampler = room.frame.sampler
    side = sampler.randrange(4)
    wall, previous = room.walls[side], room.walls[(side - 1) % 4]
    width, depth = (sampler.uniform(0.2, 0.55) * face.length for face in (wall, previous))
    if max(width, depth) < 1.1 or not _reserve_corner(room, side, width, depth):  # A smaller block is a column.
        return
    if sampler.draw_bool(0.35):
        room.walls.append(
            Wall(wall.frame.move_origin(0, depth, yaw=-math.atan2(depth, width)), math.hypot(width, depth))
        )
    else:
        room.walls.append(Wall(wall.frame.move_origin(0, depth), width))
        room.walls.append(Wall(wall.frame.move_origin(width, depth, yaw=-math.pi / 2), depth))


def _reserve_corner(room: Room, side: int, width: float, depth: float) -> bool:
    """Occupies the corner at the start of wall `side` to the ceiling if it is free; returns whether it was."""
    wall, previous = room.walls[side], room.walls[(side - 1) % 4]
    area = Rectangle((previous.length - depth, previous.length), (0, room.height))
    if is_free := previous.is_free(area) and bool(
        room.reserve_wall_position(wall, width / 2, (width, depth, room.height), 0)
    ):
        previous.occupied.append(area)
    return is_free


def add_columns(room: Room) -> None:
    """Adds columns in corners, along a wall, or in the open."""
    sampler, z = room.frame.sampler, (0, room.height)
    material = room.paint if sampler.draw_bool(0.85) else materials.draw_paint(sampler)
    width, depth = sampler.triangular(0.18, 0.9, 0.35), sampler.triangular(0.1, 0.6, 0.25)
    for side, wall in enumerate(room.walls[:4]):
        corner_width = width * sampler.uniform(0.45, 1)  # The rest is inside the wall.
        if sampler.draw_bool(0.45) and _reserve_corner(room, side, corner_width, depth):
            wall.frame.start_object("column").add_part((0, corner_width), (0, depth), z, material, TUBE)
        for _ in range(math.ceil(wall.length / 5) * sampler.draw_bool(0.14)):
            if frame := room.reserve_wall_position(wall, wall.draw_position(width, 0), (width, depth, room.height), 0):
                frame.start_object("column").add_part(center_interval(width), (0, depth), z, material, TUBE)
    shape, diameter = sampler.choice([BOX, BOX, CYLINDER]), sampler.uniform(0.25, 0.7)
    for _ in range(sampler.draw_count(room.area / 35) if room.area > 28 else 0):
        if frame := room.allocate_floor_position(diameter, diameter, clearance=0.8):
            frame.start_object("column").add_part(center_interval(diameter), (0, diameter), z, material, shape)


def add_beams(room: Room) -> None:
    """Adds beams along walls or across the room. As in S3DIS, a narrow bulkhead is a beam."""
    sampler = room.frame.sampler
    material = room.paint if sampler.draw_bool(0.85) else materials.draw_paint(sampler)
    bottom = max(room.height - sampler.uniform(0.2, 0.8), room.style.door_height + 0.02)
    z = (bottom, room.height)
    if sampler.draw_bool(0.7):
        for wall in room.walls[:4]:
            if sampler.draw_bool(0.7 if wall.has_door else 0.15):
                wall.frame.start_object("beam").add_part((0, wall.length), (0, sampler.uniform(0.12, 0.7)), z, material)
                wall.occupied.append(Rectangle((0, wall.length), z))
    else:
        side, width = sampler.randrange(4), sampler.uniform(0.15, 0.55)
        wall, depth = room.walls[side], room.walls[(side + 1) % 4].length
        y, spacing = sampler.uniform(0.6, 2.5), sampler.uniform(1.3, 5)
        while y < depth:
            wall.frame.start_object("beam").add_part((0, wall.length), center_interval(width, y), z, material)
            y += spacing


def add_walls_and_floor(room: Room) -> None:
    """Adds the surfaces, around the holes that doors and windows have made."""
    sampler, style = room.frame.sampler, room.style
    flooring = style.flooring if sampler.draw_bool(0.7) else materials.draw_flooring(sampler)
    room.frame.start_object("floor").add_part(*room.bounds, (0, 0), flooring, HORIZONTAL_PANEL)
    bands = []  # Heights, thickness and material of the skirting, and of panelling or a cable duct.
    if sampler.draw_bool(0.7):
        skirting = sampler.choice([style.door_frame, materials.draw_metal(sampler), room.paint])
        bands.append(((0.0, sampler.uniform(0.06, 0.15)), 0.012, skirting))
    if sampler.draw_bool(0.1):
        bands.append(((0.0, sampler.uniform(0.8, 1.5)), 0.008, materials.draw_paint(sampler)))
    if sampler.draw_bool(0.1):
        bands.append((center_interval(0.1, sampler.uniform(0.3, 1.1)), sampler.uniform(0.015, 0.05), style.door_frame))
    for wall in room.walls:
        frame = wall.frame.start_object("wall")
        paint = room.paint if sampler.draw_bool(0.92) else materials.draw_paint(sampler)
        for area in Rectangle((0, wall.length), (0, room.height)).subtract_holes(wall.holes):
            frame.add_part(area.x, (0, 0), area.y, paint, VERTICAL_PANEL)
        for z, thickness, material in bands:
            for area in Rectangle((0, wall.length), z).subtract_holes(wall.holes):
                frame.add_part(area.x, (0, thickness), area.y, material)


def add_surroundings(rooms: list[Room]) -> None:
    """Adds what a scanner sees through outer doors and windows: a landing behind each door, and distant objects."""
    sampler, style = rooms[0].frame.sampler, rooms[0].style
    for room in rooms:
        for wall in room.walls[:4]:
            depth, x = sampler.uniform(1.2, 3), (-1.0, wall.length + 1)
            y = (-style.wall_thickness - depth, -style.wall_thickness)
            if wall.is_shared or any(compute_footprint(wall.frame, x, y).has_overlap(other.bounds) for other in rooms):
                continue
            if wall.has_door:
                wall.frame.start_object("floor").add_part(x, y, (0, 0), style.flooring, HORIZONTAL_PANEL)
                wall.frame.start_object("wall").add_part(x, (y[0], y[0]), (0, room.height), style.paint, VERTICAL_PANEL)
                wall.frame.start_object("ceiling").add_part(
                    x, y, center_interval(0, room.height), style.paint, HORIZONTAL_PANEL
                )
            elif wall.holes:
                distance, z = sampler.uniform(12, 20), (-sampler.uniform(0, 8), sampler.uniform(1, 9))
                material = materials.draw_print(sampler)._replace(roughness=sampler.choice([0, 0.2]))
                wall.frame.start_object("clutter").add_part(x, (-distance - 1, -distance), z, material)
