"""The furniture of each kind of room."""

import math
from collections.abc import Callable

import numpy as np

from pointseg.data_prep.synthetic.interior import clutter, fixtures, storage, tables
from pointseg.data_prep.synthetic.interior.room import Room
from pointseg.data_prep.synthetic.interior.scene import center_interval
from pointseg.data_prep.synthetic.interior.seating import draw_chair_design, insert_chair, insert_sofa


def furnish_room(room: Room) -> None:
    """Adds the furniture of `room.kind`, then loose objects."""
    FURNISHERS[room.kind](room)
    tidiness = 0.3 if room.kind == "hallway" else 1.0
    _add_objects(room, clutter.add_floor_item, tidiness * room.clutter_level * math.sqrt(room.area) * 0.8)
    _add_objects(room, clutter.add_wall_item, room.clutter_level * math.sqrt(room.area) * 0.8)
    _add_objects(room, clutter.add_rug, 0.4 if room.style.is_home else 0.05)


def _add_objects(room: Room, add_object: Callable[[Room], object], mean_count: float) -> None:
    for _ in range(room.frame.sampler.draw_count(mean_count)):
        add_object(room)


def _insert_spare_chairs(room: Room) -> None:
    sampler, chair = room.frame.sampler, draw_chair_design(room, 0.3)
    count = sampler.choice([1, 1, 2, 3])
    size = (0.58 * count, 0.6, 0.85)
    if (
        frame := room.allocate_wall_position(size)
        if sampler.draw_bool(0.7)
        else room.allocate_floor_position(*size[:2])
    ):
        for index in range(count):
            chair(frame.move_origin((index + 0.5 - count / 2) * 0.58, 0.33, yaw=sampler.gauss(0, 0.2)))


def _insert_small_table(room: Room) -> None:
    sampler = room.frame.sampler
    tables.insert_table_with_chairs(room, sampler.uniform(0.8, 1.7), sampler.uniform(0.7, 1.1))


def _insert_sofa_group(room: Room) -> None:
    if (front := insert_sofa(room)) and room.frame.sampler.draw_bool(0.7):
        tables.insert_low_table(room, front)


def _furnish_office(room: Room) -> None:
    chair = draw_chair_design(room, 0.8)
    _add_objects(room, storage.insert_bookcase, 0.6)
    for _ in range(round(room.area / room.frame.sampler.uniform(4, 9))):
        tables.insert_desk(room, chair)
    _add_objects(room, clutter.add_board, 0.3 if room.style.is_home else 0.9)
    _add_objects(room, _insert_sofa_group, 0.15)
    _add_objects(room, storage.insert_bookcase, room.area / 18)
    _add_objects(room, storage.insert_cabinet, room.area / 20)
    _add_objects(room, _insert_small_table, 0.3)
    _add_objects(room, _insert_spare_chairs, 0.6)


def _furnish_meeting_room(room: Room) -> None:
    sampler = room.frame.sampler
    length = max(wall.length for wall in room.walls) - sampler.uniform(1.8, 3)
    tables.insert_table_with_chairs(room, length, sampler.uniform(0.9, 1.6))
    _add_objects(room, clutter.add_board, 1.8)
    _add_objects(room, _insert_spare_chairs, 1.5)
    _add_objects(room, storage.insert_cabinet, 0.4)
    _add_objects(room, storage.insert_bookcase, 0.3)


def _furnish_classroom(room: Room) -> None:
    """Adds rows of chairs, with tables or as in an auditorium."""
    sampler, chair = room.frame.sampler, draw_chair_design(room, 0.15)
    side, has_tables = sampler.randrange(4), sampler.draw_bool(0.6)
    wall, depth = room.walls[side], room.walls[(side + 1) % 4].length
    _add_objects(room, clutter.add_board, 2.5)
    size, row_pitch = (1.4, sampler.uniform(0.45, 0.7), 0.74), sampler.uniform(1.4, 1.8) if has_tables else 1.0
    for y in np.arange(1.8, depth - 1, row_pitch):
        for x in np.arange(1.4, wall.length - 1, 1.42 if has_tables else 1.2):
            frame = wall.frame.move_origin(x, y)
            if has_tables and room.reserve_floor(frame, center_interval(size[0]), (0, size[1])):
                tables.add_table(frame, size, room.style.laminate)
            for offset in (-0.3, 0.3):
                insert_chair(room, frame.move_origin(offset, size[1]), chair, disorder=0.2 * has_tables)


def _furnish_library(room: Room) -> None:
    sampler = room.frame.sampler
    for _ in range(sampler.draw_count(room.area / 9)):
        size = (sampler.uniform(1.5, 4), sampler.uniform(0.26, 0.34), sampler.uniform(1.5, 2.2))
        if frame := room.allocate_floor_position(size[0], 2 * size[1], clearance=0.5):
            for yaw in (0, math.pi):
                storage.add_shelves(room, frame.move_origin(y=size[1], yaw=yaw), size)
    _add_objects(room, clutter.add_board, 0.5)
    _add_objects(room, storage.insert_bookcase, room.area / 4)
    _add_objects(room, _insert_small_table, 1)


def _furnish_lounge(room: Room) -> None:
    for _ in range(1 + room.frame.sampler.draw_count(room.area / 30)):
        _insert_sofa_group(room)
    _add_objects(room, lambda room: insert_sofa(room, is_armchair=True), 1.3)
    _add_objects(room, fixtures.insert_television, 0.7 if room.style.is_home else 0.15)
    _add_objects(room, _insert_small_table, room.area / 35)
    _add_objects(room, storage.insert_bookcase, 0.9)
    _add_objects(room, storage.insert_cabinet, 0.7)
    _add_objects(room, lambda room: tables.insert_low_table(room, None), 1)
    _add_objects(room, storage.insert_counter, 0.2)
    _add_objects(room, clutter.add_board, 0 if room.style.is_home else 0.4)


def _furnish_storage(room: Room) -> None:
    _add_objects(room, storage.insert_bookcase, 2.5)
    _add_objects(room, storage.insert_cabinet, 1.2)
    _add_objects(room, fixtures.insert_appliance, 0.6)
    _add_objects(room, clutter.add_floor_item, 5)


def _furnish_kitchen(room: Room) -> None:
    storage.insert_counter(room)
    _add_objects(room, fixtures.insert_appliance, 1.6)
    _add_objects(room, storage.insert_counter, 0.8)
    _add_objects(room, _insert_small_table, 0.6)
    _add_objects(room, storage.insert_bookcase, 0.3)


def _furnish_bathroom(room: Room) -> None:
    _add_objects(room, fixtures.insert_cubicle, 0.8 if room.style.is_home else 2)
    for _ in range(3):
        fixtures.insert_model(room, "sanitary")
    _add_objects(room, storage.insert_cabinet, 0.5 * room.style.is_home)


def _furnish_bedroom(room: Room) -> None:
    for _ in range(room.frame.sampler.choice([1, 1, 1, 2])):
        fixtures.insert_bed(room)
    _add_objects(room, lambda room: tables.insert_desk(room, draw_chair_design(room, 0.5)), 0.7)
    _add_objects(room, storage.insert_cabinet, 2)
    _add_objects(room, storage.insert_bookcase, 0.6)
    _add_objects(room, lambda room: tables.insert_low_table(room, None), 0.6)
    _add_objects(room, lambda room: insert_sofa(room, room.frame.sampler.draw_bool(0.5)), 0.5)


def _furnish_hallway(room: Room) -> None:
    _add_objects(room, clutter.add_board, 0 if room.style.is_home else 0.3)
    if min(wall.length for wall in room.walls[:2]) > 2:
        for add_object in (insert_sofa, _insert_spare_chairs, storage.insert_cabinet, storage.insert_bookcase):
            _add_objects(room, add_object, 0.2)
        _add_objects(room, clutter.add_stairs, 0.15)


FURNISHERS: dict[str, Callable[[Room], None]] = {
    "office": _furnish_office,
    "open_office": _furnish_office,
    "meeting_room": _furnish_meeting_room,
    "classroom": _furnish_classroom,
    "library": _furnish_library,
    "lounge": _furnish_lounge,
    "storage": _furnish_storage,
    "kitchen": _furnish_kitchen,
    "bathroom": _furnish_bathroom,
    "bedroom": _furnish_bedroom,
    "hallway": _furnish_hallway,
}
