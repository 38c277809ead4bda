"""Desks and tables, with the chairs at them and the objects on them."""

import math

from pointseg.data_prep.synthetic.interior import materials
from pointseg.data_prep.synthetic.interior.clutter import add_monitor, draw_model_size, scatter_items
from pointseg.data_prep.synthetic.interior.room import Room
from pointseg.data_prep.synthetic.interior.scene import Frame, Size, center_interval
from pointseg.data_prep.synthetic.interior.seating import ChairDesign, draw_chair_design, insert_chair
from pointseg.data_prep.synthetic.interior.shapes import BOX, CYLINDER, ROUNDED_SLAB, Shape


def add_table(frame: Frame, size: Size, material: materials.Material, top_shape: Shape = BOX) -> Frame:
    """Adds a top on legs, panels or pedestals, and returns the table's frame at the height of its top."""
    sampler, frame, (width, depth, height) = frame.sampler, frame.start_object("table"), size
    z, support = (0, height - sampler.uniform(0.02, 0.05)), sampler.choice([material, materials.draw_metal(sampler)])
    frame.add_part(center_interval(width), (0, depth), (z[1], height), material, top_shape)
    kind = sampler.draw_key({"legs": 4, "panels": 3 * (top_shape is BOX), "posts": 2 if top_shape is BOX else 6})
    if kind == "posts":
        for x in (0.0,) if width < 1.3 else (-0.33 * width, 0.33 * width):
            frame.add_part(center_interval(0.08, x), center_interval(0.08, depth / 2), z, support, CYLINDER)
            frame.add_part(
                center_interval(0.08 if x else 0.5 * width, x),
                center_interval(0.7 * depth, depth / 2),
                (0, 0.04),
                support,
                CYLINDER,
            )
    elif kind == "panels":
        for side in (-1, 1):
            frame.add_part(center_interval(0.03, side * (width / 2 - 0.02)), (0.01, depth - 0.02), z, material)
        if sampler.draw_bool(0.6):
            frame.add_part(
                center_interval(width - 0.04), (0.02, 0.04), (sampler.uniform(0, 0.55) * height, z[1]), material
            )
    else:
        leg_width, leg_offset = sampler.uniform(0.025, 0.07), 0.46 if top_shape is BOX else 0.32
        for x in (-leg_offset * width, leg_offset * width):
            for y in (-leg_offset * depth, leg_offset * depth):
                frame.add_part(center_interval(leg_width, x), center_interval(leg_width, y + depth / 2), z, support)
        if sampler.draw_bool(0.4):
            frame.add_part(
                center_interval(2 * leg_offset * width),
                center_interval(2 * leg_offset * depth, depth / 2),
                (z[1] - 0.08, z[1]),
                support,
            )
    return frame.move_origin(z=height)


def add_desk(room: Room, frame: Frame, size: Size, chair: ChairDesign) -> None:
    """Adds a desk of `size` with its workplaces, and sometimes a side return, drawers or a screen."""
    sampler, (width, depth, height) = frame.sampler, size
    material = room.style.laminate if sampler.draw_bool(0.8) else materials.draw_laminate(sampler)
    top, side = add_table(frame, size, material), sampler.draw_sign()
    scatter_items(top, center_interval(width), (0, depth), 2.8 * room.clutter_level)
    if sampler.draw_bool(0.5):
        drawers = top.move_origin(z=-height) if sampler.draw_bool(0.75) else frame.start_object("bookcase")
        x, z = center_interval(0.42, side * (width / 2 - 0.24)), (0.03, height - sampler.uniform(0.03, 0.12))
        drawers.add_part(x, (0.05, depth - 0.03), z, sampler.choice([material, materials.draw_metal(sampler)]))
    if sampler.draw_bool(0.35):  # A computer or a bin under the desk.
        x, z = center_interval(sampler.uniform(0.18, 0.3), -side * (width / 2 - 0.25)), (0, sampler.uniform(0.3, 0.5))
        frame.start_object("clutter").add_part(x, (0.12, depth - 0.08), z, materials.draw_black(sampler))
    return_size = (sampler.uniform(0.6, 1.5), sampler.uniform(0.5, 0.75), height)
    return_frame = frame.move_origin(side * width / 2, depth + return_size[0] / 2, yaw=side * math.pi / 2)
    if (
        width > 1.4
        and sampler.draw_bool(0.5)
        and room.reserve_floor(return_frame, center_interval(return_size[0]), (0, return_size[1]))
    ):
        return_top = add_table(return_frame, return_size, material)
        scatter_items(return_top, center_interval(return_size[0]), (0, return_size[1]), 2.8 * room.clutter_level)
        if sampler.draw_bool(0.5):  # Fills the inner corner.
            corner = top.move_origin(side * (width / 2 - return_size[1]), depth, yaw=math.pi / 4)
            corner.add_part(center_interval(0.5), center_interval(0.5), (-0.03, -0.001), material)
        frame, width = frame.move_origin(-side * return_size[1] / 2), width - return_size[1]
    seat_count = max(int(width / sampler.uniform(1.0, 1.6)), 1)
    for index in range(seat_count):
        seat = frame.move_origin((index + 0.5 - seat_count / 2) * width / seat_count)
        for offset in sampler.choice([(), (0.0,), (0.0,), (-0.27, 0.27)]):
            add_monitor(
                seat.move_origin(offset, sampler.uniform(0.15, 0.3), height, sampler.gauss(offset, 0.2)),
                sampler.uniform(0.38, 0.62),
            )
        if sampler.draw_bool(0.5):
            keyboard = seat.move_origin(0, depth - 0.18, height, sampler.gauss(0, 0.15)).start_object("clutter")
            keyboard.add_part(center_interval(0.44), center_interval(0.15), (0, 0.03), materials.draw_metal(sampler))
        if sampler.draw_bool(0.9):
            insert_chair(room, seat.move_origin(y=depth), chair, disorder=0.7)


def insert_desk(room: Room, chair: ChairDesign) -> None:
    """Adds a desk against a wall or in the open, if there is space."""
    sampler = room.frame.sampler
    size = (sampler.triangular(1.0, 4.8, 1.5), sampler.uniform(0.58, 0.85), sampler.uniform(0.7, 0.78))
    if model := room.frame.scene.draw_model("desk", 0.12):
        size = draw_model_size(room.frame, model)
    frame = room.allocate_wall_position(size) if sampler.draw_bool(0.8) else room.allocate_floor_position(*size[:2])
    while not (frame or model) and size[0] > 1.2:
        size = (0.75 * size[0], *size[1:])
        frame = room.allocate_wall_position(size)
    if frame and model:
        frame.start_object("table").add_model(model, size, [room.style.laminate, materials.draw_metal(sampler)])
        insert_chair(room, frame.move_origin(y=size[1]), chair, disorder=0.6)
    elif frame:
        add_desk(room, frame, size, chair)
        if not room.style.is_home and room.area > 28 and sampler.draw_bool(0.3):  # A cubicle's partition.
            z = (0, sampler.uniform(1.1, 1.6))
            frame.start_object("clutter").add_part(
                center_interval(size[0]), (-0.04, 0), z, materials.draw_fabric(sampler)
            )


def insert_table_with_chairs(room: Room, width: float, depth: float) -> None:
    """Adds a meeting or dining table, which shrinks until it fits."""
    sampler = room.frame.sampler
    while not (frame := room.allocate_floor_position(width, depth, clearance=0.45)):
        width, depth = 0.8 * width, max(0.9 * depth, 0.65)
        if width < 0.65:
            return
    size, material = (width, depth, sampler.uniform(0.71, 0.78)), materials.draw_laminate(sampler)
    if width < 2.2 and (model := frame.scene.draw_model("table", 0.3)):
        frame.start_object("table").add_model(model, size, [material])
    else:
        shape = sampler.draw_key({BOX: 3, ROUNDED_SLAB: 1, CYLINDER: 4 if width < 1.3 * depth else 0.5})
        scatter_items(
            add_table(frame, size, material, shape),
            center_interval(0.7 * width),
            center_interval(0.7 * depth, depth / 2),
            room.clutter_level,
        )
    chair, spacing = draw_chair_design(room, 0 if room.style.is_home else 0.45), sampler.uniform(0.6, 0.85)
    footprint = room.footprints.pop()  # That of a rotated table would block its own chairs.
    for side in range(4):
        length, distance = (depth, width / 2) if side % 2 else (width, depth / 2)
        edge, count = frame.move_origin(y=depth / 2, yaw=side * math.pi / 2), max(int(length / spacing), 1)
        for index in range(count):
            if sampler.draw_bool(0.55 if side % 2 else 0.85):
                insert_chair(
                    room, edge.move_origin((index + 0.5 - count / 2) * spacing, distance), chair, disorder=0.25
                )
    room.footprints.append(footprint)


def insert_low_table(room: Room, sofa_front: Frame | None) -> None:
    """Adds a coffee table before `sofa_front`, or a side table at a wall if that is None."""
    sampler = room.frame.sampler
    size = (sampler.uniform(0.45, 1.3 if sofa_front else 0.7), sampler.uniform(0.4, 0.7), sampler.uniform(0.35, 0.6))
    frame = sofa_front.move_origin(y=sampler.uniform(0.25, 0.55)) if sofa_front else room.allocate_wall_position(size)
    if not frame or (sofa_front and not room.reserve_floor(frame, center_interval(size[0]), (0, size[1]))):
        return
    material = materials.draw_laminate(sampler)
    if model := frame.scene.draw_model("table", 0.4):
        frame.start_object("table").add_model(model, size, [material])
    else:
        top = add_table(frame, size, material, sampler.choice([BOX, BOX, CYLINDER]))
        scatter_items(
            top, center_interval(0.8 * size[0]), center_interval(0.8 * size[1], size[1] / 2), 4 * room.clutter_level
        )
