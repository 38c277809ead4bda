"""A room's walls and free space, in which the other modules find positions for objects."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pointseg.data_prep.synthetic.interior.materials import Material
from pointseg.data_prep.synthetic.interior.scene import Frame, Interval, Size, center_interval

_ATTEMPT_COUNT = 12
_TOLERANCE = 1e-3  # Metres by which rectangles may overlap, so that objects can touch.


class Rectangle(NamedTuple):
    """An axis-aligned rectangle. On a wall, `x` runs along the wall and `y` is the height."""

    x: Interval
    y: Interval

    def has_overlap(self, other: Rectangle) -> bool:
        return (
            self.x[0] + _TOLERANCE < other.x[1]
            and other.x[0] + _TOLERANCE < self.x[1]
            and self.y[0] + _TOLERANCE < other.y[1]
            and other.y[0] + _TOLERANCE < self.y[1]
        )

    def contains_rectangle(self, other: Rectangle) -> bool:
        return all(
            outer[0] - _TOLERANCE <= inner[0] and inner[1] <= outer[1] + _TOLERANCE
            for outer, inner in zip(self, other, strict=True)
        )

    def subtract_holes(self, holes: Sequence[Rectangle]) -> Iterator[Rectangle]:
        """Yields disjoint rectangles that cover this one except for `holes`."""
        holes = sorted(filter(self.has_overlap, holes), key=lambda hole: hole.y)
        cuts = {min(max(x, self.x[0]), self.x[1]) for hole in holes for x in hole.x}
        for x in itertools.pairwise(sorted({*self.x, *cuts})):
            start = self.y[0]
            for hole in holes:
                if hole.x[0] < sum(x) / 2 < hole.x[1]:
                    if hole.y[0] > start:
                        yield Rectangle(x, (start, hole.y[0]))
                    start = max(start, hole.y[1])
            if start < self.y[1]:
                yield Rectangle(x, (start, self.y[1]))


@dataclasses.dataclass
class Wall:
    """One face of a wall. Its frame starts at its end on the floor, with x along it and y into the room."""

    frame: Frame
    length: float
    holes: list[Rectangle] = dataclasses.field(default_factory=list)
    occupied: list[Rectangle] = dataclasses.field(default_factory=list)  # No object can be mounted on these.
    is_shared: bool = False  # With another room.
    has_door: bool = False

    def is_free(self, area: Rectangle) -> bool:
        is_inside = area.x[0] >= -_TOLERANCE and area.x[1] <= self.length + _TOLERANCE
        return is_inside and not any(map(area.has_overlap, self.occupied))

    def draw_position(self, width: float, corner_probability: float, margin: float = 0.0) -> float:
        """Returns the middle of an object of `width`, which may be `margin` from one of the wall's ends."""
        sampler, ends = self.frame.sampler, (margin + width / 2, self.length - margin - width / 2)
        return sampler.choice(ends) if sampler.draw_bool(corner_probability) else sampler.uniform(*ends)


class Style(NamedTuple):
    """What the rooms of one building have in common."""

    is_home: bool
    wall_thickness: float
    door_height: float
    paint: Material
    flooring: Material
    laminate: Material
    door_leaf: Material
    door_frame: Material


@dataclasses.dataclass
class Room:
    """A rectangular room. Blocks in its corners give it other outlines.

    Attributes:
        frame: The scene's frame.
        kind: A key of `FURNISHERS`.
        bounds: The floor, between the faces of the walls.
        walls: The four sides anticlockwise from that of the lowest y, then the faces of any corner blocks.
        footprints: The areas of the floor that objects or their clearances occupy.
        clutter_level: A factor on the number of small objects.
    """

    frame: Frame
    kind: str
    bounds: Rectangle
    height: float
    style: Style
    paint: Material
    clutter_level: float
    walls: list[Wall] = dataclasses.field(default_factory=list)
    footprints: list[Rectangle] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        (left, right), (front, back) = self.bounds
        for side, corner in enumerate([(left, front), (right, front), (right, back), (left, back)]):
            length = back - front if side % 2 else right - left
            self.walls.append(Wall(self.frame.move_origin(*corner, yaw=side * math.pi / 2), length))

    @property
    def area(self) -> float:
        return self.walls[0].length * self.walls[1].length

    @property
    def surface_area(self) -> float:
        """Of the floor, the ceiling and the walls."""
        return 2 * self.area + self.height * sum(wall.length for wall in self.walls[:4])

    def is_free(self, footprint: Rectangle) -> bool:
        return self.bounds.contains_rectangle(footprint) and not any(map(footprint.has_overlap, self.footprints))

    def reserve_floor(self, frame: Frame, x: Interval, y: Interval) -> bool:
        """Occupies the floor under the rectangle `x`, `y` of `frame` if it is free; returns whether it was."""
        footprint = compute_footprint(frame, x, y)
        if is_free := self.is_free(footprint):
            self.footprints.append(footprint)
        return is_free

    def reserve_wall_position(self, wall: Wall, position: float, size: Size, gap: float = 0.02) -> Frame | None:
        """Returns the frame of an object of `size` that stands `gap` from `wall`, or None if that space is taken."""
        frame, area = wall.frame.move_origin(position, gap), Rectangle(center_interval(size[0], position), (0, size[2]))
        if not (wall.is_free(area) and self.reserve_floor(frame, center_interval(size[0]), (0, size[1]))):
            return None
        wall.occupied.append(area)
        return frame

    def allocate_wall_position(self, size: Size) -> Frame | None:
        """Returns the frame of an object of `size` with its back to a random wall, or None if no space was found."""
        sampler = self.frame.sampler
        for wall in self._draw_walls():
            position = wall.draw_position(size[0], 0.35, margin=sampler.uniform(0.01, 0.1))
            if frame := self.reserve_wall_position(wall, position, size, sampler.draw_log_uniform(0.01, 0.12)):
                return frame
        return None

    def allocate_floor_position(self, width: float, depth: float, clearance: float = 0.0) -> Frame | None:
        """Returns the frame of a free-standing object with `clearance` around it, or None if no space was found."""
        sampler = self.frame.sampler
        for _ in range(2 * _ATTEMPT_COUNT):
            yaw = sampler.randrange(4) * math.pi / 2 + sampler.gauss(0, 0.5 if sampler.draw_bool(0.15) else 0.02)
            x, y = (sampler.triangular(*interval) for interval in self.bounds)
            frame = self.frame.move_origin(x, y, yaw=yaw).move_origin(y=-depth / 2)
            if self.is_free(
                compute_footprint(frame, center_interval(width + 2 * clearance), (-clearance, depth + clearance))
            ):
                self.footprints.append(compute_footprint(frame, center_interval(width), (0, depth)))
                return frame
        return None

    def allocate_wall_area(self, width: float, z: Interval) -> Frame | None:
        """Returns the frame, on the floor, of an object that hangs at heights `z`, or None if no space was found."""
        for wall in self._draw_walls() if z[1] < self.height else ():
            position = wall.draw_position(width, 0)
            if wall.is_free(area := Rectangle(center_interval(width, position), z)):
                wall.occupied.append(area)
                return wall.frame.move_origin(position)
        return None

    def draw_free_position(self, clearance: float) -> tuple[float, float]:
        """Returns x and y of a point with `clearance` around it. In a full room, it may be above an object."""
        for _ in range(4 * _ATTEMPT_COUNT):
            x, y = (self.frame.sampler.uniform(low + clearance, high - clearance) for low, high in self.bounds)
            if self.is_free(Rectangle(center_interval(2 * clearance, x), center_interval(2 * clearance, y))):
                break
        return x, y

    def _draw_walls(self) -> list[Wall]:
        return self.frame.sampler.choices(self.walls, [wall.length for wall in self.walls], k=_ATTEMPT_COUNT)


def compute_footprint(frame: Frame, x: Interval, y: Interval) -> Rectangle:
    """Returns the bounds, in the scene's coordinates, of the rectangle `x`, `y` of `frame`."""
    intervals = []
    for x_factor, y_factor, _, offset in frame.matrix[:2].tolist():
        length = abs(x_factor * (x[1] - x[0])) + abs(y_factor * (y[1] - y[0]))
        intervals.append(center_interval(length, offset + (x_factor * sum(x) + y_factor * sum(y)) / 2))
    return Rectangle(*intervals)
