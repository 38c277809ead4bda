"""Houses, blocks, warehouses and vehicles, placed on a scene."""

import math

import numpy as np

from pointseg.data_prep.simulation.scene import Frame, Scene
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import Array

_MIN_ROOF_CLEARANCE = 0.7  # Where the terrain is nearer to a roof than this, the building is dug into the slope.
# Length, width and height.
_CAR, _VAN, _TRUCK, _WAGON = (4.3, 1.8, 1.45), (5.8, 2.1, 2.3), (13.0, 2.5, 3.6), (24.0, 2.9, 3.8)


def add_warehouse(scene: Scene) -> None:
    """One wide and low building, with annexes, rooftop equipment and sometimes a courtyard."""
    generator = scene.generator
    frame = Frame(scene.size * generator.uniform(0.35, 0.65, 2), generator.uniform(0, 2 * math.pi))
    length = min(generator.uniform(40, 340), generator.uniform(0.5, 0.85) * scene.size.min())
    width, height = length * generator.uniform(0.5, 1), scene.draw_log_uniform(3.5, 18)
    site, _, _ = scene.find_in_rectangle(frame, length + 30, width + 30)
    if not len(site):
        return
    base = _level_site(scene, frame, site, length, width)
    pitch = float(generator.choice([0, 0, 0.02, 0.08, 0.3]))
    bay_width = width if pitch < 0.1 and scene.draw_event(0.6) else generator.uniform(8, 25)
    courtyard = generator.uniform(0.2, 0.6) if scene.draw_event(0.25) else 0
    roof = _add_box(scene, frame, (length, width, base + height), pitch, bay_width, courtyard)
    for _ in range(generator.integers(4)):
        annex = Frame(frame.to_world(generator.uniform(-0.5, 0.5, 2) * (length, width)), frame.angle)
        size = generator.uniform(0.15, 0.5, 2) * (length, width)
        _add_box(scene, annex, (size[0], size[1], base + max(height * generator.uniform(0.5, 1.6), 3)), 0)
    if len(roof) and scene.draw_event(0.5):
        along, across = frame.to_local(scene.x[roof], scene.y[roof])
        spacing, side = generator.uniform(8, 30, 2), generator.uniform(1.5, 5)
        scene.z[roof] += generator.uniform(0.3, 2) * ((along % spacing[0] < side) & (across % spacing[1] < side))


def add_complex(scene: Scene) -> None:
    """A hospital, a station or an old city block: wings of several heights, which enclose irregular yards."""
    generator, frame = scene.generator, scene.draw_frame()
    side, height = scene.draw_log_uniform(35, 170), scene.draw_log_uniform(5, 25)
    site, _, _ = scene.find_in_rectangle(frame, side, side)
    if not len(site):
        return
    base = _level_site(scene, frame, site, side, side) if scene.draw_event(0.4) else np.median(scene.ground[site])
    for _ in range(int(side * generator.uniform(0.08, 0.2))):
        angle = frame.angle + generator.integers(2) * math.pi / 2 + scene.draw_event(0.2) * generator.normal(0, 0.4)
        wing = Frame(frame.to_world(generator.uniform(-0.4, 0.4, 2) * side), angle)
        width, eave = scene.draw_log_uniform(7, 35), base + max(height * scene.draw_log_uniform(0.2, 1.4), 2.5)
        pitch = 0 if scene.draw_event(0.6) else generator.uniform(0.1, 0.9)
        _add_box(scene, wing, (max(side * generator.uniform(0.15, 0.7), width), width, eave), pitch, min(width, 16))


def add_glasshouse(scene: Scene) -> None:
    """A glass or slatted roof. Many pulses pass through it, and the floor that they reach is ground."""
    generator, frame = scene.generator, scene.draw_frame()
    length, width = scene.draw_log_uniform(10, 120), scene.draw_log_uniform(6, 60)
    site, _, _ = scene.find_in_rectangle(frame, length, width)
    if not len(site):
        return
    eave = _level_site(scene, frame, site, length, width) + scene.draw_log_uniform(2.2, 9)
    site, _, across = scene.find_in_rectangle(frame, length, width)
    mask: Array = generator.random(len(site)) < generator.uniform(0.3, 0.95)
    bay_width = min(scene.draw_log_uniform(3, 25), width)
    elevations = eave + generator.uniform(0, 0.5) * np.abs(across[mask] % bay_width - bay_width / 2)
    scene.cover_points(site[mask], elevations, AsprsClass.BUILDING)
    if scene.draw_event(0.7):  # One pulse returns from both the roof and the floor.
        scene.returns[site[~mask]] = 2
        scene.returns[site[mask], 1] += generator.random(mask.sum()) < (~mask).sum() / max(mask.sum(), 1)


def add_settlement(scene: Scene) -> None:
    """A grid of houses or city blocks, down to alleys of 2 m between them."""
    generator, grid = scene.generator, scene.draw_frame()
    is_city = scene.draw_event(0.35)
    side = scene.draw_log_uniform(15, 50) if is_city else scene.draw_log_uniform(6, 16)
    gap = scene.draw_log_uniform(2, 25)
    for cell in np.ndindex(*generator.integers(1, 6, 2)):
        frame = Frame(grid.to_world((np.array(cell) - 2) * (side + gap)), grid.angle + generator.normal(0, 0.05))
        length, width = side * generator.uniform(0.75, 1), side * generator.uniform(0.55, 1)
        site, _, _ = scene.find_in_rectangle(frame, length, width)
        if len(site) < 3:
            continue
        height = scene.draw_log_uniform(4, 35) if is_city else scene.draw_log_uniform(2.2, 9)
        eave = max(float(np.median(scene.ground[site])) + height, scene.ground[site].max() + generator.uniform(-1, 2))
        pitch = 0 if scene.draw_event(0.6 if is_city else 0.3) else generator.uniform(0.15, 1.1)
        courtyard = generator.uniform(0.25, 0.6) if is_city and scene.draw_event(0.4) else 0
        _add_box(scene, frame, (length, width, eave), pitch, min(width, 14), courtyard)


def add_vehicles(scene: Scene) -> None:
    """Rows of cars, vans, trucks or wagons, wherever the ground is bare."""
    generator, frame = scene.generator, scene.draw_frame()
    length, width, height = (_CAR, _CAR, _CAR, _CAR, _VAN, _TRUCK, _WAGON)[generator.integers(7)]
    indices, along, across = scene.find_in_rectangle(frame, *generator.uniform(15, 90, 2))
    row, along = np.divmod(along, length + generator.uniform(1.5, 8))
    column, across = np.divmod(across, width + generator.uniform(0.7, 2.5))
    _, bays = np.unique(row * 1000 + column, return_inverse=True)
    is_obstructed = np.bincount(bays, scene.z[indices] > scene.ground[indices] + 0.5) > 0
    is_parked = ~is_obstructed & (generator.random(len(is_obstructed)) < generator.uniform(0.1, 0.9))
    mask = is_parked[bays] & (along < length) & (across < width)
    heights = height * generator.uniform(0.88, 1.12, len(is_parked))[bays]
    if length < 5:  # The bonnet and the boot are lower.
        heights *= np.clip(1.9 - 2.9 * np.abs(along / length - 0.55), 0.6, 1)
    scene.cover_points(indices[mask], (scene.ground[indices] + heights)[mask], AsprsClass.OTHER)


def _level_site(scene: Scene, frame: Frame, site: Array, length: float, width: float) -> float:
    """Cuts and fills the terrain to one elevation around a building, and returns that elevation."""
    base = float(np.median(scene.ground[site]))
    along, across = frame.to_local(scene.x, scene.y)
    distances = np.maximum(np.abs(along) - length / 2, np.abs(across) - width / 2) - scene.generator.uniform(0, 15)
    max_difference = np.maximum(distances, 0) * scene.generator.uniform(0.4, 1)
    offsets = base + np.clip(scene.ground - base, -max_difference, max_difference) - scene.ground
    scene.clear((distances < 0) | ((np.abs(offsets) > 1) & (scene.codes == AsprsClass.BUILDING)))
    scene.displace_terrain(offsets)
    return base


def _add_box(
    scene: Scene,
    frame: Frame,
    size: tuple[float, float, float],
    pitch: float,
    bay_width: float = 1.0,
    courtyard: float = 0.0,
) -> Array:
    """Adds a roof and some of its walls, and returns the indices of the roof's points.

    Args:
        size: The length, the width and the elevation of the eaves.
        pitch: The slope of the roof, which has one ridge for each `bay_width`.
        courtyard: The fraction of the length and width that stays open in the middle.
    """
    generator, (length, width, eave) = scene.generator, size
    indices, along, across = scene.find_in_rectangle(frame, length, width)
    rise = bay_width / 2 - np.abs((across + width / 2) % bay_width - bay_width / 2)
    if scene.draw_event(0.3):  # A hipped roof.
        rise = np.minimum(rise, length / 2 - np.abs(along))
    elevations = eave + pitch * rise
    mask = elevations > scene.ground[indices] + _MIN_ROOF_CLEARANCE
    mask &= np.maximum(np.abs(along) / length, np.abs(across) / width) >= courtyard / 2
    mask &= (scene.codes[indices] != AsprsClass.BUILDING) | (scene.z[indices] < elevations)
    scene.cover_points(
        indices[mask], elevations[mask], AsprsClass.BUILDING, keep_overhang=length < 20 and scene.draw_event(0.4)
    )

    base = scene.get_ground_at(frame.origin)
    for axis in range(2 if eave > base + 2 and len(indices) else 0):
        wall_area = (width, length)[axis] * (eave - base)
        count = math.floor(wall_area * scene.pulse_density * scene.draw_log_uniform(0.003, 0.3))
        local = generator.uniform(-0.5, 0.5, (count, 2))
        local[:, axis] = generator.choice([-0.5, 0.5])
        wall = np.column_stack([frame.to_world(local * (length, width)), generator.uniform(base + 1, eave, count)])
        scene.add_points(generator.normal(wall, scene.roughness), AsprsClass.BUILDING, 0.15)
    return np.asarray(indices[mask])
