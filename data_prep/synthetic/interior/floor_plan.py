"""Lays out the empty rooms of a storey."""

from typing import NamedTuple

from pointseg.data_prep.synthetic.interior import materials
from pointseg.data_prep.synthetic.interior.room import Rectangle, Room, Style
from pointseg.data_prep.synthetic.interior.sampler import Sampler
from pointseg.data_prep.synthetic.interior.scene import Interval, Scene


class RoomKind(NamedTuple):
    """A kind's relative frequencies in the two types of building, and the ranges of its sides."""

    workplace_weight: float
    home_weight: float
    width: Interval
    depth: Interval


ROOM_KINDS = {
    "office": RoomKind(40, 8, (2.6, 4.4), (3.3, 6.5)),
    "open_office": RoomKind(6, 0, (5, 9), (5, 9)),
    "meeting_room": RoomKind(9, 0, (3.4, 6), (4.5, 8.5)),
    "classroom": RoomKind(4, 0, (5.5, 9), (6, 10)),
    "library": RoomKind(4, 1.5, (3, 7), (4, 8)),
    "lounge": RoomKind(8, 30, (3.4, 7), (4, 7.5)),
    "storage": RoomKind(5, 4, (1.8, 4), (2.4, 5.5)),
    "kitchen": RoomKind(7, 14, (2.3, 4.4), (2.8, 5.5)),
    "bathroom": RoomKind(3, 10, (1.7, 3.5), (2.2, 4.5)),
    "bedroom": RoomKind(0, 24, (2.9, 5), (3.2, 6)),
    "hallway": RoomKind(14, 4, (1.4, 3.2), (3, 13)),
}
_HOME_PROBABILITY = 0.28


def draw_style(sampler: Sampler, is_home: bool | None = None) -> Style:
    """Returns the finishes of a building. If `is_home` is None, the type of building is random too."""
    is_home = sampler.draw_bool(_HOME_PROBABILITY) if is_home is None else is_home
    paint, laminate = materials.draw_paint(sampler), materials.draw_laminate(sampler)
    door_leaf = materials.draw_white(sampler) if sampler.draw_bool(0.4 * is_home) else materials.draw_laminate(sampler)
    return Style(
        is_home=is_home,
        wall_thickness=sampler.draw_log_uniform(0.09, 0.3),
        door_height=sampler.uniform(1.98, 2.1 if is_home else 2.25),
        paint=paint,
        flooring=materials.draw_flooring(sampler),
        laminate=laminate,
        door_leaf=door_leaf,
        door_frame=sampler.choice([door_leaf, paint, materials.draw_white(sampler), materials.draw_metal(sampler)]),
    )


def draw_room_kinds(sampler: Sampler, style: Style, room_count: int) -> list[str]:
    """Returns the kinds of `room_count` rooms. Among several, `create_rooms` adds the hallway itself."""
    weights = {name: kind.home_weight if style.is_home else kind.workplace_weight for name, kind in ROOM_KINDS.items()}
    if room_count > 1:
        del weights["hallway"]
    return [sampler.draw_key(weights) for _ in range(room_count)]


def create_rooms(scene: Scene, style: Style, kinds: list[str]) -> list[Room]:
    """Returns rooms of `kinds` in two rows along x, which adjoin each other or a hallway between them."""
    sampler, thickness = scene.sampler, style.wall_thickness
    storey_height = sampler.triangular(2.3, 3.1, 2.45) if style.is_home else sampler.triangular(2.45, 3.5, 2.75)
    if not style.is_home and sampler.draw_bool(0.1):
        storey_height = sampler.uniform(3.4, 5.5)

    def create_room(kind: str, x: Interval, y: Interval) -> Room:
        height = max(storey_height + sampler.choice([0, 0, 0, sampler.uniform(-0.4, 0.5)]), style.door_height + 0.2)
        paint = style.paint if sampler.draw_bool(0.75) else materials.draw_paint(sampler)
        return Room(scene.create_frame(), kind, Rectangle(x, y), height, style, paint, sampler.uniform(0.3, 1.7))

    has_hallway = len(kinds) > 1 and sampler.draw_bool(0.4 if style.is_home else 0.85)
    hallway_width = sampler.uniform(1.1, 1.6 if style.is_home else 3)
    rooms, row_ends = [], [0.0, sampler.uniform(0, 1)]
    for kind in kinds:
        width, depth = sampler.uniform(*ROOM_KINDS[kind].width), sampler.uniform(*ROOM_KINDS[kind].depth)
        row = row_ends.index(min(row_ends))
        start = has_hallway * (hallway_width + thickness) if row else -thickness - depth
        rooms.append(create_room(kind, (row_ends[row], row_ends[row] + width), (start, start + depth)))
        row_ends[row] += width + thickness
    if has_hallway:
        rooms.append(create_room("hallway", (0, max(row_ends) + sampler.uniform(0, 2)), (0, hallway_width)))
    return rooms
