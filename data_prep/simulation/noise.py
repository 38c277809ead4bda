"""False returns below the ground and above the canopy."""

import numpy as np

from pointseg.data_prep.simulation.scene import Scene
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import Array

_MIN_DEPTH = 0.8
_MIN_CLEARANCE = 20.0  # Of high noise, above the highest point nearby.
_CANOPY_CELL_SIZE = 20.0


def add_low_noise(scene: Scene) -> None:
    """Scattered points, and clusters such as multipath reflections leave beside glass and water."""
    generator, point_count = scene.generator, len(scene.x)
    max_depth = scene.draw_log_uniform(3, 60)
    if scene.draw_event(0.75):
        indices = generator.integers(point_count, size=int(point_count * scene.draw_log_uniform(1e-4, 0.015)) + 1)
        _add_points_below(
            scene, indices, _MIN_DEPTH + max_depth * generator.random(len(indices)) ** generator.uniform(1, 2.5)
        )
    if scene.draw_event(0.6):
        for _ in range(int(scene.draw_log_uniform(1, 25))):
            indices, along, _ = scene.find_in_rectangle(
                scene.draw_frame(), scene.draw_log_uniform(2, 25), scene.draw_log_uniform(1, 8)
            )
            selected = generator.permutation(len(indices))[
                : int(min(len(indices) * scene.draw_log_uniform(0.02, 0.5), 150)) + 1
            ]
            depth = scene.draw_log_uniform(1.2, max_depth)
            depths = generator.normal(
                depth + along[selected] * generator.normal(0, 0.3), depth * scene.draw_log_uniform(0.005, 0.4)
            )
            _add_points_below(scene, indices[selected], _MIN_DEPTH + np.abs(depths - _MIN_DEPTH))


def add_high_noise(scene: Scene) -> None:
    """Birds and range ambiguities as single points; haze and clouds as clusters."""
    generator, point_count = scene.generator, len(scene.x)
    if scene.draw_event(0.7):
        indices = generator.integers(point_count, size=int(point_count * scene.draw_log_uniform(1e-5, 0.006)) + 1)
        _add_points_above(scene, indices, generator.random(len(indices)) * scene.draw_log_uniform(60, 900))
    if scene.draw_event(0.55):
        for _ in range(generator.integers(1, 4)):
            side, center = scene.draw_log_uniform(2, 70), scene.draw_frame().origin
            distances = np.hypot(scene.x - center[0], scene.y - center[1])
            weights = np.exp(-0.5 * (distances / side) ** 2) if scene.draw_event(0.6) else distances < side
            cumulative = np.cumsum(weights, dtype=np.float64)
            indices = np.searchsorted(
                cumulative, generator.random(int(scene.draw_log_uniform(10, 4000))) * cumulative[-1]
            )
            heights = generator.normal(scene.draw_log_uniform(15, 400), scene.draw_log_uniform(0.5, 30), len(indices))
            _add_points_above(scene, indices, np.abs(heights))


def _add_points_below(scene: Scene, indices: Array, depths: Array) -> None:
    xyz = np.column_stack([scene.x[indices], scene.y[indices], scene.ground[indices] - depths])
    xyz[:, :2] += scene.generator.normal(0, 0.1, (len(xyz), 2))
    _add_noise_points(scene, xyz, AsprsClass.LOW_NOISE)


def _add_points_above(scene: Scene, indices: Array, heights: Array) -> None:
    cells = scene.get_cells(_CANOPY_CELL_SIZE)
    canopy = np.full(cells.max() + 1, -np.inf, np.float32)
    np.maximum.at(canopy, cells, scene.z)
    base = np.maximum(canopy[cells[indices]] + _MIN_CLEARANCE, scene.ground[indices] + 35)
    xyz = np.column_stack([scene.x[indices], scene.y[indices], np.maximum(base, np.median(base) + heights)])
    xyz[:, :2] += scene.generator.normal(0, 0.5, (len(xyz), 2))
    _add_noise_points(scene, xyz, AsprsClass.HIGH_NOISE)


def _add_noise_points(scene: Scene, xyz: Array, code: int) -> None:
    """Noise is usually weak, but neither its intensity nor its return numbers can be relied on."""
    quantile = scene.generator.beta(1, 6) if scene.draw_event(0.4) else None
    scene.add_points(xyz, code, float(scene.generator.choice([0, 0.4, 0.9])), quantile)
