"""Surface normals by principal component analysis of each point's nearest neighbours, as PCL defines them."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry import kdtree
from pointseg.utils.system.jit import compile_kernel
from pointseg.utils.system.parallel import get_cpu_count

_LEAVES_PER_JOB = 1024


def estimate_normals(xyz: Array, k: int = 10) -> Array:
    """Fits a plane to the nearest neighbours of each point, in parallel threads.

    Args:
        xyz: (N, 3) finite coordinates.
        k: Neighbours per point, including the point itself.

    Returns:
        (N, 3) float32 unit normals, oriented by `orient_normals`.
    """
    normals = np.empty((len(xyz), 3), np.float32)
    if not len(xyz):
        return normals
    tree = kdtree.build_tree(xyz)

    def fit_leaves(first_leaf: int) -> None:
        leaves = tree.leaves[first_leaf : first_leaf + _LEAVES_PER_JOB]
        point_indices = tree.order[leaves[0, 0] : leaves[-1, 1]]
        _fit_planes(tree.points, kdtree.find_nearest_neighbors(tree, leaves, k), point_indices, normals)

    with ThreadPoolExecutor(get_cpu_count()) as pool:
        list(pool.map(fit_leaves, range(0, len(tree.leaves), _LEAVES_PER_JOB)))
    return orient_normals(normals)


@compile_kernel
def orient_normals(normals: Array) -> Array:
    """Makes the largest component of each of `normals` (N, 3) positive, in place. A zero normal becomes +z.

    PCL orients normals towards the origin. That lies in a room's floor and two walls, so their signs would be random.
    """
    for i in range(len(normals)):
        x, y, z = normals[i, 0], normals[i, 1], normals[i, 2]
        largest = z if abs(z) >= max(abs(x), abs(y)) else y if abs(y) >= abs(x) else x
        sign = math.copysign(1.0, largest)
        normals[i, 0], normals[i, 1], normals[i, 2] = x * sign, y * sign, z * sign if largest else 1.0
    return normals


@compile_kernel
def _fit_planes(points: Array, neighbors: Array, point_indices: Array, normals: Array) -> None:
    """Writes the normal of each group of `neighbors` (M, k) of `points` (3, N) to `normals[point_indices]`."""
    k = neighbors.shape[1]
    for i in range(len(point_indices)):
        # Moments about one of the neighbours keep their precision however far away the origin is.
        x0, y0, z0 = points[0, neighbors[i, 0]], points[1, neighbors[i, 0]], points[2, neighbors[i, 0]]
        sx = sy = sz = xx = xy = xz = yy = yz = zz = 0.0
        for rank in range(1, k):
            j = np.uint32(neighbors[i, rank])
            x, y, z = points[0, j] - x0, points[1, j] - y0, points[2, j] - z0
            sx, sy, sz = sx + x, sy + y, sz + z
            xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
        normals[point_indices[i], 0], normals[point_indices[i], 1], normals[point_indices[i], 2] = (
            _compute_smallest_eigenvector(
                k * xx - sx * sx,
                k * xy - sx * sy,
                k * xz - sx * sz,
                k * yy - sy * sy,
                k * yz - sy * sz,
                k * zz - sz * sz,
            )
        )


@compile_kernel
def _compute_smallest_eigenvector(
    xx: float, xy: float, xz: float, yy: float, yz: float, zz: float
) -> tuple[float, float, float]:
    """Solves a 3 x 3 covariance matrix in closed form. Returns zeros if the points coincide or are collinear."""
    trace = xx + yy + zz
    mean = trace / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    if spread <= 1e-12 * trace:
        return 0.0, 0.0, 0.0
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = math.acos(min(max(determinant / (2 * spread**3), -1.0), 1.0)) / 3
    min_eigenvalue = mean + 2 * spread * math.cos(angle + 2 * math.pi / 3)

    # Each column of adj(covariance - min_eigenvalue I) is parallel to the eigenvector; the longest is most accurate.
    a, b, c = xx - min_eigenvalue, yy - min_eigenvalue, zz - min_eigenvalue
    adjugate_xx, adjugate_yy, adjugate_zz = b * c - yz * yz, a * c - xz * xz, a * b - xy * xy
    adjugate_xy, adjugate_xz, adjugate_yz = xz * yz - xy * c, xy * yz - xz * b, xy * xz - a * yz
    if adjugate_zz >= max(adjugate_xx, adjugate_yy):
        x, y, z = adjugate_xz, adjugate_yz, adjugate_zz
    elif adjugate_yy >= adjugate_xx:
        x, y, z = adjugate_xy, adjugate_yy, adjugate_yz
    else:
        x, y, z = adjugate_xx, adjugate_xy, adjugate_xz
    length = math.sqrt(x * x + y * y + z * z)
    if length <= 1e-7 * trace * trace:
        return 0.0, 0.0, 0.0
    return x / length, y / length, z / length
