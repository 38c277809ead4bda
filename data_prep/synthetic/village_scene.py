"""A random village on a hillside, as seen from above."""

import dataclasses
from typing import NamedTuple

import numpy as np

from pointseg.data_prep.augmentation.transforms import build_rotation_matrix
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import Array

PLOT_SIZE = 24.0  # Metres.
_STREET_WIDTH = 7.0  # A street runs along every second row of plots.
_STREET_REFLECTANCE, _GRASS_REFLECTANCE = 0.2, 0.7
_HOUSE_PROBABILITY = 0.65
_CAR_SIZE = (4.3, 1.8, 1.2)


class GabledBox(NamedTuple):
    """A house or a car. Its ridge runs along its length."""

    center: Array  # (2,) metres.
    size: Array  # (3,) length, width and height of the eaves, in metres.
    angle: float  # Radians about z.
    pitch: float  # The roof's rise per metre.
    code: AsprsClass
    reflectance: float


class Tree(NamedTuple):
    """A dome-shaped crown."""

    center: Array  # (2,) metres.
    radius: float


class VerticalProfile(NamedTuple):
    """What N vertical rays intersect. Each field has shape (N,)."""

    surface_z: Array  # Of the opaque surface.
    codes: Array  # Its ASPRS codes.
    reflectance: Array  # Its reflectance in [0, 1].
    canopy_z: Array  # The top of the vegetation, or -inf.


@dataclasses.dataclass(frozen=True)
class VillageScene:
    """Objects on a fixed terrain."""

    boxes: list[GabledBox]
    trees: list[Tree]

    def compute_profile(self, xy: Array) -> VerticalProfile:
        """Intersects the scene with vertical rays at `xy` (N, 2), in metres."""
        surface_z = _compute_terrain_height(xy)
        codes = np.full(len(xy), AsprsClass.GROUND.value)
        reflectance = np.where(is_street(xy), _STREET_REFLECTANCE, _GRASS_REFLECTANCE)
        for box in self.boxes:
            length, width, height = box.size
            along, across = np.abs((xy - box.center) @ build_rotation_matrix(box.angle)[:2, :2]).T
            mask = (along < length / 2) & (across < width / 2)
            surface_z[mask] = _compute_terrain_height(box.center) + height + box.pitch * (width / 2 - across[mask])
            codes[mask] = box.code
            reflectance[mask] = box.reflectance
        canopy_z = np.full(len(xy), -np.inf)
        for center, radius in self.trees:
            dome = 1 - ((xy - center) ** 2).sum(axis=1) / radius**2
            crown_z = _compute_terrain_height(center) + radius * (1.5 + 1.4 * np.sqrt(np.maximum(dome, 0)))
            canopy_z = np.where(dome > 0, np.maximum(canopy_z, crown_z), canopy_z)
        return VerticalProfile(surface_z, codes, reflectance, canopy_z)


def generate_village(plots_per_side: int, generator: np.random.Generator) -> VillageScene:
    """Returns a square of plots with its corner at the origin. Each has a house and a tree, or four trees."""
    boxes, trees = [], []
    for column, row in np.ndindex(plots_per_side, plots_per_side):
        has_street = row % 2 == 0
        has_house = generator.random() < _HOUSE_PROBABILITY
        corner = np.array([column, row]) * PLOT_SIZE
        center = corner + np.array([PLOT_SIZE / 2, PLOT_SIZE / 2 + (3 if has_street else 0)])
        if has_house:
            size = generator.uniform((9, 7, 3), (15, 10, 7))
            pitch = float(generator.choice([0.02, 0.5, 0.8]))
            angle = generator.normal(0, 0.15)
            boxes.append(GabledBox(center, size, angle, pitch, AsprsClass.BUILDING, generator.uniform(0.2, 0.9)))
        if has_street:
            car_center = corner + np.array([generator.uniform(3, PLOT_SIZE - 3), 1.5])
            reflectance = generator.uniform(0.1, 0.9)
            boxes.append(GabledBox(car_center, np.array(_CAR_SIZE), 0, 0.25, AsprsClass.OTHER, reflectance))
        tree_offsets = np.array([(PLOT_SIZE / 2, 6)]) if has_house else generator.uniform(-7, 7, (4, 2))
        max_radius = 3.5 if has_house else 5.5
        trees += [Tree(center + offset, generator.uniform(2.5, max_radius)) for offset in tree_offsets]
    return VillageScene(boxes, trees)


def is_street(xy: Array) -> Array:
    """Returns the (N,) mask of the positions `xy` (N, 2) that are on a street."""
    return np.asarray(xy[:, 1] % (2 * PLOT_SIZE) < _STREET_WIDTH)


def _compute_terrain_height(xy: Array) -> Array:
    x, y = xy.T
    return np.asarray(0.05 * x + 2.5 * np.sin(x / 37) * np.cos(y / 29) + 0.1 * np.sin(x / 3.1 + y / 4.3))
