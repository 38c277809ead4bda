"""Reading, simplifying and caching furniture models."""

import importlib.util
import zipfile

import numpy as np
import pytest
from support import require_dependency

from pointseg.data_prep.synthetic.interior import catalog
from pointseg.data_prep.synthetic.interior.building import build_storey
from pointseg.data_prep.synthetic.interior.floor_plan import draw_style
from pointseg.data_prep.synthetic.interior.sampler import Sampler
from pointseg.data_prep.synthetic.interior.scene import FurnitureModel, Scene
from pointseg.data_prep.synthetic.interior.shapes import BOX, CONE, PLEATS
from pointseg.utils.errors import InputError

PROPERTIES = """name#1=Oak chair
category#1=Kitchen
model#1=/chair.obj
width#1=40
depth#1=50
height#1=90
name#2=Bus
category#2=Vehicles
model#2=/missing.obj
width#2=100
depth#2=100
height#2=100
"""
# With y up: a triangle whose top vertex is at the back.
TRIANGLE = "v 0 0 7\nv 2 0 7\nv 2 3 5\nf 1 2 3\n"


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("Desk lamp", (0.2, 0.2, 0.4), "small_item"),
        ("Desk", (1.4, 0.7, 0.75), "desk"),
        ("Desk", (1.4, 0.7, 1.8), None),
        ("Modern armchair", (0.8, 0.8, 0.9), "armchair"),
        ("Bedside table", (0.4, 0.4, 0.5), None),
        ("Barrel", (0.6, 0.6, 0.9), "floor_item"),
        ("Ring", (0.02, 0.02, 0.01), None),
    ],
)
def test_category_follows_name_and_size(name, size, expected):
    assert catalog.choose_category(name, "Office", np.array(size)) == expected


def test_library_model_is_converted_to_z_up(tmp_path):
    require_dependency(importlib.util.find_spec("trimesh"), "needs the recipes extra")
    with zipfile.ZipFile(tmp_path / "library.sh3f", "w") as archive:
        archive.writestr("PluginFurnitureCatalog.properties", PROPERTIES)
        archive.writestr("chair.obj", TRIANGLE)
    ((category, model),) = catalog.read_library(tmp_path / "library.sh3f")
    assert (category, model.size) == ("chair", (0.4, 0.5, 0.9))
    assert sorted(model.shapes[0].vertices.tolist()) == [[0, 1, 0], [1, 0, 1], [1, 1, 0]]


def test_missing_library_names_the_package(tmp_path):
    with pytest.raises(InputError, match="install sweethome3d-furniture"):
        catalog.read_libraries(tmp_path)


def test_simplification_removes_collapsed_triangles():
    simplified = catalog.simplify_shape(PLEATS, np.array([4, 0.1, 1]))
    assert (len(simplified.vertices), len(simplified.faces)) == (10, 8)


def test_cached_models_are_restored_and_positioned(tmp_path):
    models = {"sanitary": [FurnitureModel((0.4, 0.5, 0.6), [CONE, BOX])], "bed": [FurnitureModel((1, 2, 0.5), [BOX])]}
    catalog.save_catalog(models, tmp_path / "furniture.npz")
    restored = catalog.load_catalog(tmp_path / "furniture.npz")
    for category, (model,) in models.items():
        assert restored[category][0].size == model.size
        for shape, expected in zip(restored[category][0].shapes, model.shapes, strict=True):
            np.testing.assert_allclose(shape.vertices, expected.vertices, atol=0.002)
            np.testing.assert_array_equal(shape.faces, expected.faces)
    scene = Scene(Sampler(0), restored)
    build_storey(scene, draw_style(scene.sampler), ["bathroom"])
    assert restored["sanitary"][0].shapes[0] in scene.parts
