"""The random sequence of simulations that one training window goes through."""

from collections.abc import Callable, Container

import numpy as np

from pointseg.data_prep.simulation import buildings, noise, power_lines, terrain, water
from pointseg.data_prep.simulation.scene import Scene
from pointseg.utils.asprs import VEGETATION_CODES, AsprsClass

Simulation = Callable[[Scene], None]

# At most one landform applies. The rest of the probability leaves the real terrain.
_LANDFORMS: dict[Simulation, float] = {
    terrain.add_hills: 0.12,
    terrain.add_hillside: 0.12,
    terrain.add_crags: 0.07,
    terrain.add_terraces: 0.08,
    terrain.add_quarry: 0.08,
    terrain.add_cliff: 0.07,
    terrain.add_plain: 0.08,
}
# Each applies independently, in this order: its probability, and the classes that it introduces.
_OBJECTS: dict[Simulation, tuple[float, tuple[int, ...]]] = {
    terrain.add_earthworks: (0.2, ()),
    water.add_pavement: (0.22, ()),
    water.add_embankment: (0.1, (AsprsClass.BRIDGE,)),
    water.add_viaduct: (0.04, (AsprsClass.BRIDGE,)),
    buildings.add_warehouse: (0.18, (AsprsClass.BUILDING,)),
    buildings.add_complex: (0.16, (AsprsClass.BUILDING,)),
    buildings.add_glasshouse: (0.06, (AsprsClass.BUILDING,)),
    buildings.add_settlement: (0.2, (AsprsClass.BUILDING,)),
    buildings.add_vehicles: (0.3, (AsprsClass.OTHER,)),
    water.add_lake: (0.13, (AsprsClass.WATER,)),
    water.add_channel_with_bridge: (0.08, (AsprsClass.WATER, AsprsClass.BRIDGE)),
    power_lines.add_transmission_line: (0.14, (AsprsClass.WIRE_CONDUCTOR, AsprsClass.TOWER)),
    power_lines.add_distribution_line: (0.14, (AsprsClass.WIRE_CONDUCTOR, AsprsClass.TOWER)),
    noise.add_low_noise: (0.35, ()),
    noise.add_high_noise: (0.2, ()),
}
_RESHAPING = {
    terrain.add_earthworks,
    buildings.add_complex,
    buildings.add_glasshouse,
    water.add_pavement,
    water.add_embankment,
    buildings.add_warehouse,
    water.add_lake,
    water.add_channel_with_bridge,
}
_MAX_RESHAPED_FRACTION = 0.01  # Real water and bridges are scarce, so terrain with more of them than this stays.


def simulate_scene(scene: Scene, class_codes: Container[int]) -> None:
    """Applies random simulations to `scene`.

    Args:
        class_codes: The classes being learnt. An object of another class is never added. Noise always is: a network
            must tolerate it even where it has no class for it.
    """
    is_level = np.isin(scene.codes, (AsprsClass.WATER, AsprsClass.BRIDGE))
    can_reshape = is_level.mean() < _MAX_RESHAPED_FRACTION
    if scene.draw_event(0.2):
        _occlude_ground(scene)
    landform = np.searchsorted(np.cumsum(list(_LANDFORMS.values())), scene.generator.random())
    if can_reshape and landform < len(_LANDFORMS):
        scene.clear(is_level)
        list(_LANDFORMS)[landform](scene)
    for simulation, (probability, codes) in _OBJECTS.items():
        is_allowed = all(code in class_codes for code in codes) and (can_reshape or simulation not in _RESHAPING)
        if is_allowed and scene.draw_event(probability):
            simulation(scene)
    if scene.draw_event(0.15):
        _misalign_strips(scene)
    if scene.draw_event(0.1):  # An older sensor, or a higher flight.
        scene.z += scene.generator.normal(0, scene.draw_log_uniform(0.02, 0.12), len(scene.z)).astype(np.float32)
    if scene.draw_event(0.1):  # Gaps in coverage, and irregular outlines.
        scene.is_kept &= scene.draw_field(scene.draw_log_uniform(30, 300)) < scene.generator.uniform(0.8, 2)


def _occlude_ground(scene: Scene) -> None:
    """Makes the canopy denser, as in a tropical or leaf-on survey, by removing most returns from below it."""
    cells = scene.get_cells(2)
    is_canopy = np.isin(scene.codes, VEGETATION_CODES) & (scene.z > scene.ground + 2)
    is_below_canopy = (np.bincount(cells, is_canopy) > 0.3 * np.bincount(cells))[cells] & (scene.z < scene.ground + 1)
    scene.is_kept &= ~is_below_canopy | (scene.generator.random(len(cells)) < scene.draw_log_uniform(0.03, 0.6))


def _misalign_strips(scene: Scene) -> None:
    """Offsets half of the points on one side of a line, as a second flight strip with a vertical error."""
    _, across = scene.draw_frame().to_local(scene.x, scene.y)
    scene.z += scene.generator.normal(0, 0.08) * ((across > 0) & (scene.generator.random(len(across)) < 0.5))
