"""Spatially even samples of labelled points, compressed for the report's viewer."""

import base64
import math
import zlib
from typing import TypedDict

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.geometry.voxels import voxelize

MAX_COORDINATE = 2**16 - 1
_COORDINATE_BYTES = 6
_SPACING_QUANTILE = 0.75  # Above the median, so that points drawn at this size cover the sparser surfaces too.
_MAX_CANDIDATES_PER_POINT = 8  # Larger inputs are first subsampled at random, which bounds the cost of sorting.


class PointSample(TypedDict):
    """M points in Morton order. Completion markers store this object, and assets/scene.js decodes it.

    Attributes:
        count: M.
        origin: The file's coordinates of the quantized position (0, 0, 0).
        step: The size of one quantization step on each axis, in the file's units.
        spacing: The typical distance between neighbouring points, in metres.
        attributes: The names of the per-point bytes.
        data: Base64 of zlib-compressed (6 + len(attributes), M) bytes. The rows are the low bytes, then the high
            bytes, of the differences between consecutive uint16 x, y and z, followed by the attributes.
    """

    count: int
    origin: list[float]
    step: list[float]
    spacing: float
    attributes: list[str]
    data: str


def select_even_sample(xyz: Array, max_count: int) -> Array:
    """Returns the indices of at most `max_count` of the finite points `xyz` (N, 3), in Morton order.

    A constant stride along that order leaves smaller gaps in a surface than a random sample does.
    """
    candidates = np.arange(len(xyz))
    if not len(xyz):
        return candidates
    if len(xyz) > _MAX_CANDIDATES_PER_POINT * max_count:
        candidates = np.random.default_rng(0).choice(len(xyz), _MAX_CANDIDATES_PER_POINT * max_count, replace=False)
    offsets = xyz[candidates] - xyz[candidates].min(axis=0)
    to_grid = np.eye(3) * MAX_COORDINATE / (offsets.max() or 1)
    order = voxelize(offsets.astype(np.float64), to_grid, np.zeros(3)).members
    point_indices: Array = candidates[order[_compute_strided_indices(len(order), max_count)]]
    return point_indices


def encode_sample(file_xyz: Array, metric_xyz: Array, attributes: dict[str, Array]) -> PointSample:
    """Quantizes and compresses M points that are in Morton order.

    Args:
        file_xyz: (M, 3) finite coordinates, as in the file.
        metric_xyz: (M, 3) the same points in metres.
        attributes: (M,) uint8 values by name.
    """
    origin = file_xyz.min(axis=0) if len(file_xyz) else np.zeros(3)
    step = (file_xyz - origin).max(axis=0, initial=0) / MAX_COORDINATE
    quantized = np.rint((file_xyz - origin) / np.where(step > 0, step, 1)).astype(np.uint16)
    distances = np.linalg.norm(np.diff(metric_xyz, axis=0), axis=1)
    distances = distances[distances > 0]
    return PointSample(
        count=len(file_xyz),
        origin=origin.tolist(),
        step=step.tolist(),
        spacing=float(np.quantile(distances, _SPACING_QUANTILE)) if len(distances) else 0.0,
        attributes=list(attributes),
        data=_compress_rows(quantized.T, np.array(list(attributes.values()), np.uint8)),
    )


def decode_sample(sample: PointSample) -> tuple[Array, dict[str, Array]]:
    """Returns the (M, 3) coordinates of `sample` in its file's units, and its (M,) attributes by name."""
    quantized, attribute_rows = _decompress_rows(sample)
    return quantized.T * sample["step"] + sample["origin"], dict(zip(sample["attributes"], attribute_rows, strict=True))


def reduce_sample(sample: PointSample, max_count: int) -> PointSample:
    """Returns at most `max_count` evenly spread points of `sample`."""
    if sample["count"] <= max_count:
        return sample
    quantized, attribute_rows = _decompress_rows(sample)
    indices = _compute_strided_indices(sample["count"], max_count)
    return sample | {
        "count": max_count,
        "spacing": sample["spacing"] * math.sqrt(sample["count"] / max_count),
        "data": _compress_rows(quantized[:, indices], attribute_rows[:, indices]),
    }


def _compute_strided_indices(count: int, max_count: int) -> Array:
    return np.arange(count) if count <= max_count else np.arange(max_count) * count // max_count


def _compress_rows(quantized: Array, attribute_rows: Array) -> str:
    """Encodes (3, M) uint16 coordinates and (A, M) uint8 attributes. The differences wrap around modulo 2**16."""
    differences = np.diff(quantized, prepend=np.uint16(0))
    rows = np.concatenate([differences.astype(np.uint8), (differences >> 8).astype(np.uint8), attribute_rows])
    return base64.b64encode(zlib.compress(rows.tobytes(), level=3)).decode()


def _decompress_rows(sample: PointSample) -> tuple[Array, Array]:
    content = np.frombuffer(zlib.decompress(base64.b64decode(sample["data"])), np.uint8)
    rows = content.reshape(_COORDINATE_BYTES + len(sample["attributes"]), sample["count"])
    differences = rows[:3] | rows[3:_COORDINATE_BYTES].astype(np.uint16) << 8
    return differences.cumsum(axis=1, dtype=np.uint16), rows[_COORDINATE_BYTES:]
