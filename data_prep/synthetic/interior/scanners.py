"""The kinds of simulated scanner, and the rays that each one casts in a room."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pointseg.data_prep.synthetic.interior.room import Room
from pointseg.data_prep.synthetic.interior.scene import Interval
from pointseg.utils.cloud import Array

type Rays = tuple[Array, Array]  # float32 (N, 3) origins and unit directions.

_FIELD_OF_VIEW = np.radians([58, 45])  # Of a depth camera.
_VIEWS_PER_POSITION = 7


class Scanner(NamedTuple):
    """A kind of scanner. Each scan draws a value from every interval. Lengths are in metres."""

    generate_rays: Callable[[Room, int, np.random.Generator], Rays]  # Takes the approximate number of rays.
    rays_per_square_meter: Interval  # Of the room's surface area.
    max_range: Interval
    noise: Interval  # The standard deviation along the normal.
    ripple: Interval  # The same for undulations and for steps between misaligned frames.
    drift: Interval  # The standard deviation of the smooth distortion.
    smoothing_passes: tuple[int, int]  # Of surface reconstruction; none for raw points.
    min_part_width: Interval  # Thinner parts are lost.
    lighting_variation: Interval  # The standard deviation of the logarithm of brightness.
    max_tilt: float  # Radians.
    color_probability: float


def _convert_to_directions(azimuths: Array, elevations: Array) -> Array:
    azimuths, elevations = np.broadcast_arrays(azimuths.astype(np.float32), elevations.astype(np.float32))
    cosines = np.cos(elevations)
    return np.stack([cosines * np.cos(azimuths), cosines * np.sin(azimuths), np.sin(elevations)], -1).reshape(-1, 3)


def _draw_stations(room: Room, count: int, heights: Interval, generator: np.random.Generator) -> Array:
    stations = [(*room.draw_free_position(0.25), generator.uniform(*heights)) for _ in range(count)]
    return np.array(stations, np.float32)


def _repeat_origins(stations: Array, directions: Array) -> Rays:
    return stations.repeat(len(directions) // len(stations), axis=0), directions


def generate_panorama_rays(room: Room, ray_count: int, generator: np.random.Generator) -> Rays:
    """A rotating depth camera on a tripod, at several stations. It sees neither straight up nor straight down."""
    stations = _draw_stations(room, round(room.area / generator.uniform(2.5, 7)) + 1, (1.25, 1.7), generator)
    shape = len(stations), ray_count // len(stations)
    sines = generator.uniform(-generator.uniform(0.82, 0.98), generator.uniform(0.85, 1), shape)
    return _repeat_origins(stations, _convert_to_directions(generator.uniform(0, 2 * np.pi, shape), np.arcsin(sines)))


def generate_tripod_rays(room: Room, ray_count: int, generator: np.random.Generator) -> Rays:
    """A laser scanner at few stations. Its grid of angles makes scan lines, and is densest at the zenith."""
    stations = _draw_stations(room, round(room.area / generator.uniform(12, 60)) + 1, (0.9, 1.8), generator)
    line_count = int(np.sqrt(ray_count / len(stations) * generator.uniform(0.6, 3.5)))
    elevations = np.linspace(-generator.uniform(0.75, 1.15), np.pi / 2, ray_count // len(stations) // line_count)
    azimuths = np.arange(line_count) * 2 * np.pi / line_count + generator.random((len(stations), 1))
    return _repeat_origins(stations, _convert_to_directions(azimuths[..., None], elevations))


def generate_handheld_rays(room: Room, ray_count: int, generator: np.random.Generator) -> Rays:
    """A depth camera that is carried around. It mostly points downwards, and often never sees the ceiling."""
    position_count = round(room.area * generator.uniform(0.5, 1.3)) + 4
    stations = _draw_stations(room, position_count, (1.1, 1.7), generator)
    if generator.random() < 0.3:  # The operator stays near one spot, and misses the floor there.
        stations = stations[np.argsort(np.linalg.norm(stations - stations.mean(axis=0), axis=1))]
        stations = np.resize(stations[: position_count // 4], stations.shape)
    stations = stations.repeat(_VIEWS_PER_POSITION, axis=0)
    shape = len(stations), ray_count // len(stations)
    yaw_range = 2 * np.pi if generator.random() < 0.8 else generator.uniform(2.5, 5)
    yaws = generator.uniform(0, yaw_range, (len(stations), 1)) + generator.uniform(0, 2 * np.pi)
    pitches = generator.triangular(
        generator.uniform(-1.1, -0.7), -0.4, generator.triangular(-0.25, 0.15, 0.95), (len(stations), 1)
    )
    right, up = (np.tan(angle / 2) * generator.uniform(-1, 1, shape) for angle in _FIELD_OF_VIEW)
    forward, z = np.cos(pitches) - up * np.sin(pitches), np.sin(pitches) + up * np.cos(pitches)
    directions = _convert_to_directions(yaws + np.arctan2(right, forward), np.arctan2(z, np.hypot(right, forward)))
    return _repeat_origins(stations, directions)


_HANDHELD = Scanner(
    generate_handheld_rays,
    rays_per_square_meter=(2000, 4000),
    max_range=(2.8, 4.5),
    noise=(2e-3, 8e-3),
    ripple=(2e-3, 0.012),
    drift=(0.01, 0.05),
    smoothing_passes=(1, 4),
    min_part_width=(0.01, 0.04),
    lighting_variation=(0.08, 0.4),
    max_tilt=0.07,
    color_probability=0.95,
)
SCANNERS = {
    "panorama": Scanner(
        generate_panorama_rays,
        rays_per_square_meter=(2500, 5000),
        max_range=(4.5, 7),
        noise=(7e-4, 4e-3),
        ripple=(2e-4, 2e-3),
        drift=(2e-3, 0.012),
        smoothing_passes=(1, 3),
        min_part_width=(0.01, 0.05),
        lighting_variation=(0.04, 0.2),
        max_tilt=0.01,
        color_probability=0.95,
    ),
    "tripod": Scanner(
        generate_tripod_rays,
        rays_per_square_meter=(200, 4000),
        max_range=(15, 30),
        noise=(1.5e-3, 0.018),
        ripple=(1e-4, 4e-3),
        drift=(5e-4, 0.015),
        smoothing_passes=(0, 0),
        min_part_width=(1e-4, 1e-3),
        lighting_variation=(0.04, 0.3),
        max_tilt=0.025,
        color_probability=0.5,
    ),
    "handheld": _HANDHELD,
    "phone": _HANDHELD._replace(
        max_range=(4, 5.5), noise=(4e-3, 0.015), smoothing_passes=(0, 6), min_part_width=(0.03, 0.06), max_tilt=0.02
    ),
}
