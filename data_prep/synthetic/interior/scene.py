"""Collects the parts of labelled objects, and joins them into one triangle mesh."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.data_prep.synthetic.interior.materials import Material
from pointseg.data_prep.synthetic.interior.sampler import Sampler
from pointseg.data_prep.synthetic.interior.shapes import BOX, Shape
from pointseg.utils.cloud import Array

type Interval = tuple[float, float]  # Metres.
type Size = tuple[float, float, float]  # Width, depth and height in metres.


class FurnitureModel(NamedTuple):
    """A modelled object, whose front faces +y."""

    size: Size
    shapes: Sequence[Shape]  # One per material. Together they fill the unit cube.


type Catalog = Mapping[str, Sequence[FurnitureModel]]  # By category.


class Mesh(NamedTuple):
    """A scene of F triangles, in P parts of O objects."""

    vertices: Array  # float32 (V, 3) in metres.
    faces: Array  # int32 (F, 3)
    face_parts: Array  # (F,) index of each triangle's part.
    part_materials: Array  # float32 (P, len(Material._fields))
    part_widths: Array  # (P,) the median side of each part's box, which is small for a rod.
    part_objects: Array  # (P,) index of each part's object.
    object_labels: Array  # (O,) S3DIS codes.

    def compute_area_vectors(self) -> Array:
        """Returns each triangle's (F, 3) normal, with its area as its length."""
        first, second, third = (self.vertices.take(indices, axis=0) for indices in self.faces.T)
        return np.asarray(np.cross(second - first, third - first) / 2)


class _Part(NamedTuple):
    matrix: Array
    bounds: tuple[float, ...]  # The intervals in x, y and z.
    material: Material
    object_index: int


@dataclasses.dataclass
class Scene:
    """A scene under construction."""

    sampler: Sampler
    catalog: Catalog
    parts: dict[Shape, list[_Part]] = dataclasses.field(default_factory=lambda: collections.defaultdict(list))
    object_labels: list[int] = dataclasses.field(default_factory=list)

    def create_frame(self) -> Frame:
        """Returns the scene's own coordinate frame, which belongs to no object."""
        return Frame(self, np.eye(4), object_index=-1)

    def draw_model(self, category: str, probability: float = 1.0) -> FurnitureModel | None:
        """With `probability`, returns a model of `category` if the catalogue has any."""
        models = self.catalog.get(category)
        return self.sampler.choice(models) if models and self.sampler.draw_bool(probability) else None

    def build_mesh(self) -> Mesh:
        parts = [part for shape_parts in self.parts.values() for part in shape_parts]
        matrices, bounds, materials, part_objects = map(np.array, zip(*parts, strict=True))
        sizes = bounds[:, 1::2] - bounds[:, ::2]
        vertices, faces, face_parts = [], [], []
        part_count = vertex_count = 0
        for shape, shape_parts in self.parts.items():
            indices = np.arange(part_count, part_count + len(shape_parts))
            local = shape.vertices * sizes[indices, None] + bounds[indices, None, ::2]
            vertices.append((local @ matrices[indices, :3, :3].mT + matrices[indices, None, :3, 3]).reshape(-1, 3))
            first_vertices = vertex_count + len(shape.vertices) * np.arange(len(indices))
            faces.append((shape.faces + first_vertices[:, None, None]).reshape(-1, 3))
            face_parts.append(indices.repeat(len(shape.faces)))
            part_count, vertex_count = part_count + len(indices), vertex_count + len(vertices[-1])
        return Mesh(
            np.concatenate(vertices, dtype=np.float32),
            np.concatenate(faces, dtype=np.int32),
            np.concatenate(face_parts),
            materials.astype(np.float32),
            np.median(np.abs(sizes), axis=1),
            part_objects,
            np.array(self.object_labels),
        )


class Frame(NamedTuple):
    """A local coordinate system, and the object to which parts are added.

    In the frame of a piece of furniture, x = 0 is its middle, y = 0 its back and z = 0 its base. It faces +y.
    """

    scene: Scene
    matrix: Array  # (4, 4) from local to scene coordinates, for column vectors.
    object_index: int

    @property
    def sampler(self) -> Sampler:
        return self.scene.sampler

    def move_origin(self, x: float = 0, y: float = 0, z: float = 0, yaw: float = 0, pitch: float = 0) -> Frame:
        """Returns the frame at the local position (x, y, z), rotated about z and then about its own x, in radians."""
        cos_yaw, sin_yaw, cos_pitch, sin_pitch = math.cos(yaw), math.sin(yaw), math.cos(pitch), math.sin(pitch)
        step = (
            (cos_yaw, -sin_yaw * cos_pitch, sin_yaw * sin_pitch, x),
            (sin_yaw, cos_yaw * cos_pitch, -cos_yaw * sin_pitch, y),
            (0, sin_pitch, cos_pitch, z),
            (0, 0, 0, 1),
        )
        return Frame(self.scene, self.matrix @ step, self.object_index)

    def start_object(self, class_name: str) -> Frame:
        """Returns this frame for a new object of the S3DIS class `class_name`."""
        self.scene.object_labels.append(S3DIS.classes.index(class_name))
        return Frame(self.scene, self.matrix, len(self.scene.object_labels) - 1)

    def add_part(self, x: Interval, y: Interval, z: Interval, material: Material, shape: Shape = BOX) -> None:
        """Adds `shape`, scaled to the local box of `x`, `y` and `z`, to the current object."""
        self.scene.parts[shape].append(_Part(self.matrix, (*x, *y, *z), material, self.object_index))

    def add_model(self, model: FurnitureModel, size: Size, materials: Sequence[Material]) -> None:
        """Adds `model` at `size`. Its shapes, from the largest, cycle through `materials`."""
        for index, shape in enumerate(model.shapes):
            self.add_part(
                center_interval(size[0]), (0, size[1]), (0, size[2]), materials[index % len(materials)], shape
            )


def center_interval(length: float, center: float = 0.0) -> Interval:
    """Returns the interval of `length` around `center`."""
    return center - length / 2, center + length / 2
