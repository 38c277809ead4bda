"""The simulated defects of photogrammetry change only the points that they describe."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from pointseg.data_prep.simulation.scene import Scene, estimate_ground_elevation
from pointseg.data_prep.synthetic.photogrammetry import generate_drone_scene
from recipes.drone import reconstruction

SEEDS = st.integers(0, 2**32 - 1)
VILLAGE = generate_drone_scene(plots=3, density=3)
VILLAGE_GROUND = estimate_ground_elevation(VILLAGE.xyz, np.isin(VILLAGE.labels, (2, 11)))
HEIGHTS = VILLAGE.xyz[:, 2] - VILLAGE_GROUND


def simulate_on_village(simulation, seed):
    """Returns the scene after `simulation`, and each point's vertical displacement."""
    scene = Scene(VILLAGE, VILLAGE_GROUND, np.random.default_rng(seed))
    initial_z = scene.z.copy()
    simulation(scene)
    np.testing.assert_array_equal(scene.codes, VILLAGE.labels)
    return scene, scene.z - initial_z


@settings(max_examples=10)
@given(SEEDS)
def test_crown_removal_removes_only_raised_vegetation(seed):
    scene, _ = simulate_on_village(reconstruction.remove_crowns, seed)
    assert set(VILLAGE.labels[~scene.is_kept]) == {5}
    assert HEIGHTS[~scene.is_kept].mean() > HEIGHTS[scene.is_kept & (VILLAGE.labels == 5)].mean()


@settings(max_examples=10)
@given(SEEDS)
def test_ground_removal_keeps_raised_points(seed):
    scene, _ = simulate_on_village(reconstruction.remove_ground_near_crowns, seed)
    assert HEIGHTS[~scene.is_kept].max() < 1.51
    assert scene.is_kept.mean() > 0.4


@settings(max_examples=10)
@given(SEEDS)
def test_edge_erosion_warps_everything_but_roofs(seed):
    scene, displacements = simulate_on_village(reconstruction.erode_edges, seed)
    assert 0.2 < scene.is_kept.mean() < 0.99
    assert not displacements[VILLAGE.labels == 6].any()
    assert np.abs(displacements[scene.is_kept]).max() > 0.05


@settings(max_examples=10)
@given(SEEDS)
def test_floating_patches_are_raised_copies_of_ground(seed):
    scene, _ = simulate_on_village(reconstruction.add_floating_patches, seed)
    patches = scene.to_cloud().select(np.arange(scene.is_kept.sum(), len(scene.to_cloud())))
    _, source_indices = KDTree(np.column_stack([scene.x, scene.y])).query(patches.xyz[:, :2])
    assert set(patches.labels) <= {1, 5}
    assert set(VILLAGE.labels[source_indices]) == {2}
    np.testing.assert_array_equal(patches.rgb, VILLAGE.rgb[source_indices])
    assert np.median(patches.xyz[:, 2] - scene.z[source_indices]) > 1
