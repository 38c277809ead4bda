"""Landforms under a scene: hills, slopes, crags, terraces, quarries, cliffs, plains and earthworks."""

import math

import numpy as np
from scipy import ndimage

from pointseg.data_prep.simulation.scene import Frame, Scene
from pointseg.utils.asprs import VEGETATION_CODES, AsprsClass
from pointseg.utils.cloud import Array

_BUILDING_CELL_SIZE = 2.0
_MIN_BUILDING_HEIGHT = 0.3
_MAX_BUILDING_LIFT = 20.0  # A building that would rise more than this above its lowest corner follows the slope.


def add_hills(scene: Scene) -> None:
    wavelength, slope = scene.draw_log_uniform(60, 600), scene.draw_log_uniform(0.05, 0.7)
    offsets = scene.draw_field(wavelength, 3, 0.35) * (slope * wavelength / 3)
    if slope > 0.35:
        scene.clear(~np.isin(scene.codes, VEGETATION_CODES) & (scene.z > scene.ground + 3))
    _displace_with_rigid_buildings(scene, offsets)


def add_hillside(scene: Scene) -> None:
    """One steep slope, sometimes stepped by streets. Its buildings are dug in, so a roof may meet the ground uphill."""
    along, _ = scene.draw_frame().to_local(scene.x, scene.y)
    slope, wavelength = scene.generator.uniform(0.12, 0.65), scene.draw_log_uniform(60, 300)
    offsets = slope * (along + scene.draw_field(wavelength, 3, 0.4) * wavelength * scene.generator.uniform(0.03, 0.25))
    if scene.draw_event(0.6):
        step_height = scene.draw_log_uniform(1.5, 9)
        stepped = step_height * _quantize_levels(scene, offsets / step_height, slope)
        offsets += (stepped - offsets) * np.clip(scene.draw_field(60) + scene.generator.normal(0.5, 0.5), 0, 1)
    _displace_with_rigid_buildings(scene, offsets, scene.generator.uniform(0.4, 1))


def add_earthworks(scene: Scene) -> None:
    """Sunken yards, cuttings, platforms and ramps with retaining walls. They are as angular as roofs, but ground."""
    generator = scene.generator
    offsets = np.zeros(len(scene.x), np.float32)
    for _ in range(generator.integers(1, 7)):
        length, width = scene.draw_log_uniform(15, 200), scene.draw_log_uniform(4, 45)
        indices, along, across = scene.find_in_rectangle(scene.draw_frame(), length, width)
        is_raised = scene.draw_event(0.5)
        height = scene.draw_log_uniform(0.5, 6) if is_raised else -scene.draw_log_uniform(1, 10)
        distances = np.minimum(width / 2 - np.abs(across), length / 2 - along)
        rise = np.minimum(distances * scene.draw_log_uniform(0.7, 30), abs(height))
        if height > 1.3 or scene.draw_event(0.6):  # Without its ramp, a high platform would be a building.
            rise = np.minimum(rise, (along + length / 2) * generator.uniform(0.04, 0.2))
        offsets[indices] = math.copysign(1, height) * rise
    scene.clear((offsets != 0) & (scene.codes == AsprsClass.BUILDING))
    scene.displace_terrain(offsets)


def add_crags(scene: Scene) -> None:
    """Rough rock with boulders, which rises from the surrounding land."""
    wavelength = scene.draw_log_uniform(12, 120)
    rock = scene.draw_field(wavelength, int(math.log2(wavelength)), scene.generator.uniform(0.4, 0.62))
    if scene.draw_event(0.5):
        rock = 1 - 1.5 * np.abs(rock)  # Ridges.
    extent = np.clip(scene.draw_field(150) + scene.generator.normal(0.5, 0.7), 0, 1)
    _clear_structures(scene, extent > 0)
    scene.displace_terrain(
        extent * (rock * wavelength * scene.draw_log_uniform(0.04, 0.22) + scene.generator.uniform(0, 12))
    )


def add_terraces(scene: Scene) -> None:
    """Agricultural or urban terraces, separated by retaining walls or banks."""
    step_height, step_width = scene.draw_log_uniform(0.8, 6), scene.draw_log_uniform(6, 45)
    along, _ = scene.draw_frame().to_local(scene.x, scene.y)
    wavelength = scene.draw_log_uniform(50, 250)
    levels = (along + scene.draw_field(wavelength, 2) * wavelength * scene.generator.uniform(0, 0.3)) / step_width
    _displace_with_rigid_buildings(scene, step_height * _quantize_levels(scene, levels, step_height / step_width))


def add_quarry(scene: Scene) -> None:
    """Benches that descend into a pit or, less often, ascend a spoil heap."""
    frame = Frame(scene.size * scene.generator.uniform(0.25, 0.75, 2), scene.generator.uniform(0, 2 * math.pi))
    radius = scene.generator.uniform(0.2, 0.7) * scene.size.max()
    is_regular = scene.draw_event(0.5)  # Level benches along smooth outlines, which most resemble roofs.
    if is_regular:
        add_plain(scene)
    step_height, step_width = scene.draw_log_uniform(3, 20), scene.draw_log_uniform(8, 40)
    along, across = frame.to_local(scene.x, scene.y)
    distances = np.hypot(along, across * scene.generator.uniform(1, 2)) + scene.draw_field(radius, 4) * radius * (
        0.02 if is_regular else 0.15
    )
    levels = np.clip((radius - distances) / step_width, 0, scene.generator.integers(1, 7))
    scene.clear(distances < radius + scene.generator.uniform(0, 15))
    direction = 1 if scene.draw_event(0.15) and not is_regular else -1
    offsets = direction * step_height * _quantize_levels(scene, levels, step_height / step_width, direction > 0)
    rubble = scene.draw_field(8, 3) * scene.draw_log_uniform(0.03, 0.6) * np.minimum(levels, 1)
    scene.displace_terrain(offsets if is_regular else offsets + rubble)


def add_cliff(scene: Scene) -> None:
    frame, height = scene.draw_frame(), scene.draw_log_uniform(2, 45)
    wavelength = scene.draw_log_uniform(30, 200)
    distances = frame.to_local(scene.x, scene.y)[1] + scene.draw_field(wavelength, 4) * wavelength * 0.15
    half_width = height * scene.draw_log_uniform(0.03, 0.6)
    _clear_structures(scene, np.abs(distances) < half_width + 12)
    scene.displace_terrain(height * np.clip(distances / (2 * half_width), -0.5, 0.5))


def add_plain(scene: Scene) -> None:
    """Fields, pitches and paved yards, as level as water."""
    scene.displace_terrain(-scene.ground)
    scene.clear(scene.draw_field(scene.draw_log_uniform(100, 500)) > scene.generator.uniform(-3, 0.5))
    if scene.draw_event(0.75):
        indices = np.flatnonzero(scene.codes == AsprsClass.GROUND)
        scene.z[indices] = scene.generator.normal(0, scene.roughness, len(indices))
    along, _ = scene.draw_frame().to_local(scene.x, scene.y)
    if scene.draw_event(0.5):
        scene.displace_terrain(
            along * scene.draw_log_uniform(0.0005, 0.04) + scene.draw_field(60) * scene.draw_log_uniform(0.005, 0.2)
        )


def _quantize_levels(scene: Scene, levels: Array, mean_slope: float, is_loose: bool = False) -> Array:
    """Rounds `levels` to steps with sloping risers. Loose material stands no steeper than 45 degrees."""
    riser_slope = scene.generator.uniform(0.6, 1) if is_loose else scene.draw_log_uniform(0.8, 12)
    steps = np.floor(levels)
    return np.asarray(steps + np.minimum((levels - steps) * max(riser_slope / mean_slope, 1), 1))


def _clear_structures(scene: Scene, mask: Array) -> None:
    """Clears all but the vegetation within `mask`, and patches of the vegetation too."""
    is_bare = scene.draw_field(70) > scene.generator.normal(0, 1)
    scene.clear(mask & (is_bare | ~np.isin(scene.codes, VEGETATION_CODES)))


def _displace_with_rigid_buildings(scene: Scene, offsets: Array, lift_fraction: float = 1.0) -> None:
    """Like `Scene.displace_terrain`, but each building rises as one piece.

    `lift_fraction` interpolates from its lowest offset to its highest. Points that end up buried become ground.
    """
    indices = np.flatnonzero(scene.codes == AsprsClass.BUILDING)
    cells = scene.get_cells(_BUILDING_CELL_SIZE)[indices]
    footprints = np.zeros((scene.size // _BUILDING_CELL_SIZE).astype(int) + 1, bool)
    footprints.put(cells, True)
    components, component_count = ndimage.label(footprints, np.ones((3, 3)))
    buildings = components.take(cells)
    highest, lowest = (
        np.full(component_count + 1, -np.inf, np.float32),
        np.full(component_count + 1, np.inf, np.float32),
    )
    np.maximum.at(highest, buildings, offsets[indices])
    np.minimum.at(lowest, buildings, offsets[indices])
    is_rigid = (highest - lowest)[buildings] < _MAX_BUILDING_LIFT
    scene.displace_terrain(offsets)
    lifts = lowest[buildings] + lift_fraction * (highest - lowest)[buildings]
    scene.z[indices] += (lifts - offsets[indices]) * is_rigid
    buried = indices[(scene.z[indices] < scene.ground[indices] + _MIN_BUILDING_HEIGHT) & (lifts < offsets[indices])]
    scene.cover_points(buried, scene.ground[buried], AsprsClass.GROUND)
