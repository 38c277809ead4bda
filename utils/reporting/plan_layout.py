"""Arranges files on the report's plan: related files keep their relative positions, and others go side by side."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.reporting.cloud_summary import GEOGRAPHIC_CRS, CloudSummary
from pointseg.utils.reporting.point_sample import MAX_COORDINATE

_MIN_GEOREFERENCED_DISTANCE = 10_000.0  # Metres from the origin. Smaller coordinates may be local to their file.
_MAX_OVERLAP_FRACTION = 0.25  # Of the smaller box. Files in local coordinates that overlap more are unrelated.
_PADDING_FRACTION = 0.25
_PLAN_ASPECT_RATIO = 1.2


class Site(NamedTuple):
    """Files that share a coordinate system and are near each other.

    A point's position on the plan, in metres, is `to_meters @ (file_xyz - origin) + offset`.
    """

    cloud_indices: list[int]
    origin: Array  # (3,) in the files' coordinates.
    to_meters: Array  # (3, 3)
    offset: Array  # (3,) in metres.


def compute_plan_layout(clouds: list[CloudSummary]) -> list[Site]:
    """Groups the `clouds` that have points into sites, and packs the sites in rows so that none overlap."""
    sites, sizes = [], []
    for frame_indices in _group_by_coordinate_system(clouds):
        lows, highs = _compute_metric_bounds([clouds[index] for index in frame_indices])
        for members in _find_neighbor_groups(lows[:, :2], highs[:, :2]):
            cloud_indices = sorted((frame_indices[member] for member in members), key=lambda i: -_get_count(clouds[i]))
            site_lows, site_highs = _compute_metric_bounds([clouds[index] for index in cloud_indices])
            reference = clouds[cloud_indices[0]]
            low = site_lows.min(axis=0)
            origin = np.array(reference["sample"]["origin"])
            sites.append(Site(sorted(cloud_indices), origin, np.array(reference["to_meters"]), -low))
            sizes.append((site_highs.max(axis=0) - low)[:2])
    order = sorted(range(len(sites)), key=lambda index: sites[index].cloud_indices)
    corners = _pack_boxes(np.reshape([sizes[index] for index in order], (-1, 2)))
    return [
        sites[index]._replace(offset=sites[index].offset + np.append(corner, 0))
        for index, corner in zip(order, corners, strict=True)
    ]


def _group_by_coordinate_system(clouds: list[CloudSummary]) -> list[list[int]]:
    """Returns groups of indices into `clouds`, within which coordinates are comparable. The largest sample is first."""
    groups = []
    indices_by_system: dict[tuple[object, ...], list[int]] = {}
    for index, cloud in sorted(enumerate(clouds), key=lambda item: -_get_count(item[1])):
        if not _get_count(cloud):
            continue
        if not cloud["has_position"]:
            groups.append([index])
            continue
        distance = np.linalg.norm((np.array(cloud["to_meters"]) @ cloud["sample"]["origin"])[:2])
        is_georeferenced = cloud["crs"] == GEOGRAPHIC_CRS or bool(distance > _MIN_GEOREFERENCED_DISTANCE)
        up_axis = int(np.abs(cloud["to_meters"][2]).argmax())
        indices_by_system.setdefault((is_georeferenced, cloud["crs"], up_axis), []).append(index)
    for (has_georeference, *_), indices in indices_by_system.items():
        if not has_georeference and _has_overlap([clouds[index] for index in indices]):
            groups += [[index] for index in indices]
        else:
            groups.append(indices)
    return groups


def _get_count(cloud: CloudSummary) -> int:
    return cloud["sample"]["count"]


def _compute_metric_bounds(clouds: list[CloudSummary]) -> tuple[Array, Array]:
    """Returns the (F, 3) minimum and maximum corners of F `clouds`, in metres from the origin of the first."""
    origins = np.array([cloud["sample"]["origin"] for cloud in clouds])
    extents = MAX_COORDINATE * np.array([cloud["sample"]["step"] for cloud in clouds])
    unit_corners = np.array(list(itertools.product((0, 1), repeat=3)))
    corners = (origins - origins[0] + unit_corners[:, None] * extents) @ np.transpose(clouds[0]["to_meters"])
    return corners.min(axis=0), corners.max(axis=0)


def _has_overlap(clouds: list[CloudSummary]) -> bool:
    """Returns whether the horizontal boxes of any two `clouds` overlap by more than `_MAX_OVERLAP_FRACTION`."""
    lows, highs = (corners[:, :2] for corners in _compute_metric_bounds(clouds))
    areas = (highs - lows).prod(axis=1)
    for index in range(1, len(clouds)):
        sides = np.minimum(highs[:index], highs[index]) - np.maximum(lows[:index], lows[index])
        if (sides.clip(min=0).prod(axis=1) > _MAX_OVERLAP_FRACTION * np.minimum(areas[:index], areas[index])).any():
            return True
    return False


def _find_neighbor_groups(lows: Array, highs: Array) -> list[list[int]]:
    """Returns the connected components of boxes with (F, 2) corners. Neighbours are at most 1.5 box sizes apart."""
    sizes = (highs - lows).max(axis=1)
    unvisited_mask = np.ones(len(lows), bool)
    groups = []
    while unvisited_mask.any():
        members = [int(unvisited_mask.argmax())]
        unvisited_mask[members] = False
        for index in members:  # A breadth-first search: the list grows during the iteration.
            gaps = np.maximum(lows - highs[index], lows[index] - highs).max(axis=1)
            neighbors = np.flatnonzero(unvisited_mask & (gaps <= 1.5 * np.maximum(sizes, sizes[index])))
            unvisited_mask[neighbors] = False
            members += neighbors.tolist()
        groups.append(members)
    return groups


def _pack_boxes(sizes: Array) -> Array:
    """Returns the (S, 2) minimum corners of boxes with (S, 2) `sizes`, in rows from the top left."""
    corners = np.zeros_like(sizes)
    if not len(sizes):
        return corners
    padding = _PADDING_FRACTION * np.median(sizes.max(axis=1)) or 1.0
    max_row_width = math.sqrt(_PLAN_ASPECT_RATIO * (sizes + padding).prod(axis=1).sum())
    left = top = row_height = 0.0
    for index, (width, height) in enumerate(sizes):
        if left and left + width / 2 > max_row_width:
            top -= row_height + padding
            left = row_height = 0.0
        corners[index] = left, top - height
        left += width + padding
        row_height = max(row_height, height)
    return corners
