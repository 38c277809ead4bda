"""Delaunay triangulation of points on an integer lattice, by incremental insertion with edge flips.

A mesh is two (T, 3) arrays. `triangles` holds vertex indices in counter-clockwise order. `neighbors[t, k]` is
`4 * u + j`, where triangle `u` lies across the edge opposite corner `k`, and its corner `j` is opposite the same edge.
The last three vertices form a triangle that encloses all others.
"""

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.system.jit import compile_kernel

# Coordinates lie in [0, LATTICE_SIZE], so that the orientation test is exact in int64.
LATTICE_SIZE = 2**27
ENCLOSING_VERTICES = np.array([[-2, -2], [8, -2], [-2, 8]], np.int32) * LATTICE_SIZE
NO_NEIGHBOR = -1
_INCIRCLE_RELATIVE_ERROR = 2e-15
# Vertices are inserted in rounds of decreasing stride, which keeps the number of flips per vertex constant.
_STRIDE_FACTOR = 8
_FIRST_STRIDE = _STRIDE_FACTOR**6


@compile_kernel
def compute_orientation(ax: int, ay: int, bx: int, by: int, cx: int, cy: int) -> int:
    """Returns twice the area of the triangle (a, b, c), which is positive if it is counter-clockwise."""
    return (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)


@compile_kernel
def _should_flip(px: int, py: int, ax: int, ay: int, bx: int, by: int, dx: int, dy: int) -> bool:
    """Returns whether the edge (a, b) between the triangles (p, a, b) and (d, b, a) must be replaced by (p, d)."""
    ax, ay = ax - px, ay - py
    bx, by = bx - px, by - py
    dx, dy = dx - px, dy - py
    a_term = float(ax * ax + ay * ay) * float(dx * by - dy * bx)
    b_term = float(bx * bx + by * by) * float(ax * dy - ay * dx)
    d_term = float(dx * dx + dy * dy) * float(ax * by - ay * bx)
    determinant = a_term + b_term - d_term
    if abs(determinant) > _INCIRCLE_RELATIVE_ERROR * (abs(a_term) + abs(b_term) + abs(d_term)):
        return determinant > 0
    # The vertices are cocircular. Avoiding the lexicographically last one makes the insertion order irrelevant.
    is_convex = ax * dy - ay * dx > 0 and dx * by - dy * bx > 0
    return is_convex and max(ax * 2**32 + ay, bx * 2**32 + by) > max(0, dx * 2**32 + dy)


@compile_kernel
def locate_triangle(xy: Array, triangles: Array, neighbors: Array, triangle: int, x: int, y: int) -> int:
    """Returns the triangle that contains (`x`, `y`), by walking from `triangle`. `xy` is (V, 2) int32."""
    while True:
        a, b, c = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
        ax, ay, bx, by, cx, cy = xy[a, 0] - x, xy[a, 1] - y, xy[b, 0] - x, xy[b, 1] - y, xy[c, 0] - x, xy[c, 1] - y
        a_weight, b_weight, c_weight = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
        if a_weight | b_weight | c_weight >= 0:
            return triangle
        corner = 0 if a_weight < 0 else 1 if b_weight < 0 else 2
        triangle = neighbors[triangle, corner] >> 2


@compile_kernel
def triangulate_vertices(xy: Array) -> tuple[Array, Array]:
    """Returns the `triangles` and `neighbors` of the Delaunay triangulation of `xy`.

    Args:
        xy: (V, 2) int32 distinct vertices along a space-filling curve, followed by `ENCLOSING_VERTICES`.
    """
    vertex_count = len(xy) - 3
    triangles = np.empty((2 * vertex_count + 1, 3), np.uint32)
    neighbors = np.empty(triangles.shape, np.int32)
    stack = np.empty(vertex_count + 3, np.uint32)
    for corner in range(3):
        triangles[0, corner] = vertex_count + corner
        neighbors[0, corner] = NO_NEIGHBOR
    triangle_count = 1
    stride = _FIRST_STRIDE
    while stride:
        for p in range(0, vertex_count, stride):
            if stride < _FIRST_STRIDE and not p & (stride * _STRIDE_FACTOR - 1):
                continue
            px, py = xy[p, 0], xy[p, 1]
            container = locate_triangle(xy, triangles, neighbors, triangle_count - 1, px, py)

            # Split the container in three. Every triangle on the stack has p as its corner 0.
            parts = (container, triangle_count, triangle_count + 1)
            corners = (triangles[container, 0], triangles[container, 1], triangles[container, 2])
            outer_edges = (neighbors[container, 0], neighbors[container, 1], neighbors[container, 2])
            triangle_count += 2
            for index in range(3):
                part = parts[index]
                triangles[part, 0] = p
                triangles[part, 1] = corners[(index + 1) % 3]
                triangles[part, 2] = corners[(index + 2) % 3]
                neighbors[part, 0] = outer_edges[index]
                neighbors[part, 1] = 4 * parts[(index + 1) % 3] + 2
                neighbors[part, 2] = 4 * parts[(index + 2) % 3] + 1
                if outer_edges[index] != NO_NEIGHBOR:
                    neighbors[outer_edges[index] >> 2, outer_edges[index] & 3] = 4 * part
                stack[index] = part

            stack_size = 3
            while stack_size:
                stack_size -= 1
                near = stack[stack_size]
                edge = neighbors[near, 0]
                if edge == NO_NEIGHBOR:
                    continue
                far, far_corner = edge >> 2, edge & 3
                a, b, d = triangles[near, 1], triangles[near, 2], triangles[far, far_corner]
                if not _should_flip(px, py, xy[a, 0], xy[a, 1], xy[b, 0], xy[b, 1], xy[d, 0], xy[d, 1]):
                    continue
                # (p, a, b) and (d, b, a) become (p, a, d) and (p, d, b).
                edge_ad = neighbors[far, (far_corner + 1) % 3]
                edge_db = neighbors[far, (far_corner + 2) % 3]
                edge_bp = neighbors[near, 1]
                triangles[near, 2] = d
                triangles[far, 0], triangles[far, 1], triangles[far, 2] = p, d, b
                neighbors[near, 0], neighbors[near, 1] = edge_ad, 4 * far + 2
                neighbors[far, 0], neighbors[far, 1], neighbors[far, 2] = edge_db, edge_bp, 4 * near + 1
                neighbors[edge_bp >> 2, edge_bp & 3] = 4 * far + 1
                if edge_ad != NO_NEIGHBOR:
                    neighbors[edge_ad >> 2, edge_ad & 3] = 4 * near
                if edge_db != NO_NEIGHBOR:
                    neighbors[edge_db >> 2, edge_db & 3] = 4 * far
                stack[stack_size + 1] = far
                stack_size += 2
        stride //= _STRIDE_FACTOR
    return triangles, neighbors


@compile_kernel
def find_incident_corners(triangles: Array, vertex_count: int) -> Array:
    """Returns (`vertex_count`,) one corner at each vertex, as `4 * triangle + corner`."""
    incident_corners = np.empty(vertex_count, np.int32)
    for triangle in range(len(triangles)):
        for corner in range(3):
            incident_corners[triangles[triangle, corner]] = 4 * triangle + corner
    return incident_corners


@compile_kernel
def find_nearest_vertex(
    xy: Array, triangles: Array, neighbors: Array, incident_corners: Array, vertex: int, x: int, y: int
) -> int:
    """Returns the vertex nearest to (`x`, `y`), by following edges from `vertex`. Neither is an enclosing one."""
    min_distance = (xy[vertex, 0] - x) ** 2 + (xy[vertex, 1] - y) ** 2
    while True:
        center = vertex
        first_triangle = incident_corners[center] >> 2
        triangle, corner = first_triangle, incident_corners[center] & 3
        while True:
            adjacent = triangles[triangle, (corner + 1) % 3]
            distance = (xy[adjacent, 0] - x) ** 2 + (xy[adjacent, 1] - y) ** 2
            if distance < min_distance and adjacent < len(xy) - 3:
                vertex, min_distance = adjacent, distance
            edge = neighbors[triangle, (corner + 1) % 3]
            triangle, corner = edge >> 2, ((edge & 3) + 1) % 3
            if triangle == first_triangle:
                break
        if vertex == center:
            return vertex
