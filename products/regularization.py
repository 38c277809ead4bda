"""Fitting straight walls to the ragged outline of a building's points.

Dynamic programming divides each ring into the segments that minimise the squared distance to their lines plus a
penalty per segment. A line along or across one of the building's main directions has a lower penalty than an oblique
one, so right angles appear wherever the points allow them, and nowhere else.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import shapely

from pointseg.utils.cloud import Array
from pointseg.utils.system.jit import compile_kernel

# Lengths are in point spacings, and costs in cubed point spacings.
_SAMPLE_STEP = 0.5
_ALIGNED_PENALTY = 4.0
_OBLIQUE_PENALTY = 10.0
_MIN_STEP = 1.0  # Between consecutive parallel walls.
_MAX_CORNER_SHIFT = 4.0
_MIN_SECONDARY_LENGTH = 40.0  # Of the walls that establish another main direction.
_MAX_DIRECTION_COUNT = 3
_DIRECTION_TOLERANCE = math.radians(8)
_MIN_OVERLAP = 0.7  # The intersection over union of a result and its outline, below which the result is rejected.


class _Wall(NamedTuple):
    samples: Array  # (K, 2) consecutive positions on the outline.
    angle: float  # Radians.


def regularize_outline(outline: shapely.Polygon, point_spacing: float, offset: float) -> shapely.Polygon:
    """Returns a valid polygon with straight walls that follows `outline`.

    Args:
        outline: The boundary of the building's points, with any courtyards.
        point_spacing: The mean distance between the points, which is the size of the details that are smoothed.
        offset: The distance that each wall is moved outwards.
    """
    origin = np.array(outline.bounds[:2])
    local = shapely.orient_polygons(shapely.transform(outline, lambda xy: (xy - origin) / point_spacing))
    rings = [_sample_ring(ring) for ring in (local.exterior, *local.interiors)]
    free_walls = [wall for ring in rings for wall in _fit_walls(ring, np.zeros(0), _ALIGNED_PENALTY)]
    directions = _find_main_directions(free_walls)
    ring_walls = [_fit_walls(ring, directions, _OBLIQUE_PENALTY) for ring in rings]
    ring_walls = _refine_directions(ring_walls, directions)
    corner_lists = [_connect_walls(_merge_walls(walls), offset / point_spacing) for walls in ring_walls]

    # A ring that is too small to have three walls becomes a rectangle.
    shell, *holes = (
        shapely.make_valid(shapely.Polygon(corners), method="structure", keep_collapsed=False)
        if len(corners) > 3
        else shapely.oriented_envelope(shapely.Polygon(ring))
        for corners, ring in zip(corner_lists, rings, strict=True)
    )
    result = get_largest_polygon(shell.difference(shapely.union_all(holes)) if holes else shell)
    if result.intersection(local).area < _MIN_OVERLAP * result.union(local).area:
        result = get_largest_polygon(local.simplify(1.0))
    return shapely.transform(get_largest_polygon(result.simplify(1e-6)), lambda xy: xy * point_spacing + origin)


def get_largest_polygon(geometry: shapely.Geometry) -> shapely.Polygon:
    """Returns the part of `geometry` with the greatest area, or an empty polygon."""
    polygons = [part for part in shapely.get_parts(geometry) if isinstance(part, shapely.Polygon)]
    return max(polygons, key=lambda polygon: polygon.area, default=shapely.Polygon())


def _sample_ring(ring: shapely.LinearRing) -> Array:
    """Returns (K, 2) evenly spaced positions on `ring`. The first is the furthest from their centre, so a corner."""
    vertices = shapely.get_coordinates(ring.normalize() if not ring.is_ccw else ring.normalize().reverse())
    distances = np.append(0, np.linalg.norm(np.diff(vertices, axis=0), axis=1).cumsum())
    sample_distances = np.linspace(0, distances[-1], max(round(distances[-1] / _SAMPLE_STEP), 8), endpoint=False)
    samples = np.column_stack([np.interp(sample_distances, distances, axis) for axis in vertices.T])
    return np.roll(samples, -np.linalg.norm(samples - samples.mean(axis=0), axis=1).argmax(), axis=0)


def _fit_walls(samples: Array, directions: Array, oblique_penalty: float) -> list[_Wall]:
    """Divides the ring `samples` (K, 2) into walls, which prefer `directions` (D,) and their perpendiculars."""
    aligned_angles = np.concatenate([directions, directions + math.pi / 2])
    starts, angles = _segment_polyline(samples, aligned_angles, oblique_penalty)
    walls = []
    end = len(samples)
    while end:
        walls.append(_Wall(samples[starts[end] : end], angles[end]))
        end = starts[end]
    return walls[::-1]


@compile_kernel
def _segment_polyline(samples: Array, aligned_angles: Array, oblique_penalty: float) -> tuple[Array, Array]:
    """Returns, for each end index, the start and the angle of the last segment of the best division up to there."""
    count = len(samples)
    cosines, sines = np.cos(2 * aligned_angles), np.sin(2 * aligned_angles)
    costs = np.zeros(count + 1)
    starts = np.zeros(count + 1, np.int64)
    angles = np.zeros(count + 1)
    for end in range(1, count + 1):
        costs[end] = 1e300
        sum_x = sum_y = sum_xx = sum_yy = sum_xy = 0.0
        for start in range(end - 1, -1, -1):
            x, y = samples[start, 0] - samples[end - 1, 0], samples[start, 1] - samples[end - 1, 1]
            sum_x, sum_y = sum_x + x, sum_y + y
            sum_xx, sum_yy, sum_xy = sum_xx + x * x, sum_yy + y * y, sum_xy + x * y
            xx = (sum_xx - sum_x * sum_x / (end - start)) * _SAMPLE_STEP
            yy = (sum_yy - sum_y * sum_y / (end - start)) * _SAMPLE_STEP
            cross = (sum_xy - sum_x * sum_y / (end - start)) * _SAMPLE_STEP
            mean, half_difference = (xx + yy) / 2, (xx - yy) / 2
            min_cost = costs[start] + mean - math.sqrt(half_difference**2 + cross**2)
            if min_cost > costs[end] + oblique_penalty:  # No earlier start can be better than a break at this one.
                break
            if min_cost + oblique_penalty < costs[end]:
                costs[end], starts[end] = min_cost + oblique_penalty, start
                angles[end] = math.atan2(cross, half_difference) / 2
            for index in range(len(aligned_angles)):
                cost = costs[start] + mean - half_difference * cosines[index] - cross * sines[index] + _ALIGNED_PENALTY
                if cost < costs[end]:
                    costs[end], starts[end], angles[end] = cost, start, aligned_angles[index]
    return starts, angles


def _find_main_directions(walls: list[_Wall]) -> Array:
    """Returns the (D,) angles that most of the length of `walls` is parallel or perpendicular to."""
    angles = np.array([wall.angle for wall in walls])
    lengths = np.array([len(wall.samples) * _SAMPLE_STEP for wall in walls])
    differences = (angles - angles[:, None] + math.pi / 4) % (math.pi / 2) - math.pi / 4
    is_similar = np.abs(differences) < _DIRECTION_TOLERANCE
    directions: list[float] = []
    while len(directions) < _MAX_DIRECTION_COUNT:
        best = (is_similar @ lengths**2).argmax()
        if directions and is_similar[best] @ lengths < max(_MIN_SECONDARY_LENGTH, 0.25 * lengths.sum()):
            break
        directions.append(angles[best] + np.average(differences[best], weights=is_similar[best] * lengths**3))
        lengths[np.abs(differences[best]) < 1.5 * _DIRECTION_TOLERANCE] = 0
    return np.array(directions)


def _refine_directions(ring_walls: list[list[_Wall]], directions: Array) -> list[list[_Wall]]:
    """Rotates each of `directions`, with its walls, to the least-squares fit of those walls."""
    refined_angles: dict[float, float] = {}
    for direction in directions:
        signs = {direction: 1, direction + math.pi / 2: -1}
        moment = sum(
            signs[wall.angle] * (((wall.samples - wall.samples.mean(axis=0)) @ (1, 1j)) ** 2).sum()
            for wall in itertools.chain(*ring_walls)
            if wall.angle in signs
        )
        angle = np.angle(moment) / 2 if moment else direction
        refined_angles |= {direction: angle, direction + math.pi / 2: angle + math.pi / 2}
    return [[_Wall(samples, refined_angles.get(angle, angle)) for samples, angle in walls] for walls in ring_walls]


def _merge_walls(walls: list[_Wall]) -> list[_Wall]:
    """Joins consecutive parallel walls of a ring that are less than `_MIN_STEP` apart, the nearest first."""
    while len(walls) > 4:
        steps = [_compute_step(walls[index - 1], wall) for index, wall in enumerate(walls)]
        index = int(np.argmin(steps))
        if steps[index] >= _MIN_STEP:
            break
        first, second, *others = walls[index - 1 :] + walls[: index - 1]
        walls = [_Wall(np.concatenate([first.samples, second.samples]), first.angle), *others]
    return walls


def _compute_step(first: _Wall, second: _Wall) -> float:
    """Returns the distance between the lines of two walls, or infinity if they are not parallel."""
    if first.angle != second.angle:
        return math.inf
    offset_x, offset_y = first.samples.mean(axis=0) - second.samples.mean(axis=0)
    return float(abs(offset_y * math.cos(first.angle) - offset_x * math.sin(first.angle)))


def _connect_walls(walls: list[_Wall], offset: float) -> list[Array]:
    """Returns the corners of a ring of `walls`, each moved to its right by `offset`."""
    lines = []
    for samples, angle in walls:
        direction = np.array([math.cos(angle), math.sin(angle)])
        direction *= math.copysign(1, direction @ (samples[-1] - samples[0]))
        normal = np.array([direction[1], -direction[0]])
        # The median ignores the samples of rounded corners.
        lines.append((normal, np.median(samples @ normal) + offset))
    corners = []
    for index, wall in enumerate(walls):
        junction = (walls[index - 1].samples[-1] + wall.samples[0]) / 2
        normals = np.array([lines[index - 1][0], lines[index][0]])
        residuals = np.array([lines[index - 1][1], lines[index][1]]) - normals @ junction
        if abs(np.linalg.det(normals)) > 1e-3:
            shift = np.linalg.solve(normals, residuals)
            if np.linalg.norm(shift) < _MAX_CORNER_SHIFT:
                corners.append(junction + shift)
                continue
        corners += list(junction + normals * residuals[:, None])  # A step between lines that do not meet nearby.
    return corners
