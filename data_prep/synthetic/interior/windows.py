"""Windows, with their frames and blinds, and the curtains and radiators beside them."""

import numpy as np

from pointseg.data_prep.synthetic.interior import materials
from pointseg.data_prep.synthetic.interior.room import Rectangle, Room, Wall
from pointseg.data_prep.synthetic.interior.scene import Frame, Interval, center_interval
from pointseg.data_prep.synthetic.interior.shapes import PLEATS, TUBE, VERTICAL_PANEL


def add_windows(room: Room, wall: Wall) -> None:
    """Adds a row of equal windows to the free parts of `wall`."""
    sampler = room.frame.sampler
    width = min(sampler.triangular(0.6, 3.4, 1.3 if room.style.is_home else 1.9), wall.length - 0.3)
    count = max(int(wall.length / (width + sampler.uniform(0.3, 1.8))), 1)
    sill_height = sampler.uniform(0.65, 1.15) if sampler.draw_bool(0.85) else sampler.uniform(0.05, 0.6)
    top = min(room.height - sampler.uniform(0.08, 0.55), sill_height + sampler.uniform(1.1, 2.8))
    pitch = wall.length / count
    shift, seed = sampler.uniform(-0.45, 0.45) * (pitch - width), sampler.random()
    for index in range(count):
        position = (index + 0.5) * pitch + shift
        if wall.is_free(area := Rectangle(center_interval(width, position), (sill_height, top))):
            wall.holes.append(area)
            wall.occupied.append(Rectangle(area.x, (max(sill_height, 0.93), top)))  # A counter may hide the sill.
            sampler.seed(seed)  # Repeats the design.
            _add_window(room, wall.frame.move_origin(position), width, area.y)


def _add_window(room: Room, frame: Frame, width: float, z: Interval) -> None:
    sampler = frame.sampler
    recess, bar_width = (
        sampler.choice([sampler.uniform(0.03, 0.12), sampler.draw_log_uniform(0.03, 0.3)]),
        sampler.uniform(0.04, 0.09),
    )
    bar_material = sampler.choice([materials.draw_white, materials.draw_metal, materials.draw_laminate])(sampler)
    window = frame.start_object("window")
    reveal = (window if recess < 0.18 else frame.start_object("wall")).move_origin(z=z[0], pitch=np.pi / 2)
    reveal.add_part(center_interval(width), (0, z[1] - z[0]), (0, recess + 0.03), room.paint, TUBE)
    bar_y = (-recess - 0.03, -recess + sampler.draw_log_uniform(0.004, 0.05))
    for x in np.linspace(-width / 2, width / 2, max(round(width / sampler.uniform(0.6, 1.5)), 1) + 1):
        window.add_part(center_interval(bar_width, x), bar_y, z, bar_material)
    for fraction in (0, 1, sampler.choice([0, sampler.uniform(0.3, 0.8)])):
        window.add_part(
            center_interval(width), bar_y, center_interval(bar_width, z[0] + fraction * (z[1] - z[0])), bar_material
        )
    if sampler.draw_bool(0.35):
        window.add_part(
            center_interval(width + 0.1),
            (-recess, sampler.uniform(0.02, 0.1)),
            (z[0] - 0.03, z[0] + 0.005),
            bar_material,
        )
    if sampler.draw_bool(0.8):  # Otherwise, rays pass through the glass.
        window.add_part(center_interval(width), (-recess, -recess), z, materials.draw_glass(sampler), VERTICAL_PANEL)
    if sampler.draw_bool(0.5):
        blind = sampler.choice([materials.draw_white, materials.draw_glass])(sampler)
        blind = blind._replace(contrast=0.08, horizontal_frequency=1, vertical_frequency=25, roughness=0.008, dropout=0)
        y, bottom = sampler.triangular(-recess, 0.04, -recess + 0.02), sampler.choice([z[0], sampler.uniform(*z)])
        window.add_part(center_interval(width), (y, y + sampler.choice([0, 0, 0.04])), (bottom, z[1]), blind, PLEATS)
        window.add_part(center_interval(width), (y - 0.02, y + 0.04), (z[1] - 0.06, z[1]), blind)
    _add_curtains_and_radiator(room, frame, width, z)


def _add_curtains_and_radiator(room: Room, frame: Frame, width: float, z: Interval) -> None:
    sampler = frame.sampler
    if sampler.draw_bool(0.4 if room.style.is_home else 0.05):
        curtain, fabric = frame.start_object("clutter"), materials.draw_fabric(sampler)
        heights = (sampler.choice([0.05, 0.05, max(z[0] - 0.15, 0)]), min(z[1] + 0.2, room.height))
        for side in (-1, 1):
            x = (side * width * sampler.uniform(0, 0.42), side * (width / 2 + 0.2))
            curtain.add_part(x, (0.05, sampler.uniform(0.12, 0.2)), heights, fabric, PLEATS)
    if z[0] > 0.6 and sampler.draw_bool(0.25):
        x, y = center_interval(width * sampler.uniform(0.5, 1)), (0.03, sampler.uniform(0.1, 0.25))
        frame.start_object("clutter").add_part(x, y, (0.12, z[0] - 0.12), materials.draw_white(sampler))
