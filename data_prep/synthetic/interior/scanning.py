"""Simulates a scan of a storey: occlusion, holes, noise, surface reconstruction, drift and outliers."""

import numpy as np
from scipy import special

from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.data_prep.synthetic.interior.materials import Material
from pointseg.data_prep.synthetic.interior.noise import draw_cell_noise, draw_smooth_noise
from pointseg.data_prep.synthetic.interior.room import Room
from pointseg.data_prep.synthetic.interior.scanners import Scanner
from pointseg.data_prep.synthetic.interior.scene import Mesh
from pointseg.data_prep.synthetic.interior.shading import estimate_occlusion, quantize_colors, shade_points
from pointseg.data_prep.synthetic.interior.surface_points import RayCaster, SurfacePoints
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.geometry.morton_neighbors import build_run_tree, find_neighbors
from pointseg.utils.geometry.voxels import voxelize

_POINT_SPACING = (0.025, 0.038)  # Metres. A scan keeps one point in each voxel of this side.
_MAX_RAY_COUNT = 1_500_000  # In one room.
_NEIGHBOR_COUNT = 8
_MAX_NEIGHBOR_DISTANCE = 0.08  # Metres.
_MIN_SUPPORT = 0.7  # The fraction of their neighbours that the points of a reconstructed area must have.


def scan_rooms(mesh: Mesh, rooms: list[Room], scanner: Scanner, generator: np.random.Generator) -> Cloud:
    """Returns a scan from stations in `rooms`, in the coordinates of `mesh` and with S3DIS codes."""
    sampler, caster = rooms[0].frame.sampler, RayCaster(mesh)
    density = sampler.draw_log_uniform(*scanner.rays_per_square_meter)
    rays = [
        scanner.generate_rays(room, min(int(density * room.surface_area), _MAX_RAY_COUNT), generator) for room in rooms
    ]
    origins, directions = map(np.concatenate, zip(*rays, strict=True))
    pass_count = sampler.randint(*scanner.smoothing_passes)
    min_cosine = sampler.uniform(0.05, 0.25) if pass_count else 0.02
    points = caster.measure_points(origins, directions, sampler.uniform(*scanner.max_range), min_cosine)
    points = _thin_points(points, sampler.uniform(*_POINT_SPACING), generator)
    points = _remove_lost_points(mesh, points, sampler.uniform(*scanner.min_part_width), generator)
    if not len(points.xyz):
        return Cloud(np.zeros((0, 3)), labels=np.zeros(0, int))
    occlusion = estimate_occlusion(caster, points, generator)
    colors = shade_points(mesh, points, occlusion, sampler.draw_log_uniform(*scanner.lighting_variation), generator)

    xyz, normals, parts = points
    roughness = mesh.part_materials[:, Material._fields.index("roughness")].take(parts)
    noise, ripple = sampler.draw_log_uniform(*scanner.noise), sampler.draw_log_uniform(*scanner.ripple)
    displacements = np.hypot(roughness, ripple) * draw_smooth_noise(xyz, sampler.uniform(0.25, 1), 1, generator)[:, 0]
    displacements += ripple * draw_cell_noise(xyz @ generator.normal(0, 0.5, (3, 3)), 1, generator)[:, 0]
    displacements += roughness * draw_smooth_noise(xyz, 2, 1, generator)[:, 0]
    displacements += noise * generator.standard_normal(len(xyz), np.float32)
    if pass_count:
        displacements += sampler.uniform(0, 0.012)  # Depth fusion thickens objects.
    xyz = xyz + displacements[:, None] * normals
    if pass_count:
        point_indices, xyz, colors = reconstruct_surface(xyz, normals, colors, pass_count)
        parts = parts.take(point_indices)
    xyz = xyz + sampler.draw_log_uniform(*scanner.drift) * draw_smooth_noise(xyz, sampler.uniform(2.5, 7), 3, generator)
    labels = mesh.object_labels.take(mesh.part_objects.take(parts))
    if sampler.draw_bool(0.2 if pass_count else 0.7):
        _displace_outliers(xyz, labels, sampler.draw_log_uniform(1e-4, 4e-3), generator)
    rgb = quantize_colors(colors, generator) if sampler.draw_bool(scanner.color_probability) else None
    return Cloud(xyz.astype(np.float64), rgb, labels)


def _thin_points(points: SurfacePoints, spacing: float, generator: np.random.Generator) -> SurfacePoints:
    """Returns one point per voxel in Morton order: a random one, or the central one, like the vertices of a mesh."""
    voxels = voxelize(points.xyz.astype(np.float64), np.eye(3) / spacing, generator.random(3) + 2**12)
    return points.select(voxels.kept if generator.random() < 0.5 else voxels.members.take(voxels.starts[:-1]))


def _remove_lost_points(
    mesh: Mesh, points: SurfacePoints, min_part_width: float, generator: np.random.Generator
) -> SurfacePoints:
    """Removes patches of dark, glossy and thin parts, and a few of any surface."""
    dropout = mesh.part_materials[:, Material._fields.index("dropout")] + generator.choice([0, 0.002, 0.02])
    dropout = np.where(mesh.part_widths < min_part_width, 0.7, dropout.clip(0, 1))
    noise = draw_smooth_noise(points.xyz, generator.uniform(0.5, 1.6), 1, generator)[:, 0]
    return points.select(np.flatnonzero(noise > special.ndtri(dropout).take(points.parts)))


def reconstruct_surface(xyz: Array, normals: Array, colors: Array, pass_count: int) -> tuple[Array, Array, Array]:
    """Rounds edges, blurs colours and removes sparsely measured areas, as meshing does.

    Each pass moves every point along its normal to the level of its neighbours' centroid.

    Returns:
        The (M,) indices of the remaining points, and their new (M, 3) positions and colours.
    """
    nearest = find_neighbors(build_run_tree(xyz, 1.0), 0, len(xyz), _NEIGHBOR_COUNT, _MAX_NEIGHBOR_DISTANCE)[
        :, : len(xyz)
    ]
    has_neighbor = nearest >= 0
    nearest = np.where(has_neighbor, nearest, np.arange(len(xyz)))
    for _ in range(pass_count):
        offsets = xyz.take(nearest, axis=0).mean(axis=0) - xyz
        xyz = xyz + np.einsum("ij,ij->i", offsets, normals)[:, None] * normals
    # Averaging over the neighbours gives the surface a sharp boundary instead of a fading one.
    point_indices = np.flatnonzero(
        has_neighbor.mean(axis=0, dtype=np.float32).take(nearest).mean(axis=0) > _MIN_SUPPORT
    )
    colors = colors.take(nearest[: 2 * pass_count, point_indices], axis=0).mean(axis=0)
    return point_indices, xyz.take(point_indices, axis=0), colors


def _displace_outliers(xyz: Array, labels: Array, fraction: float, generator: np.random.Generator) -> None:
    """Turns `fraction` of the points into reflections and mixed pixels, in place. They become clutter."""
    point_indices = generator.integers(len(xyz), size=int(fraction * len(xyz)))
    distances = np.exp(generator.uniform(np.log(0.1), np.log(2), (len(point_indices), 1)))
    xyz[point_indices] += distances * generator.normal(size=(len(point_indices), 3))
    labels[point_indices] = S3DIS.classes.index("clutter")
