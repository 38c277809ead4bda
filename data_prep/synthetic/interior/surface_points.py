"""Finds points on a mesh: where rays hit it, or uniformly over its surface."""

from typing import NamedTuple

import numpy as np

from pointseg.data_prep.synthetic.interior.scene import Mesh
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError

_POINTS_PER_PIXEL = 24
_DEPTH_TOLERANCE = 0.004  # Metres.
_MAX_RANGE_RATIO = 1.1  # Within a pixel.


class SurfacePoints(NamedTuple):
    xyz: Array  # float32 (N, 3) in metres.
    normals: Array  # float32 (N, 3) unit vectors.
    parts: Array  # (N,) indices into the mesh's parts.

    def select(self, point_indices: Array) -> SurfacePoints:
        return SurfacePoints(*(values.take(point_indices, axis=0) for values in self))


def normalize_vectors(vectors: Array) -> Array:
    """Scales each row of `vectors` (N, 3) to length 1, or leaves it 0."""
    return np.asarray(vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + 1e-30)[:, None])


def sample_surface(mesh: Mesh, point_count: int, generator: np.random.Generator) -> SurfacePoints:
    """Draws `point_count` points uniformly by area, hidden surfaces included, as from a CAD model."""
    area_vectors = mesh.compute_area_vectors()
    areas = np.linalg.norm(area_vectors, axis=1).astype(np.float64)
    face_indices = np.repeat(np.arange(len(areas)), generator.multinomial(point_count, areas / areas.sum()))
    barycentric = generator.standard_exponential((point_count, 3), np.float32)
    corners = mesh.vertices.take(mesh.faces.take(face_indices, axis=0), axis=0)
    xyz = np.einsum("ij,ijk->ik", barycentric, corners) / barycentric.sum(axis=1, keepdims=True)
    return SurfacePoints(xyz, normalize_vectors(area_vectors).take(face_indices, axis=0), mesh.face_parts[face_indices])


def find_visible_points(points: SurfacePoints, station: Array) -> Array:
    """Returns the (N,) mask of the dense surface samples `points` that are visible from `station` (3,).

    It approximates ray casting with a depth buffer: the plane of each pixel's nearest point hides those behind it.
    """
    offsets = points.xyz - station.astype(np.float32)
    ranges = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    side = int(np.sqrt(len(ranges) / _POINTS_PER_PIXEL / 2)) + 1
    rows = (np.arccos((offsets[:, 2] / ranges).clip(-1, 1)) / np.pi * side).astype(int)
    columns = ((np.arctan2(offsets[:, 1], offsets[:, 0]) / np.pi + 1) * side).astype(int)
    pixels = rows * (2 * side + 1) + columns
    min_ranges, nearest = np.full(pixels.max() + 1, np.inf, np.float32), np.zeros(pixels.max() + 1, int)
    np.minimum.at(min_ranges, pixels, ranges)
    point_indices = np.flatnonzero(ranges == min_ranges[pixels])
    nearest[pixels[point_indices]] = point_indices
    plane_distances = np.einsum("ij,ij->i", points.normals, offsets).take(nearest[pixels])
    distances = np.einsum("ij,ij->i", points.normals.take(nearest[pixels], axis=0), offsets)
    is_before_plane = distances * np.sign(plane_distances) < np.abs(plane_distances) + _DEPTH_TOLERANCE
    return np.asarray(is_before_plane & (ranges < _MAX_RANGE_RATIO * min_ranges[pixels]))


class RayCaster:
    """Intersects rays with `mesh`, using Embree."""

    def __init__(self, mesh: Mesh) -> None:
        try:
            from embreex.mesh_construction import TriangleMesh
            from embreex.rtcore_scene import EmbreeScene
        except ImportError as error:
            raise InputError(
                "simulating a scanner needs embreex; install the recipes extra: pip install '.[recipes]' in a clone"
            ) from error
        self._face_parts, self._face_normals = mesh.face_parts, normalize_vectors(mesh.compute_area_vectors())
        self._scene = EmbreeScene()
        TriangleMesh(self._scene, mesh.vertices, mesh.faces)

    def cast_rays(self, origins: Array, directions: Array, max_range: float) -> tuple[Array, Array]:
        """Casts rays from (N, 3) `origins` along (N, 3) unit `directions`, both float32.

        Returns:
            The (N,) index of the first triangle within `max_range` metres or -1, and the (N,) distances.
        """
        hits = self._scene.run(origins, directions, output=True)
        return np.where(hits["tfar"] < max_range, hits["primID"], -1), hits["tfar"]

    def measure_points(self, origins: Array, directions: Array, max_range: float, min_cosine: float) -> SurfacePoints:
        """Returns the hits of `cast_rays`, with normals that face the rays, except those that graze a surface.

        Args:
            min_cosine: The least cosine of the angle of incidence that gives a return.
        """
        face_indices, ranges = self.cast_rays(origins, directions, max_range)
        normals = self._face_normals.take(face_indices, axis=0)
        cosines = np.einsum("ij,ij->i", normals, directions)
        normals *= -np.sign(cosines)[:, None]
        points = SurfacePoints(
            origins + directions * np.minimum(ranges, max_range)[:, None], normals, self._face_parts.take(face_indices)
        )
        return points.select(np.flatnonzero((face_indices >= 0) & (np.abs(cosines) >= min_cosine)))
