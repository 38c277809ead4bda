"""Detects that a cloud without a CRS has other units, another up axis or another kind of scene than a model expects.

A cloud is refused only on positive evidence. docs/reference/scale_check.md has the measured rates and the limits.
"""

import dataclasses
import logging
import math

import numpy as np

from pointseg.data_prep.features.scale_evidence import (
    RoomProfile,
    measure_canopy,
    measure_large_roofs,
    measure_room,
)
from pointseg.data_prep.features.scan_kind import (
    MAX_INDOOR_HEIGHT,
    MIN_PARTIAL_ROOM_HEIGHT,
    MIN_POINT_COUNT,
    MIN_ROOM_DENSITY,
    CloudSample,
    is_room,
    is_terrain,
)
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.geometry.cloud_statistics import (
    CloudStatistics,
    find_outliers,
)
from pointseg.utils.units import METRES_PER_UNIT

_logger = logging.getLogger(__name__)

_MAX_HEIGHT_RATIO = 2.6  # Of a cloud's height to the training data's. Feet read as metres give 3.28.
_MAX_DENSITY_RATIO = 5  # Of the training data's density to a cloud's. Feet read as metres give 10.8.

_ROOM_HEIGHTS = (2.1, MAX_INDOOR_HEIGHT)  # Metres, from the floor to the top of a scan.
_MAX_USUAL_ROOM_HEIGHT = 3.3
_MIN_TABLE_FRACTION = 0.005  # Of a room's patches.

_MAX_ELEVATION = 9000  # Metres.
_MIN_GEOREFERENCED_NORTHING = 30_000  # More than any elevation in feet.
_MAX_NORTHING = 10_100_000  # Metres: from the equator to a pole.
_USUAL_TREE_HEIGHT = 20  # Metres.
_MIN_TILE_SIZE_IN_FEET = 100
_MAX_DENSITY_IN_FEET = 10  # Points per square foot; 108 per square metre.
_MIN_FACET_SIZE_IN_FEET = 8
_MAX_TREE_HEIGHT_IN_FEET = 130  # A cloud with anything taller may as well be skyscrapers in metres.


@dataclasses.dataclass(frozen=True)
class TrainingDataStatistics:
    """The scale of a model's training data."""

    height: float  # Of the taller objects, in metres.
    density: float  # Points per square metre.
    block_size: float  # Metres.

    @property
    def is_indoor(self) -> bool:
        return self.height <= MAX_INDOOR_HEIGHT


def validate_scale(
    sample: CloudSample, expected: TrainingDataStatistics, source: str, check_units: bool, check_up: bool
) -> None:
    """Raises InputError if a cloud is clearly not in metres with z up, or is not the model's kind of scene.

    Args:
        sample: Of the cloud.
        expected: The scale of the training data.
        source: The cloud's name in messages.
        check_units: Whether to validate the units. If not, another kind of scene is only a warning.
        check_up: Whether to validate the up axis.
    """
    if len(sample.subsample) < MIN_POINT_COUNT:
        return
    statistics = sample.statistics
    if check_units:
        _require_no_degrees(sample.subsample, statistics, source)
    y_up_message = (
        f"{source}: y seems to be its vertical axis; give --up_axis=y, or --up_axis=z if z is (see also --units)"
    )
    if check_up and not expected.is_indoor and _is_y_up_terrain(sample):  # With y up, terrain resembles a wall.
        raise InputError(y_up_message)
    if mismatch := _describe_scene_mismatch(sample, expected):
        if check_units:
            raise InputError(f"{source}: {mismatch}")
        _logger.warning("%s: %s", source, mismatch)
    if check_up and expected.is_indoor and _is_y_up_room(sample):
        raise InputError(y_up_message)
    if not check_units:
        return
    describe_units = _describe_room_units if expected.is_indoor else _describe_terrain_units
    if mismatch := describe_units(sample, expected):
        raise InputError(f"{source}: as metres {mismatch}, or --units=m if it is in metres (see also --up_axis)")


def describe_scale_mismatch(statistics: CloudStatistics, expected: TrainingDataStatistics) -> str | None:
    """Returns a clause that contrasts a cloud's `statistics` with the `expected` ones, or None if they are similar."""
    is_tall = statistics.height > _MAX_HEIGHT_RATIO * expected.height
    is_sparse = statistics.density < expected.density / _MAX_DENSITY_RATIO
    has_isolated_points = statistics.density * expected.block_size**2 < 0.05
    is_too_small = 0 < statistics.extent.max() < expected.block_size / 2
    is_mismatch = (is_tall and is_sparse) or has_isolated_points or is_too_small
    if len(statistics.point_indices) < MIN_POINT_COUNT or not is_mismatch:
        return None
    return _format_statistics(statistics, expected)


def require_linear_units(xyz: Array, statistics: CloudStatistics, source: str) -> None:
    """Raises InputError, naming `source`, if x and y of `xyz` (N, 3) are in degrees while z is a length."""
    _require_no_degrees(xyz[statistics.point_indices], statistics, source)


def _require_no_degrees(inlier_xyz: Array, statistics: CloudStatistics, source: str) -> None:
    is_narrow = 0 < 100 * statistics.extent[:2].max() < statistics.extent[2]
    if len(inlier_xyz) >= MIN_POINT_COUNT and is_narrow and np.abs(inlier_xyz[:, :2]).max() <= 360:
        raise InputError(
            f"{source}: x and y seem to be degrees, but it has no CRS; project it, or give its --units and --up_axis"
        )


def _format_statistics(statistics: CloudStatistics, expected: TrainingDataStatistics) -> str:
    return (
        f"it is {statistics.height:,.1f} high with {statistics.density:.3g} points per square metre, "
        f"but the model knows {expected.height:,.1f} and {expected.density:,.1f}"
    )


def _format_unit_advice(statistics: CloudStatistics, expected: TrainingDataStatistics) -> str:
    """Returns advice that names the unit which brings the cloud's height, or else density, closest to `expected`."""
    scale_ratio = statistics.height / expected.height or math.sqrt(expected.density / statistics.density)
    unit = min(("ft", "cm", "mm"), key=lambda name: abs(math.log(scale_ratio * METRES_PER_UNIT[name])))
    return f"try --units={unit}" if scale_ratio > 1 else "give its --units"


def _describe_scene_mismatch(sample: CloudSample, expected: TrainingDataStatistics) -> str | None:
    """Returns a message if an airborne model received a room or an indoor model received terrain; otherwise None."""
    statistics = sample.statistics
    if expected.is_indoor:
        is_sparse = 0.05 < statistics.density < expected.density / _MAX_DENSITY_RATIO
        if expected.density >= MIN_ROOM_DENSITY and is_sparse and is_terrain(sample):
            length, width = statistics.extent[:2]
            return (
                f"looks like an airborne scan ({length:,.0f} by {width:,.0f} with {statistics.density:.3g} points per "
                "square metre, and no walls), but the model is for indoor scans; use the preset aerial or drone"
            )
        return None
    for unit, metres_per_unit in METRES_PER_UNIT.items():
        density = statistics.density / metres_per_unit**2
        height = statistics.height * metres_per_unit
        is_dense = density > max(MIN_ROOM_DENSITY, _MAX_DENSITY_RATIO * expected.density)
        # Read in another unit, a street or a tower in metres has the height of a room, but it has no ceiling.
        if (
            is_dense
            and MIN_PARTIAL_ROOM_HEIGHT < height < _ROOM_HEIGHTS[1]
            and is_room(sample, needs_ceiling=unit != "m")
        ):
            return (
                f"looks like an indoor scan ({height:.1f} m high with {density:,.0f} points per square metre, and "
                "walls), but the model is for outdoor scans; use the preset indoor"
            )
    return None


def _is_y_up_terrain(sample: CloudSample) -> bool:
    """Tests whether z is a northing or, in local coordinates, most surfaces face y and almost none is level."""
    distances = np.abs(np.median(sample.subsample[:1000], axis=0))
    _, y_is_northing, z_is_northing = distances > np.maximum(_MIN_GEOREFERENCED_NORTHING, 3 * sample.statistics.extent)
    if y_is_northing != z_is_northing:
        return bool(z_is_northing)
    if not sample.has_patches:
        return False
    patches = sample.patches
    normal_tensor = patches.normals.T @ patches.normals / len(patches.normals)
    dominant_normal = np.linalg.eigh(normal_tensor).eigenvectors[:, -1]
    faces_y = abs(dominant_normal[1]) > math.cos(math.radians(25)) and normal_tensor[1, 1] > 1.5 * normal_tensor[2, 2]
    # A cliff or a facade that faces y stands on level ground.
    has_level_ground = patches.compute_facing_fraction(2) > max(0.03, patches.compute_facing_fraction(1) / 8)
    return bool(faces_y and not has_level_ground)


def _is_y_up_room(sample: CloudSample) -> bool:
    """Tests whether the floor, the furniture and the height of a room fit y better than z."""
    if not sample.has_patches:
        return False
    patches = sample.patches
    y_up, z_up = measure_room(patches, 1), measure_room(patches, 2)
    if not _ROOM_HEIGHTS[0] < y_up.height < _ROOM_HEIGHTS[1]:
        return False
    y_fraction, z_fraction = patches.compute_facing_fraction(1), patches.compute_facing_fraction(2)
    if y_fraction > 0.1 and z_fraction < y_fraction / 10:  # The room is rotated about y, so nothing faces z.
        return True
    if z_fraction > 0.1 and y_fraction < z_fraction / 4:
        return False
    has_y_up_tables = y_up.table_fraction > max(z_up.table_fraction, _MIN_TABLE_FRACTION)
    if not has_y_up_tables and z_up.height < _MAX_USUAL_ROOM_HEIGHT:
        return False  # Shelves along one wall of a partial scan resemble furniture on a floor.
    # A corridor is often higher than it is wide, so its height is weaker evidence.
    is_corridor = sample.statistics.extent[0] > 2.5 * sample.statistics.extent[1:].max()
    height_tolerance = 3.0 if is_corridor else 1.0
    return _score_up_axis(y_up, height_tolerance) > _score_up_axis(z_up, height_tolerance) + 0.25


def _score_up_axis(room: RoomProfile, height_tolerance: float) -> float:
    """Rewards furniture on the floor, and penalises a height up to `height_tolerance` metres above the usual."""
    excess_height = max(room.height - _MAX_USUAL_ROOM_HEIGHT, 0)
    return room.furniture_skew + min(room.table_fraction / 0.03, 1) / 2 - min(excess_height / height_tolerance, 1) / 2


def _describe_room_units(sample: CloudSample, expected: TrainingDataStatistics) -> str | None:
    """Returns the evidence that a room is not in metres, with advice; or None."""
    statistics = sample.statistics
    if sample.has_patches:
        in_metres, in_feet = (measure_room(sample.patches, 2, METRES_PER_UNIT[unit]) for unit in ("m", "ft"))
        if _ROOM_HEIGHTS[0] < in_feet.height < _ROOM_HEIGHTS[1] and in_metres.height > 2 * expected.height:
            min_skew = 0 if in_metres.table_fraction > _MIN_TABLE_FRACTION else 0.3
            if in_metres.furniture_skew > max(in_feet.furniture_skew, min_skew) or in_feet.table_cover > 0.6:
                return None  # A furnished hall, or several storeys: a table in feet is as high as a ceiling in metres.
            if in_feet.table_fraction > _MIN_TABLE_FRACTION and in_feet.furniture_skew > 0:
                return f"it is {in_metres.height:.1f} high, with table tops at about 2.5; try --units=ft"
    mismatch = describe_scale_mismatch(statistics, expected)
    return mismatch and f"{mismatch}; {_format_unit_advice(statistics, expected)}"


def _describe_terrain_units(sample: CloudSample, expected: TrainingDataStatistics) -> str | None:
    """Returns the evidence that an outdoor cloud is not in metres, with advice; or None."""
    statistics = sample.statistics
    density_ratio = statistics.density / expected.density
    height_ratio = statistics.height / expected.height
    if density_ratio < (1 / 500 if height_ratio > _MAX_HEIGHT_RATIO else 1 / 2000):
        unit = "mm" if (height_ratio > 200 and density_ratio < 2e-5) or density_ratio < 2e-6 else "cm"
        return f"{_format_statistics(statistics, expected)}; try --units={unit}"
    if 0 < statistics.extent.max() < expected.block_size / 2 and density_ratio > 200:
        return f"{_format_statistics(statistics, expected)}; give its --units"
    if statistics.extent[:2].max() < _MIN_TILE_SIZE_IN_FEET or statistics.density > _MAX_DENSITY_IN_FEET:
        return None
    xyz = sample.xyz.compress(np.isfinite(sample.xyz @ np.ones(3)), axis=0)
    xyz = np.asfortranarray(xyz.compress(~find_outliers(xyz, sample.subsample[:4000]), axis=0))
    x, y, z = np.median(sample.subsample[:1000], axis=0)
    has_utm_coordinates = 160_000 < x < 840_000 and 2_200_000 < y < _MAX_NORTHING
    canopy = measure_canopy(xyz, statistics.area)

    # The tallest canopy that is plausible in metres. Feet read as metres are sparser, so it rises with the density.
    height_limit = 1.5 * max(expected.height, _USUAL_TREE_HEIGHT) * max(statistics.density / 3, 1) ** 0.5
    if y > _MAX_NORTHING or z > _MAX_ELEVATION or density_ratio < 1 / 100:
        # Where x can be a northing, y may be an easting in metres that starts with its zone number.
        height_limit /= 1.5 if x > 2_800_000 else 2.5
    elif canopy.max_height > _MAX_TREE_HEIGHT_IN_FEET:
        height_limit = math.inf
    elif has_utm_coordinates or canopy.cover > 0.5:  # The tallest forests have a closed canopy.
        height_limit *= 2.2 if statistics.density < 1 else 3
    advice = f"with {statistics.density:.3g} points per square metre; try --units=ft"
    if canopy.cover > 0.01 and canopy.height > height_limit:
        return f"its trees are {canopy.height:.0f} high, {advice}"
    if not has_utm_coordinates and density_ratio < 2 and _has_houses_in_feet(xyz, statistics.area):
        return f"its houses have roof facets over {_MIN_FACET_SIZE_IN_FEET} wide, {advice}"
    return None


def _has_houses_in_feet(xyz: Array, area: float) -> bool:
    """Tests for several roofs whose facets are usual in feet. In metres, only churches and a few halls have them."""
    side = float(np.clip(math.sqrt(10 * area / len(xyz)), _MIN_FACET_SIZE_IN_FEET, 1.5 * _MIN_FACET_SIZE_IN_FEET))
    roofs = measure_large_roofs(xyz, side)
    return roofs.cover > 0.003 and roofs.count >= 2 and 10 <= roofs.cell_count <= 16 * roofs.count
