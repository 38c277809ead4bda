"""The ground surface: a triangulated irregular network (TIN) of the ground points, extrapolated beyond its boundary.

Time and memory depend on the number of points, not on their extent. The surface does not depend on their order.
"""

import math
from typing import NamedTuple

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry.terrain.delaunay import (
    ENCLOSING_VERTICES,
    LATTICE_SIZE,
    NO_NEIGHBOR,
    compute_orientation,
    find_incident_corners,
    find_nearest_vertex,
    locate_triangle,
    triangulate_vertices,
)
from pointseg.utils.system.jit import compile_kernel

DEFAULT_VERTEX_SPACING = 1.0  # Metres.
_MIN_LATTICE_STEP = 2.0**-10  # Metres.
# A boundary triangle with a wider angle than 150 degrees joins distant points past nearer ones, and is not used.
_SLIVER_COSINE = math.cos(math.radians(150))
_MAX_WALK_SPACINGS = 6  # A query that is further from the previous one starts from a binary search.
_SLOPE_SAMPLE_COUNT = 32
# A slope is followed for this many standard deviations of the positions that it was fitted to.
_MAX_EXTRAPOLATION = 4.0


class _Mesh(NamedTuple):
    xy: Array  # (V + 3, 2) int32 lattice coordinates.
    z: Array  # (V,)
    keys: Array  # (V,) ascending Morton codes of the thinning cells.
    triangles: Array
    neighbors: Array
    incident_corners: Array
    is_exterior: Array  # (T,)


class _Lattice(NamedTuple):
    scale: float  # Lattice steps per metre.
    origin_x: float  # In lattice steps.
    origin_y: float
    cell_shift: int  # A thinning cell is 2 ** cell_shift steps wide.


class GroundSurface:
    """The elevation of the ground at any position.

    Between ground points it is linear on their Delaunay triangles, so it spans buildings and water and reproduces a
    plane. Beyond them it continues from the nearest one, along a slope that is fitted over a comparable distance.
    """

    def __init__(self, ground_xyz: Array, vertex_spacing: float = DEFAULT_VERTEX_SPACING) -> None:
        """Triangulates the ground.

        Args:
            ground_xyz: (N, 3) finite coordinates in metres, with any origin. N is at least 1.
            vertex_spacing: Metres, rounded to a power of two. Of the points in each cell of this size, only the one
                nearest to the centre becomes a vertex.
        """
        self._lattice, xy, z, keys = _build_vertices(ground_xyz, vertex_spacing)
        xy = np.concatenate([xy, ENCLOSING_VERTICES])
        triangles, neighbors = triangulate_vertices(xy)
        is_exterior = _find_exterior_triangles(xy, triangles, neighbors)
        self._mesh = _Mesh(xy, z, keys, triangles, neighbors, find_incident_corners(triangles, len(xy)), is_exterior)
        steps = np.diff(xy[:-3][:1000], axis=0, prepend=xy[:1])
        self._max_walk = int(_MAX_WALK_SPACINGS * np.median(np.abs(steps).sum(axis=1)))

    def compute_elevation(self, positions: Array) -> Array:
        """Returns the (M,) float64 elevations at `positions`, (M, 2) or (M, 3) finite coordinates in metres."""
        return _sample_mesh(self._mesh, self._lattice, np.ascontiguousarray(positions, np.float64), self._max_walk)


def compute_height_above_ground(xyz: Array, ground_mask: Array, query_indices: Array | None = None) -> Array:
    """Returns the height of points above the `GroundSurface` of the ground points.

    Args:
        xyz: (N, 3) coordinates in metres, with any origin.
        ground_mask: (N,) true for the points of the terrain.
        query_indices: (M,) the points to measure. Default: all.

    Returns:
        (M,) float32 metres, 0 for a ground point. A point with a non-finite coordinate gets NaN, and so does every
        point if there is no ground point.
    """
    is_measured = ~ground_mask
    has_position = np.isfinite(xyz)
    if not has_position.all():
        has_position = has_position.all(axis=1)
        ground_mask = ground_mask & has_position
        is_measured &= has_position
    selection = slice(None) if query_indices is None else query_indices
    heights = np.where(ground_mask[selection], np.float32(0), np.float32(np.nan))
    output_indices = np.flatnonzero(is_measured[selection])
    if len(output_indices) and ground_mask.any():
        surface = GroundSurface(xyz.compress(ground_mask, axis=0))
        query_xyz = xyz.take(output_indices if query_indices is None else query_indices[output_indices], axis=0)
        heights[output_indices] = query_xyz[:, 2] - surface.compute_elevation(query_xyz)
    return heights


def thin_ground_points(ground_xyz: Array, vertex_spacing: float) -> Array:
    """Returns the (V, 3) vertices that a `GroundSurface` would keep. Thinning parts first gives the same surface."""
    lattice, xy, z, _ = _build_vertices(ground_xyz, vertex_spacing)
    return np.column_stack([(xy + np.array([lattice.origin_x, lattice.origin_y])) / lattice.scale, z])


def _build_vertices(xyz: Array, vertex_spacing: float) -> tuple[_Lattice, Array, Array, Array]:
    """Returns the lattice, and the `xy`, `z` and `keys` of a `_Mesh`."""
    xyz = np.ascontiguousarray(xyz, np.float64)
    index_bits = len(xyz).bit_length()
    lattice = _choose_lattice(xyz, vertex_spacing, index_bits)
    indexed_keys = _compute_indexed_keys(xyz, lattice, index_bits)
    indexed_keys.sort()
    return lattice, *_select_vertices(xyz, lattice, indexed_keys, index_bits)


def _choose_lattice(xyz: Array, vertex_spacing: float, index_bits: int) -> _Lattice:
    """Returns the finest lattice that holds `xyz`, and whose Morton codes leave `index_bits` of an int64 free."""
    min_x, min_y, max_x, max_y = _compute_bounds(xyz)
    extent = max(max_x - min_x, max_y - min_y, vertex_spacing)
    step = max(_MIN_LATTICE_STEP, 2.0 ** math.ceil(math.log2(4 * extent / LATTICE_SIZE)))
    min_cell_size = 4 * extent / 2 ** ((63 - index_bits) // 2)
    cell_shift = max(0, round(math.log2(vertex_spacing / step)), math.ceil(math.log2(min_cell_size / step)))
    cell_size = step * 2**cell_shift
    return _Lattice(1 / step, min_x // cell_size * 2**cell_shift, min_y // cell_size * 2**cell_shift, cell_shift)


@compile_kernel
def _compute_bounds(xyz: Array) -> tuple[float, float, float, float]:
    min_x = max_x = xyz[0, 0]
    min_y = max_y = xyz[0, 1]
    for index in range(len(xyz)):
        min_x, max_x = min(min_x, xyz[index, 0]), max(max_x, xyz[index, 0])
        min_y, max_y = min(min_y, xyz[index, 1]), max(max_y, xyz[index, 1])
    return min_x, min_y, max_x, max_y


@compile_kernel
def _snap_to_lattice(lattice: _Lattice, x: float, y: float) -> tuple[int, int]:
    """Returns the lattice coordinates of a position in metres, clamped to lie within the enclosing triangle."""
    column = min(max(x * lattice.scale - lattice.origin_x, -LATTICE_SIZE), 2 * LATTICE_SIZE)
    row = min(max(y * lattice.scale - lattice.origin_y, -LATTICE_SIZE), 2 * LATTICE_SIZE)
    return int(column + (LATTICE_SIZE + 0.5)) - LATTICE_SIZE, int(row + (LATTICE_SIZE + 0.5)) - LATTICE_SIZE


@compile_kernel
def _spread_bits(value: int) -> int:
    """Moves bit i of `value` to bit 2 * i."""
    value = (value | value << 16) & 0x0000FFFF0000FFFF
    value = (value | value << 8) & 0x00FF00FF00FF00FF
    value = (value | value << 4) & 0x0F0F0F0F0F0F0F0F
    value = (value | value << 2) & 0x3333333333333333
    return (value | value << 1) & 0x5555555555555555


@compile_kernel
def _compute_morton_code(lattice: _Lattice, x: int, y: int) -> int:
    return _spread_bits(max(x, 0) >> lattice.cell_shift) | _spread_bits(max(y, 0) >> lattice.cell_shift) << 1


@compile_kernel
def _compute_indexed_keys(xyz: Array, lattice: _Lattice, index_bits: int) -> Array:
    """Returns (N,) int64 values with the Morton code of each point's cell above its index."""
    indexed_keys = np.empty(len(xyz), np.int64)
    for index in range(len(xyz)):
        x, y = _snap_to_lattice(lattice, xyz[index, 0], xyz[index, 1])
        indexed_keys[index] = _compute_morton_code(lattice, x, y) << index_bits | index
    return indexed_keys


@compile_kernel
def _select_vertices(xyz: Array, lattice: _Lattice, indexed_keys: Array, index_bits: int) -> tuple[Array, Array, Array]:
    """Returns the `xy`, `z` and `keys` of the point nearest to each cell's centre, given sorted `indexed_keys`."""
    xy = np.empty((len(xyz), 2), np.int32)
    z = np.empty(len(xyz))
    keys = np.empty(len(xyz), np.int64)
    cell_size = 1 << lattice.cell_shift
    vertex = -1
    previous_key = -1
    best_rank = (0, 0.0, 0, 0)
    for indexed_key in indexed_keys:
        key, index = indexed_key >> index_bits, indexed_key & ((1 << index_bits) - 1)
        x, y = _snap_to_lattice(lattice, xyz[index, 0], xyz[index, 1])
        distance = ((x & (cell_size - 1)) - cell_size // 2) ** 2 + ((y & (cell_size - 1)) - cell_size // 2) ** 2
        rank = (distance, xyz[index, 2], x, y)
        if key != previous_key or rank < best_rank:
            vertex += key != previous_key
            previous_key, best_rank = key, rank
            xy[vertex, 0], xy[vertex, 1], z[vertex], keys[vertex] = x, y, xyz[index, 2], key
    return xy[: vertex + 1], z[: vertex + 1], keys[: vertex + 1]


@compile_kernel
def _find_exterior_triangles(xy: Array, triangles: Array, neighbors: Array) -> Array:
    """Returns a (T,) mask of the triangles at the enclosing vertices, and of the slivers along the boundary."""
    is_exterior = np.zeros(len(triangles), np.bool_)
    stack = np.empty(len(triangles), np.uint32)
    stack_size = 0
    for triangle in range(len(triangles)):
        if max(triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]) >= len(xy) - 3:
            is_exterior[triangle] = True
            stack[stack_size] = triangle
            stack_size += 1
    while stack_size:
        stack_size -= 1
        exterior_triangle = stack[stack_size]
        for edge in neighbors[exterior_triangle]:
            triangle, corner = edge >> 2, edge & 3
            if edge == NO_NEIGHBOR or is_exterior[triangle]:
                continue
            apex = triangles[triangle, corner]
            a, b = triangles[triangle, (corner + 1) % 3], triangles[triangle, (corner + 2) % 3]
            ax, ay = float(xy[a, 0] - xy[apex, 0]), float(xy[a, 1] - xy[apex, 1])
            bx, by = float(xy[b, 0] - xy[apex, 0]), float(xy[b, 1] - xy[apex, 1])
            if ax * bx + ay * by < _SLIVER_COSINE * math.hypot(ax, ay) * math.hypot(bx, by):
                is_exterior[triangle] = True
                stack[stack_size] = triangle
                stack_size += 1
    return is_exterior


@compile_kernel
def _extrapolate_elevation(xy: Array, z: Array, vertex: int, x: int, y: int) -> float:
    """Returns the elevation at (`x`, `y`) on a least-squares plane through `vertex`.

    The plane is fitted to a sample of the vertices around `vertex` in Morton order. The sample widens until it
    supports the distance; if even the whole surface does not, the slope is followed only as far as it is supported.
    """
    offset_x, offset_y = float(x - xy[vertex, 0]), float(y - xy[vertex, 1])
    stride = 1
    while True:
        span = stride * _SLOPE_SAMPLE_COUNT
        start = max(0, min(vertex - span // 2, len(z) - span))
        xx = yy = cross = xz = yz = 0.0
        sample_count = 0
        for other in range(start, min(start + span, len(z)), stride):
            dx, dy, dz = float(xy[other, 0] - xy[vertex, 0]), float(xy[other, 1] - xy[vertex, 1]), z[other] - z[vertex]
            xx, yy, cross, xz, yz = xx + dx * dx, yy + dy * dy, cross + dx * dy, xz + dx * dz, yz + dy * dz
            sample_count += 1
        ridge = 1e-9 * (xx + yy) + 1.0  # For collinear vertices.
        xx, yy = xx + ridge, yy + ridge
        determinant = xx * yy - cross * cross
        weight_x = (yy * offset_x - cross * offset_y) / determinant
        weight_y = (xx * offset_y - cross * offset_x) / determinant
        deviations = math.sqrt(sample_count * max(weight_x * offset_x + weight_y * offset_y, 0.0))
        if deviations <= _MAX_EXTRAPOLATION or span >= len(z):
            rise = weight_x * xz + weight_y * yz
            return float(z[vertex] + rise * _MAX_EXTRAPOLATION / max(deviations, _MAX_EXTRAPOLATION))
        stride *= 4


@compile_kernel
def _sample_mesh(mesh: _Mesh, lattice: _Lattice, positions: Array, max_walk: int) -> Array:
    xy, z, keys, triangles, neighbors, incident_corners, is_exterior = mesh
    elevations = np.empty(len(positions))
    triangle = vertex = 0
    previous_x = previous_y = -4 * LATTICE_SIZE
    for index in range(len(positions)):
        x, y = _snap_to_lattice(lattice, positions[index, 0], positions[index, 1])
        if abs(x - previous_x) + abs(y - previous_y) > max_walk:
            vertex = min(int(np.searchsorted(keys, _compute_morton_code(lattice, x, y))), len(keys) - 1)
            triangle = incident_corners[vertex] >> 2
        previous_x, previous_y = x, y
        triangle = locate_triangle(xy, triangles, neighbors, triangle, x, y)
        a, b, c = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
        if is_exterior[triangle]:
            vertex = find_nearest_vertex(xy, triangles, neighbors, incident_corners, int(min(a, b, c)), x, y)
            elevations[index] = _extrapolate_elevation(xy, z, vertex, x, y)
            continue
        a_weight = compute_orientation(x, y, xy[b, 0], xy[b, 1], xy[c, 0], xy[c, 1])
        b_weight = compute_orientation(x, y, xy[c, 0], xy[c, 1], xy[a, 0], xy[a, 1])
        c_weight = compute_orientation(x, y, xy[a, 0], xy[a, 1], xy[b, 0], xy[b, 1])
        weighted_rise = b_weight * (z[b] - z[a]) + c_weight * (z[c] - z[a])
        elevations[index] = z[a] + weighted_rise / (a_weight + b_weight + c_weight)
    return elevations
