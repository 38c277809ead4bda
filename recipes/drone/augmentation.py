"""Other seasons, cameras, roofs and densities for the windows of a photogrammetric cloud."""

import numpy as np

from pointseg.data_prep.simulation.scene import Scene
from pointseg.data_prep.simulation.windows import WindowSampler
from pointseg.utils.asprs import NOISE_CODES, AsprsClass
from pointseg.utils.cloud import Array, Cloud
from recipes.drone.design import CLASS_SETS
from recipes.drone.reconstruction import simulate_defects

_SIMULATION_PROBABILITY = 0.6  # Of landforms and objects. The other windows keep the site's own.
_MAX_COPY_COUNT = 5
_COPY_STDDEVS = 0.12, 0.12, 0.03  # Metres. The training data's points are 0.33 m apart.


class PhotogrammetrySampler(WindowSampler):
    """Also adds defects, colours and density. Simulated noise becomes `other`, which keeps it out of the terrain."""

    def draw_window(self, point_count: float, generator: np.random.Generator) -> Cloud | None:
        window = super().draw_window(point_count, generator)
        if window is None:
            return None
        labels = np.asarray(window.labels)
        labels[np.isin(labels, NOISE_CODES)] = AsprsClass.OTHER
        labels[labels == AsprsClass.GROUND] = CLASS_SETS.create_label("ground road")  # Simulated, in either's colour.
        window = Cloud(window.xyz, recolor_points(np.asarray(window.rgb), labels & 0xFF, generator), labels)
        return densify_cloud(window, generator) if generator.random() < 0.35 else window

    def _simulate_scene(self, scene: Scene) -> None:
        if scene.draw_event(_SIMULATION_PROBABILITY):
            super()._simulate_scene(scene)
        simulate_defects(scene)


def recolor_points(rgb: Array, codes: Array, generator: np.random.Generator) -> Array:
    """Returns (N, 3) colours in 0-255, with plants of another season, other roofs and another camera's rendering."""
    rgb = rgb.astype(np.float32)
    if generator.random() < 0.4:  # Dry grass and autumn leaves: what is green turns yellow, brown or red.
        greenness = np.maximum(rgb[:, 1] - (rgb[:, 0] + rgb[:, 2]) / 2, 0)
        rgb += greenness[:, None] * generator.uniform((0, -0.7, 0), (1.3, 0, 0.6)).astype(np.float32)
    if generator.random() < 0.5:
        rgb[codes == AsprsClass.BUILDING] *= np.exp(generator.normal(-0.15, 0.3) + generator.normal(0, 0.12, 3))
    gray = rgb @ np.full((3, 1), 1 / 3, np.float32)
    saturation, contrast = np.exp(generator.normal(0, (0.3, 0.15))).tolist()
    return np.asarray((gray.mean() + contrast * (gray - gray.mean() + saturation * (rgb - gray))).clip(0, 255))


def densify_cloud(cloud: Cloud, generator: np.random.Generator) -> Cloud:
    """Adds displaced copies of the points, which occupy the further voxels that a denser cloud would."""
    dense = cloud.select(np.tile(np.arange(len(cloud)), generator.integers(2, _MAX_COPY_COUNT + 1)))
    copies = dense.xyz[len(cloud) :]
    copies += generator.standard_normal(copies.shape, np.float32) * _COPY_STDDEVS
    return dense
