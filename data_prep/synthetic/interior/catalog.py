"""Reads furniture models from the libraries of Debian's `sweethome3d-furniture`, and caches them simplified."""

import collections
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pointseg.data_prep.synthetic.interior.scene import Catalog, FurnitureModel
from pointseg.data_prep.synthetic.interior.shapes import Shape
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import open_atomic_path

DEFAULT_LIBRARY_DIRECTORY = Path("/usr/share/sweethome3d/furniture")
# Every model in these is CC0 or CC BY 3.0. docs/reference/indoor.md has the credits.
LIBRARY_NAMES = ("BlendSwap-CC-0", "BlendSwap-CC-BY", "KatorLegaz", "Reallusion", "Scopia")

_EXCLUDED_SECTIONS = ("Vehicles", "Staircases", "Doors and windows")
# The first pattern that is found in a model's lower-case name gives its category. None excludes it: a flat or ambiguous
# object would contradict the labels of the parametric ones.
_NAME_PATTERNS = {
    None: "board$|mat$|carpet|rug|tatami|blind|bench$|deck|beach|relax|living room|opened|wheelchair|high chair|ryokan"
    "|ottoman|puff|bedside|changing|dressing|technical|pool|football|tennis|upper|fireplace|chimney|shower door|frame"
    "|fence|railing|screen|child|class seat|lying|sitting|holding",
    "small_item": "desk lamp|table fan|tablet",
    "armchair": "armchair",
    "chair": "chair|stool",
    "sofa": "sofa|couch",
    "desk": "desk",
    "table": "table",
    "bookcase": "bookcase|shelves",
    "bed": r"\bbed\b|crib|futon",
    "cabinet": "wardrobe|cupboard|dresser|chest$|cabinet|tv stand",
    "appliance": "fridge|refrigerator|stove|cooker$|washing|dryer|freezer|water cooler|double oven",
    "sanitary": "toilets unit|washbasin|vanity|bidet|bath$|bathtub|shower stall|lavatory",
    "plant": "plant|ficus|yucca|bamboo|spathiphyllum",
    "person": "male$|boy|girl",
}
_MAX_HEIGHT = 2.3  # Metres.
_MAX_DESK_HEIGHT = 1.2  # A taller desk has shelves, which would be a bookcase.
_SMALL_ITEM_SIDES = (0.12, 0.55)  # The range of the longest side, in metres.
_MAX_FLOOR_ITEM_SIDE = 1.9
_CLUSTER_SIZE = 0.03  # Metres. Vertices within a cube of this side are merged.
_MIN_CLUSTERS_PER_SIDE = 10
_MAX_SHAPE_COUNT = 3
_FIXED_POINT_SCALE = 255


def choose_category(name: str, section: str, size: Array) -> str | None:
    """Returns the category of the model `name` of (3,) `size` in metres from the library's `section`, or None."""
    if section in _EXCLUDED_SECTIONS or size[2] > _MAX_HEIGHT:
        return None
    for category, pattern in _NAME_PATTERNS.items():
        if re.search(pattern, name.lower()):
            return None if category == "desk" and size[2] > _MAX_DESK_HEIGHT else category
    if section == "Exterior" or not _SMALL_ITEM_SIDES[0] <= size.max() <= _MAX_FLOOR_ITEM_SIDE:
        return None
    if size.max() <= _SMALL_ITEM_SIDES[1]:
        return "small_item" if size[2] > 0.03 else None
    return "floor_item" if size[2] > 0.15 else None


def simplify_shape(shape: Shape, cell_counts: Array) -> Shape:
    """Merges the vertices in each cell of a grid with (3,) `cell_counts`, and removes the collapsed triangles."""
    cells = np.rint(shape.vertices * cell_counts).astype(np.int64) @ (1, 2**20, 2**40)
    _, clusters, counts = np.unique(cells, return_inverse=True, return_counts=True)
    centroids = np.column_stack([np.bincount(clusters, values) / counts for values in shape.vertices.T])
    faces = np.sort(clusters[shape.faces], axis=1)
    return Shape(centroids, np.unique(faces[np.diff(faces, axis=1).all(axis=1)], axis=0))


def read_libraries(directory: Path = DEFAULT_LIBRARY_DIRECTORY) -> Catalog:
    """Returns the usable models of the libraries in `directory`. It needs trimesh."""
    catalog = collections.defaultdict(list)
    for name in LIBRARY_NAMES:
        if not (path := directory / f"{name}.sh3f").is_file():
            raise InputError(f"{path}: no such furniture library; run: apt-get install sweethome3d-furniture")
        for category, model in read_library(path):
            catalog[category].append(model)
    return dict(catalog)


def read_library(path: Path) -> Iterator[tuple[str, FurnitureModel]]:
    """Yields each usable model of the .sh3f file at `path`, with its category."""
    with zipfile.ZipFile(path) as archive:
        entries = collections.defaultdict[str, dict[str, str]](dict)
        text = archive.read("PluginFurnitureCatalog.properties").decode("latin-1")
        for key, number, value in re.findall(r"^(\w+)#(\d+)=(.*?)\r?$", text, re.MULTILINE):
            entries[number][key] = value
        for entry in entries.values():
            size = np.array([entry["width"], entry["depth"], entry["height"]], float) / 100
            if category := choose_category(entry["name"], entry["category"], size):
                rotation = np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3)
                yield category, _parse_model(archive.read(entry["model"].lstrip("/")), rotation, size)


def _parse_model(content: bytes, rotation: Array, size: Array) -> FurnitureModel:
    """Converts an OBJ file that, after `rotation`, has y up and its front towards +z."""
    import trimesh

    loaded = trimesh.load_scene(io.BytesIO(content), "obj", skip_materials=True, process=False).geometry.values()
    meshes = sorted((mesh for mesh in loaded if isinstance(mesh, trimesh.Trimesh)), key=lambda mesh: -mesh.area)
    groups = [trimesh.util.concatenate(meshes[i::_MAX_SHAPE_COUNT]) for i in range(min(len(meshes), _MAX_SHAPE_COUNT))]
    vertices = [(group.vertices @ rotation.T)[:, [0, 2, 1]] for group in groups]
    low, extent = np.vstack(vertices).min(axis=0), np.ptp(np.vstack(vertices), axis=0).clip(1e-9)
    cell_counts = np.maximum(size / _CLUSTER_SIZE, _MIN_CLUSTERS_PER_SIDE)
    shapes = [
        simplify_shape(Shape((xyz - low) / extent, np.asarray(group.faces)), cell_counts)
        for xyz, group in zip(vertices, groups, strict=True)
    ]
    return FurnitureModel(tuple(size.tolist()), shapes)


def save_catalog(catalog: Catalog, path: Path) -> None:
    """Writes `catalog` as a .npz file, with each vertex rounded to 1/255 of its model's size."""
    models = [(category, model) for category, members in catalog.items() for model in members]
    shapes = [shape for _, model in models for shape in model.shapes]
    with open_atomic_path(path) as partial_path:
        np.savez_compressed(
            partial_path,
            categories=[category for category, _ in models],
            sizes=[model.size for _, model in models],
            shape_counts=[len(model.shapes) for _, model in models],
            vertex_counts=[len(shape.vertices) for shape in shapes],
            face_counts=[len(shape.faces) for shape in shapes],
            vertices=np.rint(np.vstack([shape.vertices for shape in shapes]) * _FIXED_POINT_SCALE).astype(np.uint8),
            faces=np.asfortranarray(np.vstack([shape.faces for shape in shapes]), np.int32),  # Compresses better.
        )


def load_catalog(path: Path) -> Catalog:
    """Reads a file of `save_catalog`."""
    catalog = collections.defaultdict(list)
    with np.load(path) as stored:
        vertices = np.split(stored["vertices"] / _FIXED_POINT_SCALE, np.cumsum(stored["vertex_counts"]))
        faces = np.split(np.ascontiguousarray(stored["faces"]), np.cumsum(stored["face_counts"]))
        shapes = map(Shape, vertices, faces, strict=True)
        for category, size, count in zip(stored["categories"], stored["sizes"], stored["shape_counts"], strict=True):
            catalog[str(category)].append(FurnitureModel(tuple(size.tolist()), [next(shapes) for _ in range(count)]))
    return dict(catalog)
