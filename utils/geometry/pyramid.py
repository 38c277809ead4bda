"""Builds the neighbour tables and shape descriptors that LeanNet reads for one crop or tile."""

from collections.abc import Sequence

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry.morton_neighbors import LEAF_SIZE, RunTree, build_run_tree, find_neighbors
from pointseg.utils.system import simd
from pointseg.utils.system.buffer_pool import allocate_array
from pointseg.utils.system.chunking import map_chunks
from pointseg.utils.system.jit import compile_kernel

STRIDE = 4  # Each level is every fourth point of the one below, so its points lie about twice as far apart.
_STRIDE_BIT_COUNT = STRIDE.bit_length() - 1
SHAPE_CHANNELS = 15
MAX_NEIGHBOR_DISTANCE = 24  # In a level's own units. It keeps isolated noise out of other points' neighbourhoods.
_POINTS_PER_CHUNK = 512 * LEAF_SIZE


def build_pyramid(xyz: Array, neighbor_counts: Sequence[int]) -> dict[str, Array]:
    """Subsamples successively coarser levels, and finds and describes each point's neighbourhood.

    Args:
        xyz: (N, 3) coordinates in voxels, in Morton order.
        neighbor_counts: The number of neighbours k at each level.

    Returns:
        Tables by the network's input names. For a level of M points:
            xyz{level}         (M, 3) positions in units of 2**level voxels.
            neighbours{level}  (M, k) indices into this level, nearest first, padded with the point's own index.
            shape{level}       (M, SHAPE_CHANNELS) descriptors of the neighbours' mean, range and covariance.
            parent{level}      (M,) index of the nearest point in the next level; absent for the last level.
    """
    pyramid: dict[str, Array] = {}
    for level, k in enumerate(neighbor_counts):
        tree = build_run_tree(xyz[:: STRIDE**level], 0.5**level)
        tables = {
            "xyz": allocate_array((tree.point_count, 3), np.float32),
            "neighbours": allocate_array((tree.point_count, k), np.int32),
            "shape": allocate_array((tree.point_count, SHAPE_CHANNELS), np.float32),
            "parent": allocate_array((tree.point_count,), np.int32),
        }
        map_chunks(_fill_tables, tree.point_count, _POINTS_PER_CHUNK, tree, *tables.values())
        pyramid |= {f"{name}{level}": table for name, table in tables.items()}
    del pyramid[f"parent{len(neighbor_counts) - 1}"]
    return pyramid


def _fill_tables(
    start: int, stop: int, tree: RunTree, xyz: Array, neighbors: Array, shape: Array, parent: Array
) -> None:
    count = stop - start
    nearest = find_neighbors(tree, start, stop, neighbors.shape[1], MAX_NEIGHBOR_DISTANCE)
    parents, descriptors = _describe_neighborhoods(tree.points, start, nearest)
    xyz[start:stop] = tree.points[:, start:stop].T
    neighbors[start:stop] = nearest[:, :count].T
    shape[start:stop] = descriptors[:, :count].T
    parent[start:stop] = parents[:count]


@compile_kernel
def _describe_neighborhoods(points: Array, start: int, nearest: Array) -> tuple[Array, Array]:
    """Returns the (M,) parents and (SHAPE_CHANNELS, M) descriptors of M `points` (3, N) from `start`.

    `nearest` is their (k, M) result of `find_neighbors`. Each -1 in it is replaced with the point's own index.
    """
    parents = np.empty(nearest.shape[1], np.int32)
    descriptors = np.empty((SHAPE_CHANNELS, nearest.shape[1]), np.float32)
    own_indices = np.arange(start, start + nearest.shape[1], dtype=np.int32)
    for first in range(0, nearest.shape[1], LEAF_SIZE):
        i = coarse_neighbor = simd.load_vector(own_indices, (first,), LEAF_SIZE)
        x0 = simd.load_vector(points, (0, start + first), LEAF_SIZE)
        y0 = simd.load_vector(points, (1, start + first), LEAF_SIZE)
        z0 = simd.load_vector(points, (2, start + first), LEAF_SIZE)
        count = sx = sy = sz = xx = xy = xz = yy = yz = zz = min_z = max_z = simd.fill_vector(0.0, LEAF_SIZE)
        for rank in range(len(nearest) - 1, -1, -1):
            j = simd.load_vector(nearest, (rank, first), LEAF_SIZE)
            is_valid = j >= 0
            count = simd.select_lanes(is_valid, count + 1, count)
            coarse_neighbor = simd.select_lanes(is_valid & (j & STRIDE - 1 == 0), j, coarse_neighbor)
            j = simd.select_lanes(is_valid, j, i)
            simd.store_vector(nearest, (rank, first), j)
            x = simd.convert_lanes(simd.gather_vector(points, 0, j) - x0, np.float64)
            y = simd.convert_lanes(simd.gather_vector(points, 1, j) - y0, np.float64)
            z = simd.convert_lanes(simd.gather_vector(points, 2, j) - z0, np.float64)
            sx, sy, sz, min_z, max_z = sx + x, sy + y, sz + z, simd.minimum(min_z, z), simd.maximum(max_z, z)
            xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
        simd.store_vector(parents, (first,), coarse_neighbor >> _STRIDE_BIT_COUNT)
        inverse_count = 1 / count
        x, y, z = sx * inverse_count, sy * inverse_count, sz * inverse_count
        xx, xy, xz = xx * inverse_count - x * x, xy * inverse_count - x * y, xz * inverse_count - x * z
        yy, yz, zz = yy * inverse_count - y * y, yz * inverse_count - y * z, zz * inverse_count - z * z

        # For a plane with normal n, the covariance's adjugate divided by its own trace is nearly n nᵀ. This needs no
        # eigendecomposition and has no sign ambiguity.
        axx, ayy, azz = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
        axy, axz, ayz = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
        trace = simd.maximum(xx + yy + zz, 1e-6)
        normalizer = 1 / simd.maximum(axx + ayy + azz, 1e-4 * trace * trace)
        projected_x = axx * x + axy * y + axz * z
        projected_y = axy * x + ayy * y + ayz * z
        projected_z = axz * x + ayz * y + azz * z
        values = (
            simd.sqrt(trace),
            simd.sqrt(simd.maximum(zz, 0)),
            simd.sqrt(simd.maximum(xx * axx + xy * axy + xz * axz, 0) * normalizer),  # Plane thickness.
            1 / (normalizer * trace * trace),  # 0 for a line, 1/4 for a disc, 1/3 for a ball.
            z,
            simd.sqrt(x * x + y * y),
            min_z,
            max_z,
            projected_z * normalizer,
            simd.sqrt(projected_x * projected_x + projected_y * projected_y) * normalizer,
            (axx + ayy) * normalizer,
            (axx - ayy) * normalizer,
            2 * axy * normalizer,
            2 * axz * normalizer,
            2 * ayz * normalizer,
        )
        for channel in range(SHAPE_CHANNELS):
            simd.store_vector(descriptors, (channel, first), simd.convert_lanes(values[channel], np.float32))
    return parents, descriptors
