"""The `drone` preset at default settings."""

import dataclasses

import numpy as np
import pytest

import pointseg
from pointseg.data_prep.synthetic.photogrammetry import generate_drone_scene
from recipes.drone import design


@pytest.fixture(scope="module")
def segmenter():
    return pointseg.load("drone")


def compute_recalls(predictions, ground_truth, codes):
    return [np.mean(predictions[ground_truth == code] == code) for code in codes]


def test_preset_is_small_and_matches_recipe(segmenter):
    assert segmenter.path.stat().st_size < 8e6
    assert not {"brighton", "sheffield_park"} & set(segmenter.spec.training["rooms"])
    for name in ("dataset", "channels", "options", "inference"):
        assert getattr(segmenter.spec, name) == getattr(design.create_spec({}), name)


@pytest.mark.parametrize("density", [30, 300])
def test_generated_village_is_labelled_at_each_density(segmenter, density):
    scene = generate_drone_scene(plots=3, density=density, seed=1)
    assert min(compute_recalls(segmenter.predict(scene).labels, scene.labels, (2, 5, 6, 11))) > 0.9


def test_objects_are_detected_without_color(segmenter):
    scene = generate_drone_scene(plots=3, density=30, seed=1)
    predictions = segmenter.predict(dataclasses.replace(scene, rgb=None)).labels
    assert min(compute_recalls(predictions, scene.labels, (5, 6))) > 0.9
    assert np.isin(predictions[scene.labels == 2], (2, 11)).mean() > 0.95


def test_points_below_ground_are_not_terrain(segmenter):
    scene, generator = generate_drone_scene(plots=3, density=30, seed=1), np.random.default_rng(0)
    noise_indices = generator.choice(np.flatnonzero(scene.labels == 2), 200, replace=False)
    scene.xyz[noise_indices, 2] -= generator.uniform(2, 20, len(noise_indices))
    predictions = segmenter.predict(scene).labels
    assert np.isin(predictions[noise_indices], (2, 11)).mean() < 0.1
    assert min(compute_recalls(predictions, scene.labels, (2, 5, 6))) > 0.9
