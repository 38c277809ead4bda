"""The colours of measured points: texture, lighting and a camera's response."""

import numpy as np
from scipy import ndimage

from pointseg.data_prep.synthetic.interior.materials import Material
from pointseg.data_prep.synthetic.interior.noise import draw_cell_noise, draw_smooth_noise
from pointseg.data_prep.synthetic.interior.scene import Mesh
from pointseg.data_prep.synthetic.interior.surface_points import RayCaster, SurfacePoints, normalize_vectors
from pointseg.utils.cloud import Array

_OCCLUSION_RANGE = 0.8  # Metres.
_POINTS_PER_OCCLUSION_RAY = 4
_OCCLUSION_WINDOW = 9  # Rays.


def estimate_occlusion(caster: RayCaster, points: SurfacePoints, generator: np.random.Generator) -> Array:
    """Returns the (N,) fraction of light that nearby surfaces block. Consecutive `points` must be close together."""
    xyz, normals = points.xyz[::_POINTS_PER_OCCLUSION_RAY], points.normals[::_POINTS_PER_OCCLUSION_RAY]
    directions = normalize_vectors(1.3 * normals + normalize_vectors(generator.standard_normal(xyz.shape, np.float32)))
    face_indices, _ = caster.cast_rays(xyz + 0.01 * normals, directions, _OCCLUSION_RANGE)
    occlusion = ndimage.uniform_filter1d((face_indices >= 0).astype(np.float32), _OCCLUSION_WINDOW)
    return np.asarray(occlusion.repeat(_POINTS_PER_OCCLUSION_RAY)[: len(points.xyz)])


def shade_points(
    mesh: Mesh,
    points: SurfacePoints,
    occlusion: Array | float,
    lighting_variation: float,
    generator: np.random.Generator,
) -> Array:
    """Returns (N, 3) colours, which are in [0, 1] unless overexposed."""
    xyz, normals = points.xyz, points.normals
    columns = np.ascontiguousarray(mesh.part_materials.T).take(points.parts, axis=1)
    material = dict(zip(Material._fields, columns, strict=True))
    frequencies = np.column_stack([material[f"{axis}_frequency"] for axis in ("horizontal", "horizontal", "vertical")])
    texture = draw_cell_noise(xyz * frequencies, 4, generator).T
    albedo = columns[:3] * (1 + material["contrast"] * texture[0]) + material["chroma"] * texture[1:]

    # Ceilings are lit only indirectly, and walls by windows on one side.
    direction = np.append(generator.normal(0, 0.08, 2), generator.uniform(0, 0.15)).astype(np.float32)
    log_light = normals @ direction + generator.uniform(-0.4, 0.05) * np.maximum(-normals[:, 2], 0)
    variation = draw_smooth_noise(xyz, generator.uniform(2, 8), 4, generator).T
    log_light += lighting_variation * variation[0] + generator.triangular(-0.7, -0.15, 0.1)
    light = np.exp(log_light) * (1 - generator.uniform(0.15, 0.7) * occlusion)
    light += material["emission"] * (1 - light)
    white_balance = 1 + generator.triangular(-0.08, 0.01, 0.18) * np.array([[1], [0.3], [-1]], np.float32)
    tint = white_balance + generator.uniform(0, 0.2) * lighting_variation * variation[1:]
    # The seams between differently exposed photographs.
    exposure = (
        1
        + generator.uniform(0, 0.3)
        * lighting_variation
        * draw_cell_noise(xyz @ generator.normal(0, 0.6, (3, 3)), 1, generator).T
    )
    return np.ascontiguousarray((albedo * light * tint * exposure).T)


def quantize_colors(colors: Array, generator: np.random.Generator) -> Array:
    """Adds sensor noise to (N, 3) `colors`, and returns them as uint8."""
    noise = generator.uniform(0.002, 0.015) * generator.standard_normal((len(colors), 1), np.float32)
    return np.asarray((255 * (colors + noise)).clip(0, 255), np.uint8)
