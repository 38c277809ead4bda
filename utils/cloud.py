"""The point cloud type and the units of its coordinates."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyproj

Array = NDArray[Any]

UNLABELLED = -1


@dataclasses.dataclass(frozen=True)
class Units:
    """The units of a cloud's coordinates.

    Attributes:
        horizontal: Metres per unit of x and y, or None if they are degrees of longitude and latitude.
        vertical: Metres per unit of z.
        projection: The projected CRS of x and y, if known. Its scale factor relates map distance to ground distance.
    """

    horizontal: float | None
    vertical: float
    projection: pyproj.CRS | None = dataclasses.field(default=None, compare=False, repr=False)


# The units of a file that declares a CRS from which no unit can be read. Conversion to metres refuses them.
UNREADABLE_UNITS = Units(math.nan, math.nan)


@dataclasses.dataclass(frozen=True)
class Cloud:
    """The attributes of N points, independent of any file format.

    Attributes:
        xyz: (N, 3) float64 coordinates. A point with a non-finite coordinate has no position.
        rgb: (N, 3) colour in 0-255.
        labels: (N,) integer class codes.
        intensity: (N,) on any scale.
        returns: (N, 2) the return number, and the number of returns of the pulse or 0 if that is unknown.
        units: The units of `xyz`, or None if the source declares none.
    """

    xyz: Array
    rgb: Array | None = None
    labels: Array | None = None
    intensity: Array | None = None
    returns: Array | None = None
    units: Units | None = None

    def __len__(self) -> int:
        return len(self.xyz)

    def get_arrays(self) -> dict[str, Array]:
        """Returns the per-point arrays that are present, by attribute name."""
        return {name: value for name, value in vars(self).items() if hasattr(value, "shape")}

    def select(self, point_indices: Array) -> Cloud:
        """Returns a copy of the points at `point_indices` (M,)."""
        arrays: dict[str, Any] = {name: value.take(point_indices, axis=0) for name, value in self.get_arrays().items()}
        return dataclasses.replace(self, **arrays)
