"""Conversion of a cloud's coordinates to metres on the ground, with z up."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from pointseg.utils.cloud import Array, Cloud, Units
from pointseg.utils.errors import InputError
from pointseg.utils.geometry.cloud_statistics import sample_point_indices

if TYPE_CHECKING:
    import pyproj

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us_ft": 1200 / 3937}
UP_AXES = ("z", "y")
METRES = Units(1.0, 1.0)

# A projection whose scale factor is this close to 1 is not corrected. UTM and national grids are within it.
_SCALE_FACTOR_TOLERANCE = 0.005
# The correction is rounded so that it rarely depends on exactly which points were sampled.
_SCALE_FACTOR_DECIMALS = 4
_AREA_OF_USE_BUFFER_DEGREES = 5.0


def convert_to_metres(
    cloud: Cloud, source: str, units: str | None = None, up_axis: str | None = None, sample: Cloud | None = None
) -> Cloud:
    """Returns `cloud` in metres with z up. Coordinates whose units are not declared are left unscaled.

    Args:
        cloud: Points in the units of their file.
        source: The name of the cloud in error messages.
        units: A key of `METRES_PER_UNIT`. It overrides `cloud.units`, including any projection.
        up_axis: "z" (the default) or "y".
        sample: Unconverted points whose median is the reference for degrees and for a projection's scale factor.
            Parts of one cloud share one coordinate frame if each is converted with the same `sample`.

    Raises:
        InputError: An argument is invalid, or the CRS is unreadable or contradicts the coordinates.
    """
    if units not in (None, *METRES_PER_UNIT):
        raise InputError(f"units must be one of {', '.join(METRES_PER_UNIT)}; received {units!r}")
    if up_axis not in (None, *UP_AXES):
        raise InputError(f"up_axis must be z or y; received {up_axis!r}")
    scale = Units(METRES_PER_UNIT[units], METRES_PER_UNIT[units]) if units else cloud.units or METRES
    if math.isnan(scale.vertical):
        raise InputError(f"{source}: its CRS record cannot be parsed, so its units are unknown; specify --units")

    xyz = _rotate_to_z_up(cloud.xyz, up_axis)
    center = None
    if scale.horizontal is None or scale.projection is not None:
        sample_xyz = cloud.xyz[sample_point_indices(len(cloud))] if sample is None else sample.xyz
        center = _compute_median_xy(_rotate_to_z_up(sample_xyz, up_axis))

    if scale.horizontal is None:
        xyz = np.column_stack([*_project_degrees(xyz[:, 0], xyz[:, 1], center, source), xyz[:, 2] * scale.vertical])
    elif center and (matrix := _compute_ground_matrix(scale.projection, scale.horizontal, center)) is not None:
        # Element-wise, because a matrix product's rounding may depend on the number of points.
        ground_xy = [xyz[:, 0] * x_weight + xyz[:, 1] * y_weight for x_weight, y_weight in matrix]
        xyz = np.column_stack([*ground_xy, xyz[:, 2] * scale.vertical])
    elif scale != METRES:
        xyz = xyz * (scale.horizontal, scale.horizontal, scale.vertical)
    return dataclasses.replace(cloud, xyz=xyz, units=METRES if units or cloud.units else None)


def _rotate_to_z_up(xyz: Array, up_axis: str | None) -> Array:
    """Rotates `xyz` (N, 3) about x if `up_axis` is "y". Swapping y and z alone would mirror the cloud."""
    return xyz[:, [0, 2, 1]] * (1, -1, 1) if up_axis == "y" else xyz


def _compute_median_xy(xyz: Array) -> tuple[float, float] | None:
    """Returns the median x and y of `xyz` (N, 3), or None if no point has finite values of both."""
    xy = xyz[np.isfinite(xyz[:, 0] + xyz[:, 1]), :2]
    if not len(xy):
        return None
    x, y = np.quantile(xy, 0.5, axis=0, method="lower")
    return float(x), float(y)


def _project_degrees(
    longitude: Array, latitude: Array, center: tuple[float, float] | None, source: str
) -> tuple[Array, Array]:
    """Returns (N,) eastings and northings in metres, on the plane tangent to the ellipsoid at `center` (degrees)."""
    import pyproj

    has_position = np.isfinite(longitude + latitude)
    if center is None or not has_position.any():
        return longitude, latitude
    max_longitude = np.abs(longitude[has_position]).max()
    max_latitude = np.abs(latitude[has_position]).max()
    if max_latitude > 90 or max_longitude > 360:
        raise InputError(
            f"{source}: its CRS is in degrees, but |x| reaches {max_longitude:g} and |y| {max_latitude:g}; "
            "specify --units"
        )
    projection = pyproj.Proj(proj="sterea", ellps="WGS84", lon_0=center[0], lat_0=center[1])
    easting, northing = projection(longitude, latitude)
    return np.asarray(easting), np.asarray(northing)


@functools.lru_cache(maxsize=16)  # The chunks of a streamed file repeat one call.
def _compute_ground_matrix(crs: pyproj.CRS, metres_per_unit: float, center: tuple[float, float]) -> Array | None:
    """Computes the linear map from projected coordinates to ground metres near `center`.

    The map is the square root of the projection's metric tensor: it has no rotation, and it also corrects
    projections that are not conformal.

    Args:
        crs: A projected CRS.
        metres_per_unit: The length of its unit.
        center: x and y in that unit.

    Returns:
        A symmetric (2, 2) matrix, or None if the distortion is negligible or `crs` does not apply at `center`.
    """
    import pyproj

    step_metres = 100.0
    x, y = (center + np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * step_metres / metres_per_unit).T
    try:
        longitude, latitude = pyproj.Proj(crs)(x, y, inverse=True)
    except pyproj.exceptions.ProjError:  # PROJ does not implement every projection method that WKT can name.
        return None
    origins = np.full(3, longitude[0]), np.full(3, latitude[0])
    distances = pyproj.Geod(ellps="WGS84").inv(*origins, longitude[1:], latitude[1:])[2]
    if not (distances > 0).all():  # Also true for NaN.
        return None
    along_x, along_y, along_diagonal = (distances / step_metres) ** 2
    cross_term = (along_diagonal - along_x - along_y) / 2
    eigenvalues, eigenvectors = np.linalg.eigh([[along_x, cross_term], [cross_term, along_y]])
    scales = np.sqrt(np.abs(eigenvalues))
    if np.abs(scales - 1).max() <= _SCALE_FACTOR_TOLERANCE or not _is_in_area_of_use(crs, longitude[0], latitude[0]):
        return None
    matrix: Array = ((eigenvectors * scales) @ eigenvectors.T).round(_SCALE_FACTOR_DECIMALS) * metres_per_unit
    return matrix


def _is_in_area_of_use(crs: pyproj.CRS, longitude: float, latitude: float) -> bool:
    """Returns False for a position far outside the region of `crs`, as when a tile was moved to a local origin."""
    import pyproj

    epsg_code = None if crs.area_of_use else crs.to_epsg()
    area = (pyproj.CRS.from_epsg(epsg_code) if epsg_code else crs).area_of_use
    if area is None:
        return True
    buffer = _AREA_OF_USE_BUFFER_DEGREES
    width = area.east - area.west + (360 if area.east < area.west else 0)
    in_longitude_range = (longitude - area.west + buffer) % 360 <= width + 2 * buffer
    return bool(in_longitude_range and area.south - buffer <= latitude <= area.north + buffer)
