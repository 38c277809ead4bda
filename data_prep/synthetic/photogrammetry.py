"""Simulates a drone's photogrammetric cloud: the topmost surface only, in colour."""

import numpy as np

from pointseg.data_prep.synthetic.village_scene import PLOT_SIZE, generate_village, is_street
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import Cloud

_SURFACE_STDDEV = 0.02  # Metres.
_FOLIAGE_STDDEV = 0.25
# The colour at a reflectance of 0, and at 1.
_COLOR_RANGES = {
    AsprsClass.OTHER: ((20, 30, 90), (235, 235, 240)),
    AsprsClass.GROUND: ((60, 80, 40), (125, 150, 80)),
    AsprsClass.HIGH_VEGETATION: ((25, 45, 20), (95, 125, 60)),
    AsprsClass.BUILDING: ((60, 60, 70), (200, 120, 95)),
    AsprsClass.ROAD: ((125, 125, 130), (190, 190, 190)),
}


def generate_drone_scene(plots: int = 4, density: float = 40.0, seed: int = 0) -> Cloud:
    """Returns a random village in metres, with colour and ASPRS codes.

    Args:
        plots: The number of 24 m plots along each side.
        density: Points per square metre.
        seed: Seed of the scene and the points.
    """
    generator = np.random.default_rng(seed)
    scene = generate_village(plots, generator)
    xy = generator.random((int(density * (plots * PLOT_SIZE) ** 2), 2)) * plots * PLOT_SIZE
    profile = scene.compute_profile(xy)
    is_foliage = profile.canopy_z > profile.surface_z
    z = generator.normal(
        np.maximum(profile.canopy_z, profile.surface_z), np.where(is_foliage, _FOLIAGE_STDDEV, _SURFACE_STDDEV)
    )
    labels = np.where(is_street(xy) & (profile.codes == AsprsClass.GROUND), AsprsClass.ROAD.value, profile.codes)
    labels[is_foliage] = AsprsClass.HIGH_VEGETATION
    reflectance = np.where(is_foliage, generator.random(len(xy)), generator.normal(profile.reflectance, 0.04))
    rgb = np.empty((len(xy), 3), np.uint8)
    for code, (dark, bright) in _COLOR_RANGES.items():
        rgb[labels == code] = dark + reflectance[labels == code, None].clip(0, 1) * np.subtract(bright, dark)
    return Cloud(np.column_stack([xy, z]).round(3), rgb, labels)
