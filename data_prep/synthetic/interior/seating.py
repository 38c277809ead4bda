"""Chairs and sofas. A seat for one person is a chair, however it is upholstered."""

import math
from collections.abc import Callable

from pointseg.data_prep.synthetic.interior import materials
from pointseg.data_prep.synthetic.interior.clutter import draw_model_size, scatter_items
from pointseg.data_prep.synthetic.interior.room import Room
from pointseg.data_prep.synthetic.interior.scene import Frame, Size, center_interval
from pointseg.data_prep.synthetic.interior.shapes import BACKREST, BOX, CUSHION, CYLINDER, ROUNDED_SLAB

type ChairDesign = Callable[[Frame], None]  # Adds one chair, centred on the frame and facing +y.


def draw_chair_design(room: Room, swivel_probability: float) -> ChairDesign:
    """Returns a function that adds copies of one random chair."""
    sampler = room.frame.sampler
    fabric, metal = materials.draw_fabric(sampler), materials.draw_metal(sampler)
    is_swivel = sampler.draw_bool(swivel_probability)
    if not is_swivel and (model := room.frame.scene.draw_model("chair", 0.55)):
        size, finishes = draw_model_size(room.frame, model), [fabric, materials.draw_laminate(sampler)]
        return lambda frame: frame.move_origin(y=-size[1] / 2).start_object("chair").add_model(model, size, finishes)
    width, depth, seat_height = sampler.uniform(0.42, 0.55), sampler.uniform(0.42, 0.52), sampler.uniform(0.42, 0.52)
    padding, tilt = sampler.uniform(0.06 if is_swivel else 0.03, 0.11), sampler.uniform(0.03, 0.28)
    back_z = (sampler.uniform(0, 0.17), sampler.uniform(0.42, 0.68) if is_swivel else sampler.uniform(0.33, 0.52))
    back_width, back_shape = width * sampler.uniform(0.82, 1.02), sampler.choice([BACKREST, BACKREST, CUSHION, BOX])
    seat_shape, leg_width = sampler.choice([CUSHION, ROUNDED_SLAB]), sampler.uniform(0.02, 0.045)
    has_arms = sampler.draw_bool(0.75 if is_swivel else 0.35)

    def add_chair(frame: Frame) -> None:
        frame = frame.start_object("chair")
        frame.add_part(
            center_interval(width), center_interval(depth), (seat_height - padding, seat_height), fabric, seat_shape
        )
        back = frame.move_origin(y=-depth / 2, z=seat_height, pitch=tilt)
        back.add_part(center_interval(back_width), center_interval(0.7 * padding), back_z, fabric, back_shape)
        if is_swivel:
            back.add_part(center_interval(0.08), (-0.06, -0.02), (-0.1, 0.25), metal)
            frame.add_part(center_interval(0.06), center_interval(0.06), (0.08, seat_height - 0.05), metal, CYLINDER)
            frame.add_part(
                center_interval(0.2), center_interval(0.28), (seat_height - padding - 0.07, seat_height - 0.03), metal
            )
            phase = sampler.uniform(0, math.tau)
            for spoke in range(5):
                frame.move_origin(yaw=phase + spoke * math.tau / 5).add_part(
                    center_interval(0.05), (0, 0.33), (0.03, 0.11), metal
                )
        for side in (-1, 1):
            x = side * width / 2
            if not is_swivel:
                back.add_part(
                    center_interval(leg_width, 0.9 * x), center_interval(leg_width), (0, back_z[0] + 0.1), metal
                )
                for y in (-0.45 * depth, 0.45 * depth):
                    frame.add_part(
                        center_interval(leg_width, 0.9 * x),
                        center_interval(leg_width, y),
                        (0, seat_height - 0.02),
                        metal,
                    )
            if has_arms:
                frame.add_part(
                    center_interval(0.06, 1.1 * x), (-0.2, 0.14), center_interval(0.04, seat_height + 0.21), metal
                )
                frame.add_part(
                    center_interval(0.03, 1.1 * x),
                    center_interval(0.05),
                    (seat_height - 0.05, seat_height + 0.2),
                    metal,
                )
        if sampler.draw_bool(0.08):  # A coat on the backrest.
            coat = materials.draw_fabric(sampler)._replace(roughness=0.015)
            back.add_part(
                center_interval(width + 0.08), center_interval(0.16), (-0.15, back_z[1] + 0.03), coat, CUSHION
            )

    return add_chair


def insert_chair(room: Room, table_edge: Frame, design: ChairDesign, disorder: float) -> None:
    """Adds a chair that faces a table, if there is space. `table_edge` is on the table's edge, with +y away from it.

    Args:
        disorder: The standard deviation of the chair's rotation in radians, which also scales its displacement.
    """
    sampler = room.frame.sampler
    distance = sampler.uniform(0.02, 0.3) + abs(sampler.gauss(0, 0.35 * disorder))
    frame = table_edge.move_origin(sampler.gauss(0, 0.2 * disorder), distance)
    if room.reserve_floor(frame, center_interval(0.46), (0.03, 0.3)):
        design(frame.move_origin(yaw=math.pi + sampler.gauss(0, disorder)))


def insert_sofa(room: Room, is_armchair: bool = False) -> Frame | None:
    """Adds a sofa or an armchair. Returns a frame at the middle of its front edge, or None if there is no space."""
    sampler = room.frame.sampler
    model = room.frame.scene.draw_model("armchair" if is_armchair else "sofa", 0.4)
    width = sampler.uniform(0.65, 0.95) if is_armchair else sampler.uniform(1.35, 2.6)
    size = (width, sampler.uniform(0.7, 1.0), sampler.uniform(0.68, 0.98))
    size = draw_model_size(room.frame, model) if model else size
    frame = room.allocate_wall_position(size) if sampler.draw_bool(0.5 if is_armchair else 0.75) else None
    if not (frame := frame or room.allocate_floor_position(*size[:2])):
        return None
    frame, fabric = frame.start_object("chair" if is_armchair else "sofa"), materials.draw_fabric(sampler)
    if model:
        frame.add_model(model, size, [fabric])
    else:
        _add_upholstery(room, frame, size, fabric)
    return frame.move_origin(y=size[1])


def _add_upholstery(room: Room, frame: Frame, size: Size, fabric: materials.Material) -> None:
    sampler, (width, depth, height) = frame.sampler, size
    shape, seat_height, base = (
        sampler.choice([CUSHION, CUSHION, BOX]),
        sampler.uniform(0.38, 0.5),
        sampler.uniform(0, 0.14),
    )
    arm_width, arm_height = sampler.choice([0, 1, 1, 1]) * sampler.uniform(0.07, 0.25), sampler.uniform(0.54, 0.72)
    frame.add_part(center_interval(width - 0.04), (0.03, depth - 0.03), (base, seat_height - 0.12), fabric)
    frame.add_part(center_interval(width), (0, sampler.uniform(0.12, 0.22)), (base, height - 0.08), fabric, shape)
    for side in (-1, 1) if arm_width else ():
        frame.add_part(
            center_interval(arm_width, side * (width - arm_width) / 2), (0, depth), (base, arm_height), fabric, shape
        )
    seat_count = max(round(width / sampler.uniform(0.65, 1.1)), 1)
    seat_width, tilt = (width - 2 * arm_width) / seat_count, sampler.uniform(0.05, 0.3)
    for index in range(seat_count):
        seat = frame.move_origin((index + 0.5 - seat_count / 2) * seat_width)
        seat.add_part(
            center_interval(seat_width + 0.03), (0.15, depth), (seat_height - 0.17, seat_height), fabric, CUSHION
        )
        back = seat.move_origin(y=0.26, z=seat_height - 0.04, pitch=tilt)
        back.add_part(
            center_interval(seat_width + 0.03), center_interval(0.18), (0, height - seat_height + 0.04), fabric, CUSHION
        )
        if width > 1.3 and sampler.draw_bool(0.25):
            pillow = seat.move_origin(y=0.48, z=seat_height, yaw=sampler.gauss(0, 0.4), pitch=0.45)
            pillow.add_part(
                center_interval(0.42), center_interval(0.14), (0, 0.4), materials.draw_fabric(sampler), CUSHION
            )
    if width > 1.9 and sampler.draw_bool(0.3):  # The extension of a corner sofa.
        x, length = center_interval(0.8, sampler.draw_sign() * (width - 0.8) / 2), sampler.uniform(0.5, 0.9)
        if room.reserve_floor(frame, center_interval(0.7, sum(x) / 2), (depth + 0.05, depth + length)):
            frame.add_part(x, (depth - 0.15, depth + length), (base, seat_height), fabric, shape)
    scatter_items(
        frame.move_origin(z=seat_height), center_interval(width - 0.4), (0.35, depth), 0.6 * room.clutter_level
    )
