"""Doorways. As in S3DIS, the frame and any glazed side panel belong to the door."""

import math
from typing import NamedTuple

from pointseg.data_prep.synthetic.interior import materials
from pointseg.data_prep.synthetic.interior.room import Rectangle, Room, Wall, compute_footprint
from pointseg.data_prep.synthetic.interior.scene import Frame, Interval, center_interval
from pointseg.data_prep.synthetic.interior.shapes import HORIZONTAL_PANEL, VERTICAL_PANEL

_LEAF_THICKNESS = 0.045


class _Face(NamedTuple):
    """One side of a doorway."""

    room: Room
    wall: Wall
    position: float  # Of the doorway's middle, along `wall`.


def connect_rooms(first: Room, second: Room) -> None:
    """If the rooms share a wall, marks it, and may add a door or an open passage. A hallway always gets one."""
    sampler, thickness = first.frame.sampler, first.style.wall_thickness
    for side, wall in enumerate(first.walls[:4]):
        other_wall = second.walls[(side + 2) % 4]
        # The other wall runs in the opposite direction, from `offset` along this one.
        offset, distance, _ = wall.frame.matrix[:3, :3].T @ (other_wall.frame.matrix - wall.frame.matrix)[:3, 3]
        start, stop = max(offset - other_wall.length, 0), min(offset, wall.length)
        if abs(distance + thickness) > 1e-6 or stop <= start:
            continue
        wall.is_shared = other_wall.is_shared = True
        if stop - start > 1.3 and (second.kind == "hallway" or sampler.draw_bool(0.6 if first.style.is_home else 0.2)):
            position, width = _draw_extent(first, (start, stop))
            _add_doorway([_Face(first, wall, position), _Face(second, other_wall, offset - position)], width)


def add_outer_door(room: Room, wall: Wall) -> None:
    """Adds a door to a space that is not modelled, if `wall` has a free position for it."""
    for _ in range(5 if wall.length > 1.2 else 0):
        position, width = _draw_extent(room, (0, wall.length))
        if wall.is_free(Rectangle(center_interval(width + 0.2, position), (0, room.style.door_height))):
            _add_doorway([_Face(room, wall, position)], width)
            return


def _draw_extent(room: Room, limits: Interval) -> tuple[float, float]:
    """Returns the middle and the width of a doorway within `limits`."""
    sampler = room.frame.sampler
    weights = {(0.72, 1.02): 8 if room.style.is_home else 5, (1.2, 1.5): 0.5 if room.style.is_home else 4, (1.5, 2): 1}
    width = min(sampler.uniform(*sampler.draw_key(weights)), limits[1] - limits[0] - 0.24)
    low, high = limits[0] + width / 2 + 0.11, limits[1] - width / 2 - 0.11
    inset = min(sampler.uniform(0, 0.45), high - low)
    return sampler.choice([low + inset, high - inset, sampler.uniform(low, high)]), width


def _add_doorway(faces: list[_Face], width: float) -> None:
    room, wall, position = faces[0]
    sampler, style = room.frame.sampler, room.style
    height, depth = style.door_height, (-style.wall_thickness, 0.0)
    for face in faces:
        face.wall.has_door = True
        face.wall.holes.append(Rectangle(center_interval(width, face.position), (0, height)))
        face.wall.occupied.append(Rectangle(center_interval(width + 0.16, face.position), (0, height + 0.06)))
        face.room.footprints.append(compute_footprint(face.wall.frame, center_interval(width, face.position), (0, 0.9)))
    frame = wall.frame.move_origin(position)
    frame.start_object("floor").add_part(center_interval(width), depth, (0, 0), style.flooring, HORIZONTAL_PANEL)
    is_passage = sampler.draw_bool(0.25 if width > 1.5 or room.kind == "hallway" else 0.04)
    frame = frame.start_object("wall" if is_passage else "door")
    trim, projection = (
        (0.0, 0.0) if is_passage else (sampler.uniform(0.04, 0.09), sampler.draw_log_uniform(0.003, 0.03))
    )
    lining, y = room.paint if is_passage else style.door_frame, (depth[0] - projection, projection)
    for side in (-1, 1):
        frame.add_part((side * (width / 2 - 0.015), side * (width / 2 + trim)), y, (0, height), lining)
    frame.add_part(center_interval(width + 2 * trim), y, (height - 0.015, height + trim), lining)
    if is_passage:
        return

    side = sampler.draw_sign()  # Of the hinge.
    leaf_width = width / 2 if width > 1.5 else width if width < 1.2 else sampler.uniform(0.85, 0.95)
    if 1.2 <= width <= 1.5:
        edge, pane_y = side * (width / 2 - leaf_width), -sampler.draw_log_uniform(0.004, 0.07)
        frame.add_part(center_interval(0.06, edge), y, (0, height), lining)
        pane = (
            materials.draw_glass(sampler)._replace(emission=0.0, roughness=0.004) if sampler.draw_bool(0.7) else lining
        )
        frame.add_part((edge, -side * width / 2), (pane_y, pane_y), (0, height), pane, VERTICAL_PANEL)
    opens_inward = sampler.draw_bool(0.25 if room.kind == "hallway" else 0.8)
    is_closed = sampler.draw_bool(0.6 if style.is_home or room.kind == "hallway" else 0.25)
    for hinge_side in (side, -side) if width > 1.5 else (side,):
        angle = 0 if is_closed else math.radians(sampler.triangular(25, 115, 92))
        hinge_y = sampler.uniform(-0.04, -0.015) if opens_inward else depth[0] + 0.025
        yaw = angle if opens_inward else -angle
        hinge = frame.move_origin(hinge_side * width / 2, hinge_y, yaw=yaw if hinge_side < 0 else math.pi - yaw)
        _add_leaf(hinge, leaf_width, height - 0.01, style.door_leaf)
        room.footprints.append(compute_footprint(hinge, (0, leaf_width), center_interval(0.1)))


def _add_leaf(hinge: Frame, width: float, height: float, material: materials.Material) -> None:
    """Adds a leaf that extends along +x from `hinge`."""
    sampler, y = hinge.sampler, center_interval(_LEAF_THICKNESS)
    panel = Rectangle(
        center_interval(width * sampler.uniform(0.2, 0.75), width / 2), (sampler.uniform(0.2, 1.2), height - 0.2)
    )
    has_panel = sampler.draw_bool(0.25)
    for area in Rectangle((0, width), (0.01, height)).subtract_holes([panel] * has_panel):
        hinge.add_part(area.x, y, area.y, material)
    if has_panel:
        hinge.add_part(
            panel.x, center_interval(0.015), panel.y, sampler.choice([material, materials.draw_glass(sampler)])
        )
    hinge.add_part(
        (width - 0.18, width - 0.05), center_interval(0.16), center_interval(0.04, 1.0), materials.draw_metal(sampler)
    )
    if sampler.draw_bool(0.15):
        hinge.add_part(
            center_interval(0.22, width / 2),
            center_interval(0.05),
            center_interval(0.3, 1.5),
            materials.draw_print(sampler),
        )
