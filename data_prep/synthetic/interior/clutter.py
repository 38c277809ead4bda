"""Loose objects on surfaces, on the floor and on walls."""

import math

from pointseg.data_prep.synthetic.interior import materials
from pointseg.data_prep.synthetic.interior.room import Room
from pointseg.data_prep.synthetic.interior.scene import Frame, FurnitureModel, Interval, Size, center_interval
from pointseg.data_prep.synthetic.interior.shapes import BIN, BOX, CONE, CUSHION, CYLINDER, ELLIPSOID

_ITEM_SHAPES = {BOX: 8, CUSHION: 3, CYLINDER: 2, ELLIPSOID: 1, CONE: 0.5, BIN: 1}


def draw_model_size(frame: Frame, model: FurnitureModel) -> Size:
    width, depth, height = (length * frame.sampler.uniform(0.9, 1.1) for length in model.size)
    return width, depth, height


def add_clutter_model(frame: Frame, model: FurnitureModel, size: Size) -> None:
    frame.start_object("clutter").add_model(
        model, size, [materials.draw_item_material(frame.sampler) for _ in range(2)]
    )


def scatter_items(frame: Frame, x: Interval, y: Interval, density: float) -> None:
    """Puts about `density` small objects per square metre on the rectangle `x`, `y` at the height of `frame`."""
    sampler, max_side = frame.sampler, min(x[1] - x[0], y[1] - y[0])
    for _ in range(sampler.draw_count(density * (x[1] - x[0]) * (y[1] - y[0]))):
        width, depth = (min(sampler.triangular(0.06, 0.45, 0.18), max_side) for _ in range(2))
        margin = max(width, depth) / 2
        item = _draw_pose(frame, x, y, margin).move_origin(y=-depth / 2)
        if (model := frame.scene.draw_model("small_item", 0.3)) and max(model.size[:2]) < max_side:
            add_clutter_model(item, model, draw_model_size(frame, model))
        else:
            _add_item(item, (width, depth, sampler.draw_log_uniform(0.025, 0.35)))
    for _ in range(sampler.draw_count(density * (x[1] - x[0]) * (y[1] - y[0]) / 3) if max_side > 0.4 else 0):
        # Sheets of paper only change the colour of the current object.
        sheet = _draw_pose(frame, x, y, 0.18)
        sheet.add_part(
            center_interval(0.21),
            center_interval(0.3),
            (0, 0.004),
            materials.draw_white(sampler)._replace(contrast=0.08),
        )


def _draw_pose(frame: Frame, x: Interval, y: Interval, margin: float) -> Frame:
    position_x, position_y = (frame.sampler.uniform(low + margin, high - margin) for low, high in (x, y))
    return frame.move_origin(position_x, position_y, yaw=frame.sampler.gauss(0, 0.6))


def _add_item(frame: Frame, size: Size) -> None:
    sampler = frame.sampler
    shape, material = sampler.draw_key(_ITEM_SHAPES), materials.draw_item_material(sampler)
    if shape in (CUSHION, ELLIPSOID):
        material = material._replace(roughness=sampler.uniform(0.004, 0.02))
    frame.start_object("clutter").add_part(center_interval(size[0]), (0, size[1]), (0, size[2]), material, shape)


def add_monitor(frame: Frame, width: float) -> None:
    """Adds a screen on a stand, facing +y."""
    sampler, frame = frame.sampler, frame.start_object("clutter")
    material = materials.draw_black(sampler) if sampler.draw_bool(0.8) else materials.draw_metal(sampler)
    bottom = sampler.uniform(0.05, 0.18)
    frame.add_part(
        center_interval(width), center_interval(sampler.uniform(0.03, 0.07)), (bottom, bottom + 0.6 * width), material
    )
    frame.add_part(center_interval(0.06), (-0.07, -0.02), (0, bottom + 0.1), material)
    frame.add_part(center_interval(0.24), center_interval(0.18), (0, 0.02), material, CYLINDER)


def add_floor_item(room: Room) -> None:
    """Adds a modelled object, a bin, a bag or a stack of boxes, usually beside a wall."""
    sampler = room.frame.sampler
    model = room.frame.scene.draw_model(sampler.draw_key({"floor_item": 6, "plant": 2, "person": 0.4}), 0.4)
    size = (sampler.uniform(0.2, 0.65), sampler.uniform(0.2, 0.5), sampler.uniform(0.2, 0.7))
    size = draw_model_size(room.frame, model) if model else size
    frame = room.allocate_wall_position(size) if sampler.draw_bool(0.8) else room.allocate_floor_position(*size[:2])
    if frame and model:
        add_clutter_model(frame, model, size)
    elif frame:
        for level in range(sampler.choice([1, 1, 1, 2, 3])):
            _add_item(frame.move_origin(z=level * size[2], yaw=sampler.gauss(0, 0.12)), size)


def add_board(room: Room) -> None:
    """Adds a whiteboard or a blackboard, which is usually mounted on a wall and sometimes on a stand."""
    sampler = room.frame.sampler
    width, bottom = sampler.triangular(0.8, 3.4, 1.3), sampler.uniform(0.78, 1.15)
    z = (bottom, min(bottom + sampler.triangular(0.7, 1.35, 1.2), 2.2))
    if sampler.draw_bool(0.9):
        if frame := room.allocate_wall_area(width + 0.06, z):
            _add_board_panel(frame.start_object("board"), width, z)
        return
    width, z = sampler.uniform(0.7, 1.8), (sampler.uniform(0.15, 0.9), sampler.uniform(1.6, 2))
    size = (width, 0.6, z[1])
    if (
        frame := room.allocate_wall_position(size)
        if sampler.draw_bool(0.6)
        else room.allocate_floor_position(*size[:2])
    ):
        frame, metal = (
            frame.start_object("board").move_origin(y=0.3, yaw=sampler.gauss(0, 0.15)),
            materials.draw_metal(sampler),
        )
        _add_board_panel(frame.move_origin(pitch=sampler.choice([0, 0.12])), width, z)
        for x in center_interval(width):
            frame.add_part(center_interval(0.04, x), center_interval(0.04), (0, z[0] + 0.1), metal)
            frame.add_part(center_interval(0.04, x), center_interval(0.5), (0.03, 0.08), metal)


def _add_board_panel(frame: Frame, width: float, z: Interval) -> None:
    sampler = frame.sampler
    thickness, gray = sampler.draw_log_uniform(0.007, 0.03), sampler.uniform(0.74, 0.96)
    surface = materials.Material(gray - sampler.uniform(0, 0.04), gray, gray + sampler.uniform(-0.02, 0.04))
    surface = surface if sampler.draw_bool(0.94) else materials.Material(0.15, sampler.uniform(0.15, 0.3), 0.18)
    surface = surface._replace(contrast=sampler.uniform(0, 0.06), horizontal_frequency=20, vertical_frequency=20)
    frame.add_part(center_interval(width), (0, thickness), z, surface._replace(roughness=sampler.uniform(0, 0.0015)))
    border = sampler.draw_key({materials.draw_gray: 5, materials.draw_white: 2, materials.draw_laminate: 2})(sampler)
    for side in (0, 1):
        frame.add_part(center_interval(0.02, (side - 0.5) * width), (0, thickness + 0.005), z, border)
        frame.add_part(center_interval(width), (0, thickness + 0.005), center_interval(0.02, z[side]), border)
    if sampler.draw_bool(0.7):  # The tray.
        x, y = (
            center_interval(width * sampler.choice([1, 1, 0.4])),
            (0, thickness + sampler.draw_log_uniform(0.01, 0.07)),
        )
        frame.add_part(x, y, center_interval(0.04, z[0]), border)


def add_wall_item(room: Room) -> None:
    """Mounts a picture, a screen, a mirror, a coat or a small fixture."""
    sampler = room.frame.sampler
    kind = sampler.draw_key({"picture": 6, "fixture": 3, "screen": 0.7, "coat": 0.7, "mirror": 0.3})
    width, height, depth = sampler.uniform(0.2, 1.1), sampler.uniform(0.25, 0.95), sampler.draw_log_uniform(0.004, 0.04)
    middle, material, shape = sampler.uniform(1.25, 1.85), materials.draw_print(sampler), BOX
    if kind == "fixture":
        width, height, depth = (sampler.draw_log_uniform(0.08, high) for high in (0.5, 0.5, 0.22))
        middle, material = sampler.uniform(0.4, 2.3), materials.draw_item_material(sampler)
    elif kind == "screen":
        width, depth, material = sampler.uniform(0.8, 1.6), sampler.uniform(0.06, 0.16), materials.draw_black(sampler)
        height = 0.58 * width
    elif kind == "coat":
        width, height, depth = sampler.uniform(0.3, 0.55), sampler.uniform(0.6, 1.1), sampler.uniform(0.1, 0.25)
        middle, material, shape = 1.25, materials.draw_fabric(sampler)._replace(roughness=0.02), CUSHION
    elif kind == "mirror":
        material = materials.draw_gray(sampler)._replace(contrast=0.2, dropout=sampler.uniform(0.3, 0.9))
    if frame := room.allocate_wall_area(width, center_interval(height, middle)):
        frame = frame.start_object("clutter")
        frame.add_part(center_interval(width), (0, depth), center_interval(height, middle), material, shape)
        if kind == "picture" and sampler.draw_bool(0.5):
            frame.add_part(
                center_interval(width + 0.07),
                (0, 0.9 * depth),
                center_interval(height + 0.07, middle),
                materials.draw_laminate(sampler),
            )


def add_rug(room: Room) -> None:
    """Adds a rug, which is part of the floor."""
    sampler = room.frame.sampler
    x, y = (
        center_interval((high - low) * sampler.uniform(0.3, 0.6), (low + high) / 2 + sampler.gauss(0, 0.1))
        for low, high in room.bounds
    )
    room.frame.start_object("floor").add_part(x, y, (0, 0.01), materials.draw_print(sampler))


def add_stairs(room: Room) -> None:
    """Adds a straight flight along a wall. As in S3DIS's 13 classes, stairs are clutter."""
    sampler = room.frame.sampler
    step_count, width, material = sampler.randint(3, 12), sampler.uniform(0.9, 1.4), materials.draw_flooring(sampler)
    if frame := room.allocate_wall_position((0.28 * step_count, width, 0.17 * step_count)):
        frame = frame.start_object("clutter").move_origin(y=width / 2, yaw=sampler.choice([0, math.pi]))
        for step in range(step_count):
            x = center_interval(0.28, 0.28 * (step + 0.5 - step_count / 2))
            frame.add_part(x, center_interval(width), (0, 0.17 * (step + 1)), material)
