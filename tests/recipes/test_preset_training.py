"""The crops, the inheritance and the calibration that the presets' recipes share."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special

import pointseg
from pointseg.data_prep.synthetic.photogrammetry import generate_drone_scene
from pointseg.models.storage.model_file import Model, load_model
from recipes.drone import design
from recipes.drone.recipe import create_recipe, load_site
from recipes.preset_training.calibration import fit_temperature
from recipes.preset_training.crops import GeneratedCropLoader
from recipes.preset_training.inheritance import inherit_weights


def test_resumed_epoch_yields_remaining_batches(tmp_path):
    for seed, name in enumerate(("aukerman", "village")):
        pointseg.write(tmp_path / f"{name}.laz", generate_drone_scene(plots=2, density=6, seed=seed))
    recipe = create_recipe(tmp_path)
    assert recipe.spec.training["rooms"] == ["village"]
    loader = GeneratedCropLoader(recipe.load_training_source(), design.CROP_VOXEL_COUNT, len(recipe.label_sets), 3, 2)
    batches, resumed = list(loader.iterate_shuffled(0, 1)), list(loader.iterate_shuffled(0, 1, first_batch=2))
    assert (len(batches), len(resumed)) == (3, 1)
    assert batches[2][0].shape == (2, design.CROP_VOXEL_COUNT, len(design.CHANNELS) + 3)
    assert all(map(np.array_equal, batches[2], resumed[0], strict=True))


def test_child_inherits_all_but_head_and_attribute_rows():
    parent, child = load_model(Path("aerial")), Model.from_spec(design.create_spec({}))
    inherit_weights(child, parent)
    kernels = {
        layer.name: (layer.kernel, child.network.get_layer(layer.name).kernel) for layer in parent.network.layers
    }
    is_equal = {name: a.shape == b.shape and np.allclose(a, b, atol=1e-6) for name, (a, b) in kernels.items()}
    assert {name for name in kernels if not is_equal[name]} == {"entry0", "logits"}
    for rows in (slice(10), slice(-15, None)):
        assert np.allclose(*(kernel.numpy()[rows] for kernel in kernels["entry0"]), atol=1e-6)


def test_vehicles_may_be_other_where_site_labels_them_as_road(tmp_path):
    scene = generate_drone_scene(plots=2, density=6)
    pointseg.write(tmp_path / "site.laz", scene, np.where(scene.labels == 1, 11, scene.labels))
    labels = design.CLASS_SETS.encode_labels(load_site(tmp_path / "site.laz")[0].labels)
    allows_other = design.CLASS_SETS.label_sets[labels, 0]
    assert allows_other[scene.labels == 1].mean() > 0.95
    assert allows_other[scene.labels == 11].mean() < 0.05


def test_fitted_temperature_undoes_overconfidence():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, (20_000, 4))
    is_drawn = generator.multinomial(1, special.softmax(logits, axis=1)).astype(bool)
    assert fit_temperature(1.7 * logits, is_drawn) == pytest.approx(1.7, abs=0.05)
