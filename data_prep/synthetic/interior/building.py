"""Assembles a furnished storey from a floor plan."""

import itertools

from pointseg.data_prep.synthetic.interior import structure
from pointseg.data_prep.synthetic.interior.ceilings import add_ceiling
from pointseg.data_prep.synthetic.interior.clutter import add_board
from pointseg.data_prep.synthetic.interior.doors import add_outer_door, connect_rooms
from pointseg.data_prep.synthetic.interior.floor_plan import create_rooms
from pointseg.data_prep.synthetic.interior.furnishing import furnish_room
from pointseg.data_prep.synthetic.interior.room import Room, Style
from pointseg.data_prep.synthetic.interior.scene import Scene
from pointseg.data_prep.synthetic.interior.seating import insert_sofa
from pointseg.data_prep.synthetic.interior.storage import insert_bookcase
from pointseg.data_prep.synthetic.interior.windows import add_windows


def build_storey(scene: Scene, style: Style, kinds: list[str], has_all_elements: bool = False) -> list[Room]:
    """Adds furnished rooms of `kinds` to `scene`, and returns them with any hallway that connects them.

    Args:
        has_all_elements: Whether every room attempts to add an object of each class, instead of a random subset.
    """
    sampler = scene.sampler
    rooms = create_rooms(scene, style, kinds)
    for first, second in itertools.combinations(rooms, 2):
        connect_rooms(first, second)
    for room in rooms:
        if sampler.draw_bool(0.25):
            structure.add_corner_block(room)
        _add_outer_doors(room)
        if has_all_elements or sampler.draw_bool(0.06 if style.is_home else 0.5):
            structure.add_columns(room)
        outer_walls = [wall for wall in room.walls[:4] if not (wall.is_shared or wall.has_door)]
        window_probability = 0.2 if room.kind in ("hallway", "storage", "bathroom") else 0.75
        if outer_walls and (has_all_elements or sampler.draw_bool(window_probability)):
            for wall in sampler.sample(outer_walls, min(sampler.choice([1, 1, 1, 2]), len(outer_walls))):
                add_windows(room, wall)
        if has_all_elements or sampler.draw_bool(0.04 if style.is_home else 0.55):
            structure.add_beams(room)
        structure.add_walls_and_floor(room)
        add_ceiling(room)
        if has_all_elements:
            for add_object in (insert_sofa, add_board, insert_bookcase):
                add_object(room)
        furnish_room(room)
    return rooms


def _add_outer_doors(room: Room) -> None:
    sampler = room.frame.sampler
    walls = [wall for wall in room.walls[:4] if not wall.is_shared]
    count = (not any(wall.has_door for wall in room.walls)) + sampler.draw_count(0.5 if room.style.is_home else 0.15)
    if room.kind == "hallway":
        count += sampler.draw_count(sum(wall.length for wall in walls) / 7)
    # A room's door is usually in a short wall, and a hallway's doors are in its long walls.
    weights = [wall.length ** (1 if room.kind == "hallway" else -2) for wall in walls]
    for wall in sampler.choices(walls, weights, k=count) if walls else ():
        add_outer_door(room, wall)
