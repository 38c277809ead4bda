"""The labels of simulated scenes agree with their geometry."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointseg.data_prep.simulation import buildings, noise, power_lines, terrain, water
from pointseg.data_prep.simulation.scene import Scene, estimate_ground_elevation
from pointseg.data_prep.simulation.windows import WindowSampler
from pointseg.data_prep.synthetic.airborne import generate_airborne_scene
from pointseg.utils.cloud import Cloud

SEEDS = st.integers(0, 2**32 - 1)
VILLAGE = generate_airborne_scene(density=1.5)
VILLAGE_GROUND = estimate_ground_elevation(VILLAGE.xyz, VILLAGE.labels == 2)


def simulate_on_field(simulation, seed):
    """Returns the result of `simulation` on a level field of 150 x 150 m at z = 0."""
    xy = np.random.default_rng(0).random((45_000, 2)) * 150
    field = Cloud(np.column_stack([xy, np.zeros(len(xy))]), labels=np.full(len(xy), 2))
    scene = Scene(field, np.zeros(len(xy)), np.random.default_rng(seed))
    simulation(scene)
    return scene.to_cloud()


def test_ground_elevation_follows_slope_under_roof():
    xy = np.random.default_rng(0).random((20_000, 2)) * 60
    is_roof = (np.abs(xy - 30) < 6).all(axis=1)
    xyz = np.column_stack([xy, 0.2 * xy[:, 0] + 8 * is_roof])
    errors = estimate_ground_elevation(xyz, ~is_roof) - 0.2 * xy[:, 0]
    assert np.abs(errors[~is_roof]).mean() < 0.05
    assert np.abs(errors[is_roof]).max() < 0.8


@pytest.mark.parametrize(
    ("simulation", "code", "min_height", "max_height"),
    [
        (buildings.add_warehouse, 6, 0.7, 40),
        (buildings.add_settlement, 6, 0.7, 50),
        (buildings.add_complex, 6, 0.7, 45),
        (buildings.add_glasshouse, 6, 2, 16),
        (buildings.add_vehicles, 1, 0.5, 4.5),
        (power_lines.add_transmission_line, 14, 3, 61),
        (power_lines.add_transmission_line, 15, -0.5, 61),
        (power_lines.add_distribution_line, 14, 2.5, 17),
        (water.add_lake, 9, -3, 1),
        (water.add_viaduct, 17, 4, 23),
        (noise.add_low_noise, 7, -200, -0.8),
        (noise.add_high_noise, 18, 35, 1000),
    ],
)
def test_simulated_class_lies_at_plausible_heights(simulation, code, min_height, max_height):
    clouds = [simulate_on_field(simulation, seed) for seed in range(6)]
    heights = np.concatenate([cloud.xyz[cloud.labels == code, 2] for cloud in clouds])
    assert len(heights) > 50
    assert min_height <= heights.min() <= heights.max() <= max_height


@pytest.mark.parametrize(
    "landform", [terrain.add_hills, terrain.add_crags, terrain.add_terraces, terrain.add_quarry, terrain.add_cliff]
)
@settings(max_examples=5)
@given(seed=SEEDS)
def test_landform_moves_objects_with_ground(landform, seed):
    scene = Scene(VILLAGE, VILLAGE_GROUND, np.random.default_rng(seed))
    original_ground = scene.ground.copy()
    landform(scene)
    heights = scene.z - scene.ground
    assert np.abs(heights[scene.codes == 2]).max() < 1
    assert (heights[np.isin(scene.codes, (5, 6))] > 1).all()
    assert (scene.ground != original_ground).any()


@settings(max_examples=8)
@given(seed=SEEDS)
def test_hillside_leaves_no_building_underground(seed):
    scene = Scene(VILLAGE, VILLAGE_GROUND, np.random.default_rng(seed))
    terrain.add_hillside(scene)
    heights = scene.z - scene.ground
    assert np.abs(heights[scene.codes == 2]).max() < 1
    assert heights[scene.codes == 6].min() >= 0.3


def test_earthworks_and_floors_under_glass_are_ground():
    earthworks = [simulate_on_field(terrain.add_earthworks, seed) for seed in range(4)]
    assert all((cloud.labels == 2).all() and np.ptp(cloud.xyz[:, 2]) > 0.3 for cloud in earthworks)
    glasshouse = simulate_on_field(buildings.add_glasshouse, 0)
    roof_center = np.median(glasshouse.xyz[glasshouse.labels == 6, :2], axis=0)
    is_central = np.linalg.norm(glasshouse.xyz[:, :2] - roof_center, axis=1) < 3
    assert set(glasshouse.labels[is_central]) == {2, 6}


@settings(max_examples=12)
@given(seed=SEEDS)
def test_windows_contain_only_learnt_classes_and_noise(seed):
    labels = np.where(VILLAGE.labels == 1, 2, VILLAGE.labels)
    cloud = Cloud(VILLAGE.xyz, labels=labels, intensity=VILLAGE.intensity, returns=VILLAGE.returns)
    sampler, generator = WindowSampler(cloud, VILLAGE_GROUND, (2, 5, 6)), np.random.default_rng(seed)
    for window in filter(None, [sampler.draw_window(30_000, generator) for _ in range(4)]):
        assert np.isfinite(window.xyz).all()
        assert set(np.unique(window.labels)) <= {2, 5, 6, 7, 18}
