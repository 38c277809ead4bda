"""The `aerial` preset on generated scenes and on real surveys, at default settings."""

import dataclasses

import laspy
import numpy as np
import pytest
from support import SHARED, require_dependency

import pointseg
from pointseg import Cloud, read, write
from pointseg.data_prep.synthetic.airborne import generate_airborne_scene

SCENE = generate_airborne_scene(plots=5, seed=3)


@pytest.fixture(scope="module")
def segmenter():
    return pointseg.load("aerial")


@pytest.fixture(scope="module")
def scene_labels(segmenter):
    return segmenter.predict(SCENE).labels


def merge_vegetation(labels):
    return np.where(np.isin(labels, (3, 4)), 5, labels)


def compute_recall(predictions, ground_truth, code):
    return np.mean(merge_vegetation(predictions[ground_truth == code]) == code)


def read_survey(relative_path):
    """Returns a shared file's points without their classes, and the producer's classes."""
    require_dependency((SHARED / "data" / relative_path).exists(), "requires the surveys in ../shared/data")
    scan = read(SHARED / "data" / relative_path)
    return scan.cloud(), scan.labels()


def sample_surface(compute_z, side, density=2.0):
    generator = np.random.default_rng(0)
    xy = generator.random((int(density * side**2), 2)) * side
    return np.column_stack([xy, generator.normal(compute_z(*xy.T), 0.02)])


def append_points(cloud, xyz):
    """Returns `cloud` followed by single returns at `xyz`, with intensities drawn from its own."""
    return Cloud(
        np.vstack([cloud.xyz, xyz]),
        intensity=np.append(cloud.intensity, np.random.default_rng(0).choice(cloud.intensity, len(xyz))),
        returns=np.vstack([cloud.returns, np.ones((len(xyz), 2), np.uint8)]),
    )


def test_preset_is_small_and_records_training_files(segmenter):
    assert segmenter.path.stat().st_size < 8e6
    assert set(segmenter.classes) == {1, 2, 3, 4, 5, 6, 7, 9, 14, 15, 17, 18}
    assert "ponsonby" in segmenter.spec.training["rooms"]
    assert not {"parnell", "houses", "samp11"} & set(segmenter.spec.training["rooms"])


def test_readme_command_labels_generated_scene(command, tmp_path):
    write(tmp_path / "tile.laz", SCENE, np.zeros(len(SCENE), int))
    process = command("predict.py", "--model_path=aerial", "--input=tile.laz", "--output=out.laz", cwd=tmp_path)
    assert (process.returncode, process.stderr) == (0, "")
    predictions = read(tmp_path / "out.laz").labels()
    assert min(compute_recall(predictions, SCENE.labels, code) for code in (2, 5, 6)) > 0.95
    assert np.mean(predictions[SCENE.labels == 1] == 6) < 0.05  # Cars.


@pytest.mark.parametrize("perturbation", ["steep slope", "no attributes", "sparse"])
def test_recall_is_robust_to_perturbation(segmenter, perturbation):
    cloud = {
        "steep slope": dataclasses.replace(SCENE, xyz=SCENE.xyz + SCENE.xyz[:, 1:2] * (0, 0, 0.4)),
        "no attributes": dataclasses.replace(SCENE, intensity=None, returns=None),
        "sparse": SCENE.select(np.random.default_rng(0).permutation(len(SCENE))[: len(SCENE) // 8]),
    }[perturbation]
    predictions = segmenter.predict(cloud).labels
    assert min(compute_recall(predictions, cloud.labels, code) for code in (2, 5, 6)) > 0.85


def test_placeholder_attributes_give_labels_of_positions_alone(segmenter):
    cloud = Cloud(
        SCENE.xyz, intensity=(SCENE.labels != 2).astype(np.uint16), returns=np.ones((len(SCENE), 2), np.uint8)
    )
    assert np.array_equal(segmenter.predict(cloud).labels, segmenter.predict(SCENE.xyz).labels)


def test_real_low_noise_is_detected_and_leaves_other_labels(segmenter):
    cloud, codes = read_survey("surveys/val/dk_suburb/houses.laz")
    labels = segmenter.predict(cloud).labels
    without_noise = segmenter.predict(cloud.select(np.flatnonzero(codes != 7))).labels
    assert np.mean(labels[codes == 7] == 7) > 0.85
    # Removing any points changes the pyramid's subsampling, and so some low-confidence labels. Noise must do no more.
    remaining_indices = np.flatnonzero(np.random.default_rng(0).permutation(codes != 7))
    control_agreement = np.mean(labels[remaining_indices] == segmenter.predict(cloud.select(remaining_indices)).labels)
    assert np.mean(labels[codes != 7] == without_noise) > max(control_agreement - 0.01, 0.96)
    assert np.mean(labels[codes == 2] == 6) < 0.002


@pytest.mark.parametrize("fraction", [0.001, 0.01])
def test_scattered_low_noise_is_detected(segmenter, scene_labels, fraction):
    generator = np.random.default_rng(0)
    noise = generator.choice(SCENE.xyz[SCENE.labels == 2], int(fraction * len(SCENE)))
    noise[:, 2] -= generator.uniform(1, 30, len(noise))
    labels = segmenter.predict(append_points(SCENE, noise)).labels
    assert np.mean(labels[len(SCENE) :] == 7) > 0.97
    assert np.mean(labels[: len(SCENE)] == scene_labels) > 0.99


@pytest.mark.parametrize(("withheld", "code"), [(False, 7), (True, 0)])
def test_flagged_noise_leaves_other_labels_identical(segmenter, tmp_path, withheld, code):
    noise = SCENE.xyz[SCENE.labels == 2][::100] - (0, 0, 15)
    write(tmp_path / "tile.las", append_points(SCENE, noise), np.repeat([0, code], [len(SCENE), len(noise)]))
    las = laspy.read(tmp_path / "tile.las")
    las.withheld = (np.arange(len(las)) >= len(SCENE)) & withheld
    labels = segmenter.predict(las).labels
    assert np.array_equal(labels[: len(SCENE)], segmenter.predict(las[: len(SCENE)]).labels)
    assert (labels[len(SCENE) :] == code).all()


@pytest.mark.parametrize("kind", ["single points", "cloud"])
def test_high_noise_is_detected(segmenter, scene_labels, kind):
    generator = np.random.default_rng(0)
    if kind == "cloud":
        noise = generator.normal((60, 60, 150), (12, 12, 4), (2000, 3))
    else:
        noise = generator.uniform((0, 0, 66), (120, 120, 400), (60, 3))
    labels = segmenter.predict(append_points(SCENE, noise)).labels
    assert np.mean(labels[len(SCENE) :] == 18) > 0.95
    assert np.mean(labels[: len(SCENE)] == scene_labels) > 0.99


@pytest.mark.parametrize("slope", [0, 0.01, 0.03])
def test_generated_field_is_ground(segmenter, slope):
    assert np.mean(segmenter.predict(sample_surface(lambda x, y: slope * x, 150)).labels == 2) > 0.995


def test_real_fields_are_not_water(segmenter):
    farmland, codes = read_survey("surveys/train/fr_lidarhd/farmland.laz")
    assert np.mean(segmenter.predict(farmland).labels[codes == 2] == 2) > 0.995
    tile, codes = read_survey("aerial/auckland/val/victoria_park.laz")
    is_park = (np.abs(tile.xyz[:, :2] - tile.xyz[:, :2].min(axis=0) - (200, 180)) < 45).all(axis=1) & (codes != 7)
    labels = segmenter.predict(tile.select(np.flatnonzero(is_park))).labels
    assert np.mean(labels[codes[is_park] == 2] == 2) > 0.99


@pytest.mark.parametrize(("width", "height"), [(80, 5), (150, 15), (300, 8)])
def test_wide_flat_roof_is_building(segmenter, width, height):
    def is_roof(x, y):
        return np.maximum(np.abs(x - 50 - width / 2), np.abs(y - 50 - width / 2)) < width / 2

    xyz = sample_surface(lambda x, y: height * is_roof(x, y), width + 100, density=1.5)
    expected = np.where(is_roof(xyz[:, 0], xyz[:, 1]), 6, 2)
    labels = segmenter.predict(xyz).labels
    assert min(compute_recall(labels, expected, code) for code in (2, 6)) > 0.98


@pytest.mark.parametrize("landform", ["quarry", "rocky shore"])
def test_bare_rock_is_ground(segmenter, landform):
    def compute_quarry(x, y):
        benches = np.clip(np.hypot(x - 130, 1.2 * (y - 130)) - 25, 0, 90) / 18
        return 8 * (np.floor(benches) + np.minimum(benches % 1 * 6, 1))

    def compute_shore(x, y):
        rock = 2.5 * np.abs(np.sin(x / 7 + np.sin(y / 11))) * np.abs(np.cos(y / 6)) + 0.3 * np.sin(x + 1.3 * y)
        return rock + np.clip((x - 120 + 15 * np.sin(y / 23)) * 1.5, 0, 14)

    labels = segmenter.predict(sample_surface(compute_quarry if landform == "quarry" else compute_shore, 260)).labels
    assert np.mean(labels == 2) > 0.97
    assert np.mean(labels == 6) < 0.005


def test_sparse_conifers_are_vegetation(segmenter):
    cloud, codes = read_survey("surveys/val/us_colorado/lake.laz")
    labels = segmenter.predict(cloud).labels
    assert compute_recall(labels, codes, 5) > 0.97
    assert np.mean(labels[codes == 5] == 6) < 0.002


def test_wires_and_pylons_are_detected(segmenter):
    cloud, codes = read_survey("surveys/val/nl_corridor/pylon.laz")
    labels = segmenter.predict(cloud).labels
    assert compute_recall(labels, codes, 14) > 0.95
    assert compute_recall(labels, codes, 15) > 0.6


def test_vegetation_classes_follow_height_above_ground(segmenter):
    generator = np.random.default_rng(0)
    ground = sample_surface(lambda x, y: 0.1 * x, 60, density=8)
    shrubs = generator.uniform(10, 50, (12, 1, 2)) + generator.normal(0, 1.2, (12, 200, 2))
    heights = generator.uniform(0.1, np.linspace(1.2, 6, 12)[:, None], (12, 200)).ravel()
    shrubs = np.column_stack([shrubs.reshape(-1, 2), 0.1 * shrubs[..., 0].ravel() + heights])
    labels = segmenter.predict(np.vstack([ground, shrubs])).labels[len(ground) :]
    assert np.mean(labels[(heights > 0.7) & (heights < 1.3)] == 4) > 0.9
    assert np.mean(labels[heights > 1.8] == 5) > 0.95
    assert (labels == 3).any()
    assert heights[labels == 3].max() < 0.9


def test_recall_on_held_out_tile(segmenter):
    cloud, codes = read_survey("aerial/auckland/val/parnell.laz")
    predictions = segmenter.predict(cloud).labels
    assert min(compute_recall(predictions, codes, code) for code in (2, 5, 6)) > 0.85
