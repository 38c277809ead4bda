"""Voxel grid subsampling in Morton order, and bounding boxes of runs of points in that order."""

from typing import NamedTuple

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.system.chunking import POINTS_PER_CHUNK, map_chunks
from pointseg.utils.system.jit import compile_kernel

_AXIS_MASK = 2**21 - 1  # Three 21-bit coordinates fit one key. Voxels 2**21 apart have the same key.
# Scales z in distances, so that a neighbourhood is an area of ground with everything above it rather than a ball.
VERTICAL_WEIGHT = 0.25
_POINTS_PER_BUCKET = 2**14  # A bucket is sorted within the L2 cache.
_MAX_BUCKET_COUNT = 2**10
_SAMPLES_PER_BUCKET = 16
_DIGIT_BIT_COUNT = 10  # Of the radix sort.


class Voxels(NamedTuple):
    """The M occupied voxels of N points, in Morton order."""

    kept: Array  # (M,) index of the point nearest to each voxel's centre.
    members: Array  # (N,) indices of all points, grouped by voxel and ascending in each.
    starts: Array  # (M + 1,) offset of each voxel's points in `members`.


def voxelize(xyz: Array, to_grid: Array, shift: Array) -> Voxels:
    """Groups points by the unit cubes of `xyz @ to_grid + shift`.

    Args:
        xyz: (N, 3) finite coordinates.
        to_grid: (3, 3) linear map from those coordinates to voxels.
        shift: (3,) offset in voxels.
    """
    point_count = len(xyz)
    keys, center_distances = np.empty(point_count, np.int64), np.empty(point_count, np.uint16)
    map_chunks(_compute_morton_keys, point_count, POINTS_PER_CHUNK, xyz, to_grid, shift, keys, center_distances)
    members, bucket_starts = _distribute_to_buckets(keys)

    def group_bucket(bucket: int, _: int) -> tuple[Array, Array]:
        return _group_by_key(members, bucket_starts[bucket], bucket_starts[bucket + 1], keys, center_distances)

    kept, stops = zip(*map_chunks(group_bucket, len(bucket_starts) - 1, 1), strict=True)
    return Voxels(np.concatenate(kept), members, np.concatenate([np.zeros(1, np.int32), *stops]))


class Patches(NamedTuple):
    """The bounding boxes of P runs of consecutive points."""

    size: int  # Points per patch; the last may have fewer.
    total: int  # Points in all patches.
    low: Array  # (3, P) minimum corners.
    high: Array  # (3, P) maximum corners.

    @classmethod
    def from_points(cls, xyz: Array, size: int) -> Patches:
        """Splits `xyz` (N, 3) into patches of `size` points."""
        return cls(size, len(xyz), *_compute_patch_bounds(xyz, size))

    def compute_distances(self, low: Array, high: Array) -> Array:
        """Returns the (P,) `compute_box_distances` from the box with (3,) corners `low` and `high`."""
        return compute_box_distances(self.low, self.high, low, high)

    def get_point_indices(self, patch_indices: Array) -> Array:
        """Returns the ascending indices of the points in the patches `patch_indices`."""
        point_indices: Array = (np.sort(patch_indices)[:, None] * self.size + np.arange(self.size)).ravel()
        return point_indices[: np.searchsorted(point_indices, self.total)]


@compile_kernel
def compute_box_distances(lows: Array, highs: Array, low: Array, high: Array) -> Array:
    """Returns the (P,) distances from one box to P others, with z scaled by VERTICAL_WEIGHT. A box may be a point.

    Args:
        lows: (3, P) minimum corners of the other boxes.
        highs: (3, P) their maximum corners.
        low: (3,) minimum corner of the one box.
        high: (3,) its maximum corner.
    """
    squared_distance = np.zeros(lows.shape[1], np.float32)
    for axis in range(3):
        weight = VERTICAL_WEIGHT if axis == 2 else 1.0
        for i in range(len(squared_distance)):
            squared_distance[i] += (weight * max(lows[axis, i] - high[axis], low[axis] - highs[axis, i], 0.0)) ** 2
    return np.sqrt(squared_distance)


def find_widest_axis(points: Array) -> int:
    """Returns the axis on which `points` (3, N) have the largest range, with z scaled by VERTICAL_WEIGHT."""
    return int(np.argmax(np.ptp(points, axis=1) * (1, 1, VERTICAL_WEIGHT)))


@compile_kernel
def _compute_morton_keys(
    start: int, stop: int, xyz: Array, to_grid: Array, shift: Array, keys: Array, center_distances: Array
) -> None:
    """Writes each point's voxel key, and its squared distance from the voxel's centre in fixed point."""
    xyz, keys, center_distances = xyz[start:stop], keys[start:stop], center_distances[start:stop]
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        key, squared_distance = 0, 0.0
        for axis in range(3):
            position = x * to_grid[0, axis] + y * to_grid[1, axis] + z * to_grid[2, axis] + shift[axis]
            voxel = np.floor(position)
            key |= _expand_bits(np.int64(voxel) & _AXIS_MASK) << axis
            squared_distance += (position - voxel - 0.5) ** 2
        keys[i], center_distances[i] = key, squared_distance * 2**16


@compile_kernel
def _expand_bits(bits: np.int64) -> int:
    """Moves bit i of the 21 `bits` to bit 3i."""
    bits = (bits | bits << 32) & 0x1F00000000FFFF
    bits = (bits | bits << 16) & 0x1F0000FF0000FF
    bits = (bits | bits << 8) & 0x100F00F00F00F00F
    bits = (bits | bits << 4) & 0x10C30C30C30C30C3
    return int((bits | bits << 2) & 0x1249249249249249)


def _distribute_to_buckets(keys: Array) -> tuple[Array, Array]:
    """Divides the range of `keys` into buckets with similar point counts, which can then be sorted independently.

    Returns:
        (N,) point indices, grouped by bucket and ascending in each, and the (buckets + 1,) offsets of the groups.
    """
    bucket_count = min(1 << (len(keys) // _POINTS_PER_BUCKET).bit_length(), _MAX_BUCKET_COUNT)
    if bucket_count == 1:
        return np.arange(len(keys), dtype=np.int32), np.array([0, len(keys)])
    sample = np.sort(keys[:: len(keys) // (bucket_count * _SAMPLES_PER_BUCKET)])
    min_keys = sample[np.arange(bucket_count) * len(sample) // bucket_count]
    buckets, members = np.empty(len(keys), np.uint16), np.empty(len(keys), np.int32)
    counts = np.zeros((-(-len(keys) // POINTS_PER_CHUNK), bucket_count), np.int64)
    map_chunks(_assign_buckets, len(keys), POINTS_PER_CHUNK, keys, min_keys, buckets, counts)
    bucket_starts = np.cumulative_sum(counts.sum(axis=0), include_initial=True)
    offsets = bucket_starts[:-1] + counts.cumsum(axis=0) - counts
    map_chunks(_scatter_indices, len(keys), POINTS_PER_CHUNK, buckets, offsets, members)
    return members, bucket_starts


@compile_kernel
def _assign_buckets(start: int, stop: int, keys: Array, min_keys: Array, buckets: Array, counts: Array) -> None:
    """Searches `min_keys`, whose length is a power of 2, and counts each chunk's points per bucket."""
    chunk, bucket = start // POINTS_PER_CHUNK, np.uint64(0)
    low, high = 0, 0  # The keys of the previous point's bucket, which scan order makes the likeliest.
    for i in range(np.uint64(start), np.uint64(stop)):
        if not low <= keys[i] < high:
            bucket, step = np.uint64(0), np.uint64(len(min_keys) // 2)
            while step:
                bucket += step * np.uint64(min_keys[bucket + step] <= keys[i])
                step >>= np.uint64(1)
            low, high = min_keys[bucket], min_keys[min(int(np.int64(bucket)) + 1, len(min_keys) - 1)]
        buckets[i] = bucket
        counts[chunk, bucket] += 1


@compile_kernel
def _scatter_indices(start: int, stop: int, buckets: Array, offsets: Array, members: Array) -> None:
    chunk_offsets = offsets[start // POINTS_PER_CHUNK]
    for i in range(np.uint64(start), np.uint64(stop)):
        members[np.uint64(chunk_offsets[buckets[i]])] = i
        chunk_offsets[buckets[i]] += 1


@compile_kernel
def _group_by_key(members: Array, start: int, stop: int, keys: Array, center_distances: Array) -> tuple[Array, Array]:
    """Sorts `members[start:stop]` by key in place; returns each voxel's representative, and its end in `members`."""
    members = members[start:stop]
    records = np.empty((len(members), 2), np.int64)  # The key, and a rank that is lowest for the representative.
    varying_bits = np.int64(0)  # A literal would compile `_sort_records` twice.
    for i in range(len(members)):
        point_index = np.uint32(members[i])
        records[i, 0], records[i, 1] = keys[point_index], np.int64(center_distances[point_index]) << 32 | point_index
        varying_bits |= records[i, 0] ^ records[0, 0]
    records = _sort_records(records, varying_bits)
    kept, stops = np.empty(len(members), np.int32), np.empty(len(members), np.int32)
    voxel_count, key, best_rank = np.uint64(0), -1, 0
    for i in range(len(members)):
        is_new, rank = records[i, 0] != key, records[i, 1]
        voxel_count += np.uint64(is_new)
        key, best_rank = records[i, 0], min(best_rank | int(np.int64(is_new)) << 62, rank)
        members[i] = rank & 0xFFFFFFFF
        kept[voxel_count - np.uint64(1)], stops[voxel_count - np.uint64(1)] = best_rank & 0xFFFFFFFF, start + i + 1
    return kept[:voxel_count], stops[:voxel_count]


@compile_kernel
def _sort_records(records: Array, varying_bits: np.int64) -> Array:
    """A stable radix sort of (N, 2) `records` by their first column, which differs only in `varying_bits`."""
    spare = np.empty((len(records), 2), np.int64)
    offsets = np.empty(1 << _DIGIT_BIT_COUNT, np.uint32)
    shift, mask = 0, len(offsets) - 1
    while varying_bits >> shift:
        if not varying_bits >> shift & 1:
            shift += 1
            continue
        offsets[:] = 0
        for i in range(len(records)):
            offsets[records[i, 0] >> shift & mask] += 1
        total = 0
        for digit in range(len(offsets)):
            offsets[digit], total = total, total + offsets[digit]
        for i in range(len(records)):
            digit = records[i, 0] >> shift & mask
            target = offsets[digit]
            spare[target, 0], spare[target, 1], offsets[digit] = records[i, 0], records[i, 1], target + 1
        records, spare = spare, records
        shift = min(shift + _DIGIT_BIT_COUNT, 63)
    return records


@compile_kernel
def _compute_patch_bounds(xyz: Array, size: int) -> tuple[Array, Array]:
    low = np.ascontiguousarray(xyz[::size].T).astype(np.float64)
    high = low.copy()
    for patch in range(low.shape[1]):
        for i in range(patch * size, min((patch + 1) * size, len(xyz))):
            for axis in range(3):
                low[axis, patch] = min(low[axis, patch], xyz[i, axis])
                high[axis, patch] = max(high[axis, patch], xyz[i, axis])
    return low, high
