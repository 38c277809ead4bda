"""Shelves, cabinets and counters.

As in S3DIS, a bookcase includes its contents, a workplace's cabinets are bookcases, and its counters are tables. A
home's wardrobes and kitchen units are clutter.
"""

import itertools

import numpy as np

from pointseg.data_prep.synthetic.interior import materials
from pointseg.data_prep.synthetic.interior.clutter import draw_model_size, scatter_items
from pointseg.data_prep.synthetic.interior.room import Rectangle, Room
from pointseg.data_prep.synthetic.interior.scene import Frame, Interval, Size, center_interval
from pointseg.data_prep.synthetic.interior.shapes import BOX, CUSHION


def add_shelves(room: Room, frame: Frame, size: Size, has_sides: bool = True) -> None:
    """Adds a bookcase of `size` with its contents."""
    sampler, frame, (width, depth, height) = frame.sampler, frame.start_object("bookcase"), size
    material = room.style.laminate if sampler.draw_bool(0.65) else materials.draw_laminate(sampler)
    levels = np.linspace(0.06 * has_sides, height, max(round(height / sampler.uniform(0.29, 0.42)), 1) + 1).tolist()
    posts = np.linspace(-width / 2, width / 2, max(round(width / sampler.uniform(0.6, 1.1)), 1) + 1).tolist()
    for z in levels if has_sides else levels[:-1]:
        frame.add_part(center_interval(width), (0, depth), (z - 0.025, z), material)
    for x in posts:
        for y in [(0, depth)] if has_sides else [(0, 0.03)]:
            frame.add_part(center_interval(0.025, x), y, (0, height), material)
    if has_sides and sampler.draw_bool(0.75):
        frame.add_part(center_interval(width), (0, 0.015), (0, height), material)
    fullness, has_books = min(sampler.uniform(-0.1, 1.4), 1), sampler.draw_bool(0.25 if room.kind == "storage" else 0.8)
    fullness = max(fullness, 0.8) if room.kind == "library" and has_books else fullness
    for bay, heights in itertools.product(itertools.pairwise(posts), itertools.pairwise(levels)):
        _add_shelf_contents(frame, bay, depth, heights, fullness, has_books)
    if has_sides and height < room.height - 0.4:
        scatter_items(frame.move_origin(z=height), center_interval(width), (0, depth), 3 * room.clutter_level)


def _add_shelf_contents(frame: Frame, x: Interval, depth: float, z: Interval, fullness: float, has_books: bool) -> None:
    sampler, start = frame.sampler, x[0] + 0.015
    while start < x[1] - 0.08:
        stop = min(start + sampler.uniform(0.08, 0.4), x[1] - 0.015)
        if sampler.draw_bool(fullness):
            are_books = has_books and sampler.draw_bool(0.8)
            material = materials.draw_book_spines(sampler) if are_books else materials.draw_item_material(sampler)
            top = z[0] + (z[1] - z[0]) * sampler.uniform(0.55 if are_books else 0.15, 0.88)
            shape = BOX if are_books or sampler.draw_bool(0.7) else CUSHION
            frame.add_part((start, stop), (0.02, depth * sampler.uniform(0.62, 1)), (z[0], top), material, shape)
        start = stop


def insert_bookcase(room: Room) -> None:
    """Adds a standing bookcase or wall-mounted shelves, if there is space."""
    sampler = room.frame.sampler
    height = (
        sampler.uniform(1.6, min(2.45, room.height - 0.1)) if sampler.draw_bool(0.75) else sampler.uniform(0.7, 1.5)
    )
    width = sampler.uniform(0.6, 1.1) * sampler.choice([1, 1, 1, 1, 2, 2, 3, 4])
    size = (width, sampler.uniform(0.26, 0.55 if room.kind == "storage" else 0.4), height)
    if sampler.draw_bool(0.18):
        bottom = sampler.uniform(1.05, 1.5)
        z = (bottom, min(bottom + sampler.uniform(0.35, 1.3), room.height - 0.1))
        if frame := room.allocate_wall_area(width, z):
            add_shelves(room, frame.move_origin(z=bottom), (width, size[1], z[1] - bottom), sampler.draw_bool(0.5))
    elif model := room.frame.scene.draw_model("bookcase", 0.08):
        size = draw_model_size(room.frame, model)
        if frame := room.allocate_wall_position(size):
            frame.start_object("bookcase").add_model(
                model, size, [room.style.laminate, materials.draw_book_spines(sampler)]
            )
    elif frame := room.allocate_wall_position(size):
        add_shelves(room, frame, size)


def add_cabinet(frame: Frame, size: Size, material: materials.Material) -> None:
    """Adds a closed carcass with doors or drawers to the current object."""
    sampler, (width, depth, height) = frame.sampler, size
    frame.add_part(center_interval(width), (0, depth - 0.02), (0, height), material)
    column_count = max(round(width / sampler.uniform(0.4, 0.7)), 1)
    row_count = max(round(height / 0.3), 1) if height < 1.5 and sampler.draw_bool(0.5) else 1
    front_width, front_height, handle = width / column_count, (height - 0.06) / row_count, materials.draw_metal(sampler)
    for column, row in itertools.product(range(column_count), range(row_count)):
        x, z = (column + 0.5) * front_width - width / 2, 0.06 + (row + 0.5) * front_height
        frame.add_part(
            center_interval(front_width - 0.012, x),
            (depth - 0.02, depth),
            center_interval(front_height - 0.012, z),
            material,
        )
        frame.add_part(center_interval(0.12, x), (depth, depth + 0.025), center_interval(0.025, z), handle)


def insert_cabinet(room: Room) -> None:
    """Adds a filing cabinet, a sideboard or a wardrobe, if there is space."""
    sampler, is_home = room.frame.sampler, room.style.is_home
    height = sampler.uniform(0.55, 1.4) if sampler.draw_bool(0.7) else sampler.uniform(1.6, 2.15)
    size = (sampler.triangular(0.38, 1.9, 0.6), sampler.uniform(0.38, 0.65), height)
    if model := room.frame.scene.draw_model("cabinet", 0.3 * is_home):
        size = draw_model_size(room.frame, model)
    if not (frame := room.allocate_wall_position(size)):
        return
    frame = frame.start_object("clutter" if is_home or sampler.draw_bool(0.25) else "bookcase")
    material = sampler.choice([room.style.laminate, materials.draw_laminate(sampler), materials.draw_metal(sampler)])
    if model:
        frame.add_model(model, size, [material])
    else:
        add_cabinet(frame, size, material)
    scatter_items(frame.move_origin(z=size[2]), center_interval(size[0]), (0, size[1]), 4 * room.clutter_level)


def insert_counter(room: Room) -> None:
    """Adds a run of base units with a worktop, and usually wall units above it."""
    sampler, is_home = room.frame.sampler, room.style.is_home
    for wall in sampler.sample(room.walls, len(room.walls)):
        width = min(sampler.uniform(1.2, 4), wall.length - sampler.choice([0.04, 0.7]))
        size, position = (
            (width, sampler.uniform(0.56, 0.66), sampler.uniform(0.82, 0.92)),
            wall.draw_position(width, 0.8),
        )
        if width > 0.8 and (frame := room.reserve_wall_position(wall, position, size, 0)):
            break
    else:
        return
    material, counter = materials.draw_laminate(sampler), frame.start_object("clutter" if is_home else "table")
    add_cabinet(counter, size, material)
    counter.add_part(
        center_interval(width), (0, size[1] + 0.03), center_interval(0.04, size[2]), materials.draw_laminate(sampler)
    )
    scatter_items(counter.move_origin(z=size[2] + 0.02), center_interval(width), (0, size[1]), 4 * room.clutter_level)
    bottom = sampler.uniform(1.35, 1.6)
    area = Rectangle(
        center_interval(width, position), (bottom, min(bottom + sampler.uniform(0.55, 0.95), room.height - 0.05))
    )
    if sampler.draw_bool(0.75) and wall.is_free(area):
        wall.occupied.append(area)
        upper, upper_size = frame.move_origin(z=bottom), (width, sampler.uniform(0.3, 0.38), area.y[1] - bottom)
        if sampler.draw_bool(0.2):
            add_shelves(room, upper, upper_size)
        else:
            add_cabinet(upper.start_object("clutter" if is_home else "bookcase"), upper_size, material)
