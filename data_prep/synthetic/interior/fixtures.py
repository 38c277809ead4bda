"""Large objects that have no class of their own: beds, appliances and sanitary ware."""

from pointseg.data_prep.synthetic.interior import materials
from pointseg.data_prep.synthetic.interior.clutter import add_monitor, draw_model_size, scatter_items
from pointseg.data_prep.synthetic.interior.room import Room
from pointseg.data_prep.synthetic.interior.scene import center_interval
from pointseg.data_prep.synthetic.interior.shapes import BOX, CUSHION, PLEATS, ROUNDED_SLAB
from pointseg.data_prep.synthetic.interior.storage import add_cabinet


def insert_model(room: Room, category: str, probability: float = 1.0) -> bool:
    """With `probability`, adds a model of `category` at a wall. Returns whether it was added."""
    sampler = room.frame.sampler
    if not (model := room.frame.scene.draw_model(category, probability)):
        return False
    size = draw_model_size(room.frame, model)
    if frame := room.allocate_wall_position(size):
        finish = materials.draw_white(sampler) if sampler.draw_bool(0.7) else materials.draw_item_material(sampler)
        frame.start_object("clutter").add_model(model, size, [finish, materials.draw_laminate(sampler)])
    return bool(frame)


def insert_bed(room: Room) -> None:
    sampler = room.frame.sampler
    width, length, height = sampler.uniform(0.9, 1.9), sampler.uniform(1.95, 2.15), sampler.uniform(0.4, 0.7)
    if insert_model(room, "bed", 0.35) or not (frame := room.allocate_wall_position((width, length, 0.8))):
        return
    frame, wood = frame.start_object("clutter"), materials.draw_laminate(sampler)
    bedding = sampler.choice([materials.draw_print, materials.draw_white, materials.draw_fabric])(sampler)
    bedding = bedding._replace(roughness=sampler.uniform(0.005, 0.025))
    frame.add_part(center_interval(width - 0.06), (0, length - 0.03), (0.1, height - 0.2), wood)
    frame.add_part(center_interval(width), (0, 0.06), (0, sampler.uniform(0.5, 1.3)), wood)
    frame.add_part(center_interval(width), (0.05, length), (height - 0.35, height), bedding, CUSHION)
    for x in (0.0,) if width < 1.3 else (-width / 4, width / 4):
        pillow = frame.move_origin(x, 0.15, height + 0.1, sampler.gauss(0, 0.15), -sampler.uniform(0.1, 0.5))
        pillow.add_part(center_interval(0.62), (0, 0.42), center_interval(0.16), bedding, CUSHION)
    scatter_items(frame.move_origin(z=height - 0.02), center_interval(width), (0.6, length), 0.6 * room.clutter_level)


def insert_appliance(room: Room) -> None:
    """Adds a refrigerator, a copier, a cooker or the like."""
    sampler = room.frame.sampler
    width, depth, height = sampler.uniform(0.5, 1.0), sampler.uniform(0.55, 0.75), sampler.uniform(0.8, 1.9)
    if insert_model(room, "appliance", 0.4) or not (frame := room.allocate_wall_position((width, depth, height))):
        return
    frame, material = frame.start_object("clutter"), materials.draw_metal(sampler)
    frame.add_part(center_interval(width), (0, depth), (0.02, height), material, sampler.choice([BOX, ROUNDED_SLAB]))
    for _ in range(sampler.randint(0, 4)):  # Trays, lids and handles.
        x = center_interval(width * sampler.uniform(0.2, 0.8), sampler.uniform(-0.3, 0.3) * width)
        z = center_interval(sampler.uniform(0.04, 0.25), height * sampler.uniform(0.6, 1.08))
        frame.add_part(x, (0.1, depth + sampler.uniform(-0.2, 0.08)), z, materials.draw_metal(sampler))


def insert_television(room: Room) -> None:
    sampler = room.frame.sampler
    size = (sampler.uniform(0.9, 1.9), sampler.uniform(0.35, 0.5), sampler.uniform(0.4, 0.8))
    if frame := room.allocate_wall_position(size):
        add_cabinet(frame.start_object("clutter"), size, materials.draw_laminate(sampler))
        add_monitor(frame.move_origin(y=size[1] / 2, z=size[2]), size[0] * sampler.uniform(0.55, 0.9))


def insert_cubicle(room: Room) -> None:
    """Adds a shower with its curtain in a home, and a toilet stall elsewhere."""
    sampler = room.frame.sampler
    width, depth = sampler.uniform(0.85, 1.5), sampler.uniform(0.8, 1.4)
    if not (frame := room.allocate_wall_position((width, depth, 2.0))):
        return
    frame, material = frame.start_object("clutter"), materials.draw_laminate(sampler)
    if room.style.is_home:
        frame.add_part(
            center_interval(width), (0, depth), (0, sampler.uniform(0.1, 0.55)), materials.draw_white(sampler)
        )
        x = (-width / 2, sampler.uniform(0, width / 2))
        frame.add_part(x, (depth - 0.08, depth), (0.2, 1.95), materials.draw_print(sampler), PLEATS)
    else:
        for side in (-1, 1):
            frame.add_part(center_interval(0.03, side * width / 2), (0, depth), (0.25, 1.85), material)
        frame.add_part(center_interval(0.4), (0, 0.65), (0.1, 0.43), materials.draw_white(sampler), CUSHION)
