"""Simulated defects of a photogrammetric reconstruction: ragged edges, false surfaces and incomplete trees."""

import numpy as np

from pointseg.data_prep.simulation.scene import Scene
from pointseg.utils.asprs import AsprsClass

_CANOPY_CELL_SIZE = 1.5  # Metres.
_MIN_CANOPY_HEIGHT = 1.5  # Metres.
_MAX_PATCH_COUNT = 10


def simulate_defects(scene: Scene) -> None:
    """Applies a random subset of the defects."""
    if scene.draw_event(0.25):
        remove_crowns(scene)
    if scene.draw_event(0.2):
        remove_ground_near_crowns(scene)
    if scene.draw_event(0.5):
        erode_edges(scene)
    if scene.draw_event(0.45):
        add_floating_patches(scene)


def remove_crowns(scene: Scene) -> None:
    """Removes most vegetation above a varying height, as when leaves that move between photographs are not matched."""
    max_heights = scene.draw_log_uniform(1.5, 6) * np.exp(0.6 * scene.draw_field(scene.draw_log_uniform(6, 30), 2))
    is_matched = scene.draw_field(scene.draw_log_uniform(3, 10), 2) > scene.generator.uniform(0.8, 2.5)
    scene.is_kept &= (scene.codes != AsprsClass.HIGH_VEGETATION) | (scene.z < scene.ground + max_heights) | is_matched


def remove_ground_near_crowns(scene: Scene) -> None:
    """Removes the low points under and beside crowns, so that the crowns are not connected to the terrain."""
    heights = scene.z - scene.ground
    is_crown = (scene.codes == AsprsClass.HIGH_VEGETATION) & (heights > _MIN_CANOPY_HEIGHT)
    cells = scene.get_cells(_CANOPY_CELL_SIZE * scene.draw_log_uniform(1, 4))
    is_near_crown = np.bincount(cells, is_crown)[cells] > 0
    is_occluded = scene.draw_field(scene.draw_log_uniform(4, 20), 2) < scene.generator.uniform(0.5, 2)
    scene.is_kept &= ~(is_near_crown & is_occluded & (heights < _MIN_CANOPY_HEIGHT))


def erode_edges(scene: Scene) -> None:
    """Cuts a ragged outline. Few photographs overlap near it, so the surface there is warped, noisy and perforated.

    Roofs are only cut, since their sharp texture is matched well.
    """
    generator = scene.generator
    field = scene.draw_field(scene.draw_log_uniform(30, 160), 5, generator.uniform(0.45, 0.7))
    outline_level = np.quantile(field, generator.uniform(0.45, 0.9))
    # 0 in the interior, 1 on the outline.
    weights = np.clip(1 + (field - outline_level) / scene.draw_log_uniform(0.25, 1.2), 0, None)
    is_roof = scene.codes == AsprsClass.BUILDING
    is_hole = scene.draw_field(scene.draw_log_uniform(2, 8), 2) > 3 - 2.7 * weights
    scene.is_kept &= np.where(is_roof, weights < 1, ~is_hole & (weights < 1.6))

    weights = np.minimum(weights, 1.2) ** 2 * ~is_roof
    scene.displace_terrain(weights * scene.draw_log_uniform(0.2, 2.5) * scene.draw_field(generator.uniform(8, 50), 3))
    scene.z += weights * generator.normal(0, scene.draw_log_uniform(0.01, 0.15), len(weights))
    if scene.rgb is not None:  # Oblique views and vignetting shift the colours.
        scene.rgb *= np.exp(weights[:, None] * (generator.normal(0, 0.15) + generator.normal(0, 0.06, 3)))


def add_floating_patches(scene: Scene) -> None:
    """Adds ragged patches in the air, with the colours of the ground below. Without these, they pass for roofs.

    A smooth patch is ground that was matched at a wrong depth, and so noise. A rough one is a leafless crown.
    """
    generator = scene.generator
    outline_field = scene.draw_field(scene.draw_log_uniform(2, 6), 2)
    relief_field = scene.draw_field(scene.draw_log_uniform(1.5, 4), 2)
    for _ in range(generator.integers(1, _MAX_PATCH_COUNT + 1)):
        length, width = scene.draw_log_uniform(5, 22), scene.draw_log_uniform(2.5, 10)
        indices, along, across = scene.find_in_rectangle(scene.draw_frame(), 2 * length, 2 * width)
        radii = 2 * np.hypot(along / length, across / width)
        mask = (radii + 0.4 * outline_field[indices] < 1) & (scene.codes[indices] == AsprsClass.GROUND)
        indices, along, across = indices[mask], along[mask], across[mask]
        if scene.draw_event(0.4):  # Higher than a car, and rougher than a roof, or those become vegetation.
            height = scene.draw_log_uniform(2.4, 8)
            relief = generator.uniform(0.25, 0.6) * relief_field[indices]
            code, roughness = AsprsClass.HIGH_VEGETATION, generator.uniform(0.12, 0.3)
        else:
            height = scene.draw_log_uniform(1.2, 9)
            relief = generator.normal(0, 0.06) * along + generator.normal(0, 0.08) * across
            code, roughness = AsprsClass.OTHER, scene.draw_log_uniform(0.02, 0.12)
            scene.is_kept[indices] = scene.draw_event(0.65)  # Otherwise the wrong match replaces the right one.
        scene.copy_points(indices, generator.normal(scene.z[indices] + height + relief, roughness), code)
