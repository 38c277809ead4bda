"""Which files and points a plan uses, and how it splits them."""

import dataclasses
import os

import laspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_airborne_tile

from pointseg import Cloud, InputError, write
from pointseg.data_prep.blocks.cloud_builder import write_blocks
from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.datasets.content_fingerprint import ContentFingerprint
from pointseg.data_prep.labels.class_mapping import ClassMappingConfig
from pointseg.data_prep.planning.heuristics import InputRequirements
from pointseg.data_prep.planning.plan import LEGACY_PLAN_VERSION, CloudOptions, make_plan
from pointseg.utils.system.completion_marker import CompletionMarker
from pointseg.utils.system.workers import WorkerPool


def create_plan(data_dir, voxels=False, **class_flags):
    return make_plan(
        data_dir, CloudOptions(classes=ClassMappingConfig(**class_flags)), InputRequirements(voxels=voxels)
    )


def write_tiles(directory, *names):
    for seed, name in enumerate(names):
        write(directory / name, make_airborne_tile(2000, 20, seed))


def write_reordered_tile(path, seed):
    tile = make_airborne_tile(2000, 20, seed)
    write(path, tile.select(np.random.default_rng(0).permutation(len(tile))))


@given(st.integers(0, 1000), st.floats(0, 0.01))
def test_fingerprint_survives_reordering_and_requantization(seed, offset):
    xyz = make_airborne_tile(2000, 60, seed).xyz
    converted = (np.random.default_rng(seed).permutation(xyz) + offset).round(2) - offset
    fingerprint = ContentFingerprint.from_json(ContentFingerprint.from_xyz(xyz).to_json())
    assert fingerprint.matches(ContentFingerprint.from_xyz(np.vstack([converted, (np.nan, 0, 0)])))
    for other in (make_airborne_tile(2000, 60, seed + 1).xyz, np.add(xyz, (60, 0, 0)), xyz[1:]):
        assert not fingerprint.matches(ContentFingerprint.from_xyz(other))


def test_duplicate_files_are_used_once(tmp_path):
    write_tiles(tmp_path, "a.las", "b.las", "c.las")
    for seed, name in enumerate(("a.converted.laz", "copy of b.laz", "z.laz")):
        write_reordered_tile(tmp_path / name, seed)
    plan = create_plan(tmp_path)
    assert list(plan.files) == list(plan.split.regions) == ["a", "b", "c"]
    assert "Skipped duplicates: 3" in plan.describe()


def test_duplicate_of_test_file_is_held_out(tmp_path):
    write_tiles(tmp_path, "a.las", "b.las")
    write_reordered_tile(tmp_path / "val" / "z.laz", seed=1)
    assert create_plan(tmp_path).split.files == ("b",)
    (tmp_path / "list.txt").write_text("z\n")
    assert make_plan(tmp_path, CloudOptions(), InputRequirements(), holdout=tmp_path / "list.txt").split.files == ("b",)


def test_duplicate_with_other_labels_is_rejected(tmp_path):
    tile = make_airborne_tile(2000, 20)
    write(tmp_path / "a.las", tile)
    write(tmp_path / "b.las", tile, np.minimum(tile.labels, 5))
    with pytest.raises(InputError, match=r"b\.las: has the points of .*a\.las with other labels"):
        create_plan(tmp_path)


@pytest.mark.parametrize(("name", "code"), [("test/x.ply", None), ("test/x.las", 0), ("test/x.las", 1), ("x.las", 1)])
def test_unlabelled_file_is_skipped(tmp_path, name, code):
    write_tiles(tmp_path, "train/a.laz")
    write(tmp_path / name, Cloud(make_airborne_tile(2000, 20).xyz), None if code is None else np.full(2000, code))
    plan = create_plan(tmp_path)
    assert (list(plan.files), list(plan.split.regions), plan.dataset.codes) == (["a"], ["a"], (2, 5, 6))


def test_prediction_output_is_not_ground_truth(tmp_path):
    write_tiles(tmp_path, "a.laz")
    output_path = tmp_path / "predicted" / "b.laz"
    write(output_path, make_airborne_tile(2000, 20, seed=1))
    CompletionMarker(output_path, "fingerprint").save_summary(None)
    assert list(create_plan(tmp_path).files) == ["a"]
    with pytest.raises(InputError, match="only outputs of predict"):
        create_plan(output_path.parent)


def test_semantic3d_labels_are_read_and_fingerprinted(tmp_path):
    for seed, name in enumerate(("station", "unlabelled")):
        tile = make_airborne_tile(2000, 20, seed)
        colors = np.random.default_rng(seed).integers(256, size=(2000, 3))
        table = np.column_stack([tile.xyz % 1000, tile.intensity.astype(int) - 2000, colors])
        np.savetxt(tmp_path / f"{name}.txt", table, "%.3f %.3f %.3f %d %d %d %d")
    labels = np.arange(2000) % 3
    np.savetxt(tmp_path / "station.labels", labels, "%d")
    plan = create_plan(tmp_path)
    assert (list(plan.files), plan.dataset.codes) == (["station"], (1, 2))
    np.savetxt(tmp_path / "station.labels", labels[::-1], "%d")
    assert create_plan(tmp_path).compute_fingerprint() != plan.compute_fingerprint()


def test_key_points_are_ground_and_overlap_is_ignored(tmp_path):
    tile = make_airborne_tile()
    ground_indices = np.flatnonzero(tile.labels == 2)
    tile.labels[ground_indices[::3]] = 8
    tile.labels[ground_indices[1::3]] = 12
    write(tmp_path / "tile.las", tile)
    plan = create_plan(tmp_path)
    assert plan.dataset.codes == (2, 5, 6)
    assert plan.encode_labels("tile", np.array([2, 8, 12])).tolist() == [0, 0, -1]
    assert create_plan(tmp_path, class_names={8: "kerb", 12: "rail"}).dataset.codes == (2, 5, 6, 8, 12)
    legacy_plan = make_plan(tmp_path, CloudOptions(), InputRequirements(), version=LEGACY_PLAN_VERSION)
    assert legacy_plan.dataset.codes == (2, 5, 6, 8, 12)


def test_label_field_no_data_is_unlabelled(tmp_path):
    tile = make_airborne_tile(2000, 20)
    write(tmp_path / "tile.las", Cloud(tile.xyz))
    las = laspy.read(tmp_path / "tile.las")
    las.add_extra_dim(laspy.ExtraBytesParams("label", "u1", no_data=[255]))
    las["label"] = np.where(np.arange(2000) % 4, tile.labels, 255)
    las.write(tmp_path / "tile.las")
    assert create_plan(tmp_path).dataset.codes == (2, 5, 6)


def write_noisy_tile(path, code, withheld):
    """Writes `make_airborne_tile()`, followed by 300 points up to 30 m below it."""
    tile = make_airborne_tile()
    noisy = tile.select(np.r_[: len(tile), :300])
    noisy.xyz[len(tile) :, 2] = np.linspace(20, 48, 300)
    noisy.labels[len(tile) :] = code
    write(path, noisy)
    las = laspy.read(path)
    las.withheld = (np.arange(len(noisy)) >= len(tile)) & withheld
    las.write(path)


@pytest.mark.parametrize("voxels", [False, True])
@pytest.mark.parametrize(("code", "withheld"), [(7, False), (18, False), (2, True)])
def test_noise_and_withheld_points_affect_no_feature(tmp_path, voxels, code, withheld):
    write(tmp_path / "clean" / "tile.las", make_airborne_tile())
    write_noisy_tile(tmp_path / "noisy" / "tile.las", code, withheld)
    plans = [create_plan(tmp_path / name, voxels) for name in ("clean", "noisy")]
    clean_settings, noisy_settings = (plan.to_json() | {"held_out_regions": None} for plan in plans)
    assert noisy_settings == clean_settings
    clouds = [plan.load_cloud("tile")[0] for plan in plans]
    expected, actual = (
        cloud.compute_features(np.arange(len(cloud.xyz)), plans[0].sampling.block_size, plans[0].channels)
        for cloud in clouds
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_named_noise_class_keeps_its_points(tmp_path):
    write_noisy_tile(tmp_path / "tile.las", 7, withheld=False)
    plan = create_plan(tmp_path, class_names={7: "noise"})
    assert (plan.dataset.codes, plan.dataset.asprs) == ((2, 5, 6, 7), True)
    assert np.count_nonzero(plan.load_cloud("tile")[0].source.labels == 7) == 300


def test_split_leaves_most_of_every_class_in_training(tmp_path):
    tile = make_airborne_tile(100_000, 100)
    xy = tile.xyz[:, :2] - tile.xyz[:, :2].min(axis=0)
    for code, center in enumerate([(14, 50), (86, 50), (50, 14), (50, 86)], 64):  # One small object near each side.
        tile.labels[(np.abs(xy - center) < 0.6).all(axis=1)] = code
    write(tmp_path / "patch.ply", tile)
    held_out_mask = create_plan(tmp_path).split.regions["patch"].contains_points(tile.xyz)
    assert held_out_mask.mean() > 0.05
    assert max(held_out_mask[tile.labels == code].mean() for code in np.unique(tile.labels)) <= 0.5


def test_latin1_file_names_are_planned_and_split_into_blocks(tmp_path):
    names = [os.fsdecode(f"for\xeat{index}".encode("latin-1")) for index in range(5)]
    write_tiles(tmp_path / "data", *(f"{name}.laz" for name in names))
    plan = create_plan(tmp_path / "data", voxels=True)
    assert len(plan.split.files) == 1
    assert len(plan.compute_fingerprint()) == 8
    plan = create_plan(tmp_path / "data")
    plan = dataclasses.replace(plan, sampling=dataclasses.replace(plan.sampling, num_point=64))
    write_blocks(plan, tmp_path / "blocks", None, 0, WorkerPool())
    store = BlockStore(tmp_path / "blocks")
    assert sorted(set(store.rooms)) == names
    assert len(store.fingerprint()) == 8
