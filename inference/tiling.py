"""Covering a voxelised cloud with tiles: overlapping ones to blend, or large ones with disjoint cores."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pointseg.inference.spatial_split import build_split_tree, compute_leaf_boxes
from pointseg.utils.cloud import Array
from pointseg.utils.geometry.voxels import VERTICAL_WEIGHT, Patches, compute_box_distances, find_widest_axis
from pointseg.utils.system.chunking import POINTS_PER_CHUNK, map_chunks
from pointseg.utils.system.jit import compile_kernel

_PATCH_POINT_COUNT = 64
_CORE_FRACTION = 0.8  # Of a tile's points.
_MAX_CORE_FRACTION = 0.84  # This tolerance saves one tile in most regions.
_MIN_WEIGHT = 1e-4
_CANDIDATE_FACTOR = 1.5  # The nearest patches with this multiple of a tile's points contain its nearest points.
_SPLIT_SAMPLE_COUNT = 1024  # Points per core that determine the cores' boxes.


class Tile(NamedTuple):
    point_indices: Array  # (n,) ascending.
    weights: Array  # (n,) 1 in the tile's core, decreasing to nearly 0 at its edge.


class CoreTile(NamedTuple):
    point_indices: Array  # (n,) ascending.
    core_mask: Array  # (n,) marks the points that this tile labels. The others are context.


def generate_core_tiles(
    xyz: Array, core_point_count: int, context_width: float, target_mask: Array | None = None
) -> Iterator[CoreTile]:
    """Splits space into disjoint core boxes, and yields the points in and around each as a tile.

    Args:
        xyz: (N, 3) positions.
        core_point_count: The approximate maximum number of target points in a core.
        context_width: The horizontal distance from a core's target points up to which its tile extends at least.
        target_mask: (N,) the points to cover, at least one. Default: all points. The others may be in no core.
    """
    if target_mask is None and len(xyz) <= core_point_count:
        yield CoreTile(np.arange(len(xyz)), np.ones(len(xyz), bool))
        return
    targets = xyz if target_mask is None else xyz.compress(target_mask, axis=0)
    core_count = math.ceil(len(targets) / core_point_count)
    sample = targets[:: max(len(targets) // (core_count * _SPLIT_SAMPLE_COUNT), 1)]
    tree = build_split_tree(sample.T, range(core_count), _partition_widest_axis)
    unbounded_box = np.full((2, 3), np.inf) * [[-1], [1]]
    target_box = unbounded_box
    if target_mask is not None:
        patches = Patches.from_points(targets, _PATCH_POINT_COUNT)
        target_box = np.array([patches.low.min(axis=1), patches.high.max(axis=1)])
    for core_box in compute_leaf_boxes(tree, unbounded_box):
        arguments = xyz, core_box, core_box.clip(*target_box), context_width
        chunks = map_chunks(_select_tile_points, len(xyz), POINTS_PER_CHUNK, *arguments)
        tile = CoreTile(*map(np.concatenate, zip(*chunks, strict=True)))
        if tile.core_mask.any():
            yield tile


@compile_kernel
def _select_tile_points(
    start: int, stop: int, xyz: Array, core_box: Array, target_box: Array, context_width: float
) -> tuple[Array, Array]:
    """Returns the indices of the points near `target_box`, and whether each is in the half-open `core_box`."""
    point_indices, core_mask = np.empty(stop - start, np.int32), np.empty(stop - start, np.bool_)
    count = 0
    for i in range(np.uint64(start), np.uint64(stop)):
        is_near = is_core = True
        for axis in range(3):
            margin = context_width / VERTICAL_WEIGHT if axis == 2 else context_width
            is_near &= (target_box[0, axis] - margin <= xyz[i, axis]) & (xyz[i, axis] <= target_box[1, axis] + margin)
            is_core &= (core_box[0, axis] <= xyz[i, axis]) & (xyz[i, axis] < core_box[1, axis])
        point_indices[count], core_mask[count] = i, is_core
        count += is_near
    return point_indices[:count], core_mask[:count]


def generate_tiles(xyz: Array, max_point_count: int, target_mask: Array | None = None) -> Iterator[Tile]:
    """Splits space into core boxes, and yields the points nearest to each as a tile.

    Args:
        xyz: (N, 3) positions in Morton order.
        max_point_count: The number of points in a tile.
        target_mask: (N,) the points to cover; the others serve only as context. Default: all points.
    """
    needs_splitting = len(xyz) > max_point_count
    is_covered = np.zeros(len(xyz), bool) if target_mask is None else ~target_mask
    if needs_splitting and not is_covered.all():
        patches = Patches.from_points(xyz, _PATCH_POINT_COUNT)
        target_patches = patches if target_mask is None else Patches.from_points(xyz[target_mask], _PATCH_POINT_COUNT)
        for core_box in _compute_core_boxes(target_patches, max_point_count):
            tile = _build_tile(core_box, xyz, patches, max_point_count)
            is_covered[tile.point_indices] = True
            yield tile
    # Cores are sized by whole patches, so a few points may overflow a tile.
    remaining_indices = np.flatnonzero(~is_covered) if needs_splitting else np.arange(len(xyz))
    for start in range(0, len(remaining_indices), max_point_count):
        point_indices = remaining_indices[start : start + max_point_count]
        yield Tile(point_indices, np.ones(len(point_indices), np.float32))


def _compute_core_boxes(patches: Patches, tile_point_count: int) -> list[Array]:
    """Returns (2, 3) boxes with equal numbers of `patches`, each of which leaves a tile some capacity for overlap."""
    min_box_count = math.ceil(patches.total / (_MAX_CORE_FRACTION * tile_point_count))
    box_count = max(int(patches.total / (_CORE_FRACTION * tile_point_count)), min_box_count)
    centers = (patches.low + patches.high) / 2
    tree = build_split_tree(centers, range(min(box_count, centers.shape[1])), _partition_widest_axis)
    return compute_leaf_boxes(tree, np.array([patches.low.min(axis=1), patches.high.max(axis=1)]))


def _partition_widest_axis(points: Array, lower_count: int) -> tuple[int, Array]:
    axis = find_widest_axis(points)
    return axis, np.argpartition(points[axis], lower_count)


def _build_tile(core_box: Array, xyz: Array, patches: Patches, point_count: int) -> Tile:
    """Returns the `point_count` points nearest to the (2, 3) `core_box`."""
    patch_distances = patches.compute_distances(*core_box)
    last_rank = min(int(_CANDIDATE_FACTOR * point_count / patches.size) + 2, len(patch_distances) - 1)
    max_patch_distance = np.partition(patch_distances, last_rank)[last_rank]
    candidate_indices = patches.get_point_indices(np.flatnonzero(patch_distances <= max_patch_distance))
    candidates = xyz.take(candidate_indices, axis=0).T
    distances = compute_box_distances(candidates, candidates, *core_box)
    order = np.argpartition(distances, point_count)
    selected = np.sort(order[:point_count])
    radius = max(distances[order[point_count]], _MIN_WEIGHT)
    return Tile(candidate_indices.take(selected), np.maximum(1 - distances.take(selected) / radius, _MIN_WEIGHT))
