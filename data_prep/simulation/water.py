"""Lakes and rivers, the bridges and embankments that cross them, and the paved roads that resemble them."""

import numpy as np

from pointseg.data_prep.simulation.scene import Frame, Scene
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import Array

_MIN_DECK_CLEARANCE = 1.0
_MIN_SEA_AREA = 4000.0  # Square metres.
_MIN_VIADUCT_LENGTH = 120.0
_MAX_PAVEMENT_CUT = 6.0  # Deeper terrain is paved without being levelled.


def add_lake(scene: Scene) -> None:
    """A pond, a lake or a coast."""
    frame, radius = scene.draw_frame(), scene.draw_log_uniform(8, 300)
    along, across = frame.to_local(scene.x, scene.y)
    wavelength = min(radius * 1.5, 150)
    shore_distances = np.hypot(along - radius * 0.8, across * scene.generator.uniform(1, 2)) - radius
    shore_distances += scene.draw_field(wavelength, 3) * wavelength * 0.15
    if (shore_distances < 0).any():
        level = float(np.quantile(scene.ground[shore_distances < 15], 0.02)) - scene.draw_log_uniform(0.1, 2)
        _excavate_basin(scene, shore_distances, level, scene.draw_log_uniform(0.04, 1.5))
        _flood_points(scene, np.flatnonzero(shore_distances < 0), level)


def add_channel_with_bridge(scene: Scene) -> None:
    """A river or a sunken road, usually with a bridge at the level of the land beside it."""
    generator, frame = scene.generator, scene.draw_frame()
    half_width, depth = scene.draw_log_uniform(2.5, 35), scene.draw_log_uniform(2, 12)
    bank_slope = scene.draw_log_uniform(0.4, 5)
    span = 2 * (half_width + depth / bank_slope)
    road = Frame(frame.origin, frame.angle + generator.normal(0, 0.25))
    road_level = scene.get_ground_at(frame.origin)
    deck_width = scene.draw_log_uniform(3, 28)
    has_bridge = scene.draw_event(0.8)
    if has_bridge:
        _grade_road(scene, road, deck_width, span / 2 + 15, road_level)
    along, across = frame.to_local(scene.x, scene.y)
    shore_distances = np.abs(along + across**2 * generator.normal(0, 0.001)) - half_width
    level = min(
        road_level - depth, float(np.quantile(scene.ground[shore_distances <= max(shore_distances.min(), 5)], 0.02))
    )
    _excavate_basin(scene, shore_distances, level, bank_slope)
    if scene.draw_event(0.5):
        _flood_points(scene, np.flatnonzero(shore_distances < 0), level)
    else:
        _pave_ground(scene, shore_distances < 0)
    if has_bridge:
        _add_deck(scene, road, 2 * (half_width + (road_level - level) / bank_slope) + 20, deck_width, road_level)


def add_embankment(scene: Scene) -> None:
    """A road on an embankment with ramps, which is ground; in half of the scenes a gap in it has an overpass."""
    road, width = scene.draw_frame(), scene.draw_log_uniform(4, 28)
    height = scene.generator.uniform(2.5, 9)
    original_ground, level = scene.ground.copy(), scene.get_ground_at(road.origin) + height
    span = scene.draw_log_uniform(12, 120)
    _grade_road(scene, road, width, span / 2 + scene.draw_log_uniform(10, 150), level)
    if scene.draw_event(0.5):
        along, _ = road.to_local(scene.x, scene.y)
        max_height = np.maximum(np.abs(along) - span / 2, 0) * scene.draw_log_uniform(0.7, 6)
        scene.displace_terrain(np.minimum(original_ground + max_height - scene.ground, 0))
        _add_deck(scene, road, span + 20, width, level)


def add_viaduct(scene: Scene) -> None:
    """An elevated road that crosses the whole scene, with traffic."""
    road, width = scene.draw_frame(), scene.generator.uniform(8, 28)
    length = 2 * float(np.hypot(*scene.size))
    corridor, _, _ = scene.find_in_rectangle(road, length, width + 12)
    if scene.size.min() < _MIN_VIADUCT_LENGTH or not len(corridor):
        return
    scene.clear(np.isin(np.arange(len(scene.x)), corridor, kind="table"))
    level = float(np.median(scene.ground[corridor])) + scene.draw_log_uniform(5, 20)
    _add_deck(scene, road, length, width, level)


def add_pavement(scene: Scene) -> None:
    """A wide road or a car park: as dark and as level as water, and often as low, but it is ground."""
    road, width = scene.draw_frame(), scene.draw_log_uniform(10, 90)
    half_length = scene.draw_log_uniform(40, 400)
    along, across = road.to_local(scene.x, scene.y)
    mask = (np.abs(across) < width / 2) & (np.abs(along) < half_length)
    level = float(np.quantile(scene.ground[mask], scene.generator.uniform(0, 0.3)))
    if np.quantile(scene.ground[mask], 0.9) - level < _MAX_PAVEMENT_CUT:
        _grade_road(scene, road, width, half_length, level)
        camber = -np.abs(across) * scene.generator.uniform(0, 0.025)
        scene.displace_terrain(mask * (camber + scene.draw_field(80) * scene.draw_log_uniform(0.02, 0.3)))
    _pave_ground(scene, mask)


def _pave_ground(scene: Scene, mask: Array) -> None:
    """Darkens the ground within `mask`. Fresh asphalt also absorbs some pulses."""
    indices = np.flatnonzero(mask & (scene.codes == AsprsClass.GROUND))
    scene.intensity[indices] = scene.draw_intensity(len(indices), scene.generator.beta(0.8, 5))
    if scene.draw_event(0.25):
        scene.is_lost[indices] = scene.generator.random(len(indices)) < scene.generator.uniform(0, 0.4)


def _grade_road(scene: Scene, road: Frame, width: float, half_length: float, level: float) -> None:
    """Brings a strip to `level`, with side slopes, and ramps beyond `half_length`."""
    along, across = road.to_local(scene.x, scene.y)
    side_distances = np.maximum(np.abs(across) - width / 2, 0)
    max_difference = side_distances * scene.draw_log_uniform(0.45, 3)
    max_difference += np.maximum(np.abs(along) - half_length, 0) * scene.generator.uniform(0.04, 0.15)
    offsets = level + np.clip(scene.ground - level, -max_difference, max_difference) - scene.ground
    scene.clear((side_distances < 2) | ((offsets != 0) & (scene.codes == AsprsClass.BUILDING)))
    scene.displace_terrain(offsets)


def _add_deck(scene: Scene, road: Frame, length: float, width: float, level: float) -> None:
    """Covers the part of a strip that is clear of the ground with a deck, which may have parapets and traffic."""
    generator = scene.generator
    indices, along, across = scene.find_in_rectangle(road, length, width)
    mask = scene.ground[indices] < level - _MIN_DECK_CLEARANCE
    indices, along, across = indices[mask], along[mask], across[mask]
    is_parapet = (np.abs(across) > width / 2 - 0.4) & scene.draw_event(0.7)
    deck = level + across * generator.normal(0, 0.015)
    scene.cover_points(indices, deck + is_parapet * generator.uniform(0.3, 1.1), AsprsClass.BRIDGE)
    lanes, lane_offsets = np.divmod(across, 3.5)
    is_vehicle = ((along + 37 * lanes**2 + 11 * lanes) % scene.draw_log_uniform(15, 200) < 4.5) & (lane_offsets < 1.8)
    is_vehicle &= np.abs(across) < width / 2 - 1.5
    scene.cover_points(indices[is_vehicle], deck[is_vehicle] + 1.35, AsprsClass.OTHER)


def _excavate_basin(scene: Scene, shore_distances: Array, level: float, bank_slope: float) -> None:
    """Lowers the terrain to `level` where `shore_distances` is negative, with banks around it."""
    offsets = np.minimum(level + np.maximum(shore_distances, 0) * bank_slope - scene.ground, 0)
    scene.clear((shore_distances < 0) | ((offsets < -1) & (scene.codes == AsprsClass.BUILDING)))
    scene.displace_terrain(offsets)


def _flood_points(scene: Scene, indices: Array, level: float) -> None:
    """Water reflects most pulses away from the sensor, in patches that depend on waves and on the scan angle."""
    generator = scene.generator
    waves = scene.draw_field(scene.draw_log_uniform(5, 30))[indices] * scene.draw_log_uniform(0.002, 0.4)
    if len(indices) > _MIN_SEA_AREA * scene.pulse_density and scene.draw_event(0.4):  # Swell, in parallel crests.
        along, _ = scene.draw_frame().to_local(scene.x[indices], scene.y[indices])
        phases = along * (2 * np.pi / scene.draw_log_uniform(6, 50)) + scene.draw_field(40, 2)[indices] * 1.5
        waves += (0.6 - np.abs(np.sin(phases / 2))) * scene.draw_log_uniform(0.1, 1.2)
    scene.cover_points(indices, level + waves, AsprsClass.WATER)
    scene.intensity[indices] = scene.draw_intensity(len(indices), generator.beta(0.7, 2.5))
    log_odds = generator.normal(-0.2, 1.7) + generator.uniform(0.3, 2.5) * scene.draw_field(
        scene.draw_log_uniform(15, 150), 3
    )
    scene.is_lost[indices] = generator.logistic(size=len(indices)) > log_odds[indices]
