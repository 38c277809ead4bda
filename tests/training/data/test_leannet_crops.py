"""LeanNet's training data: crops, voxel sizes and ambiguous labels."""

import dataclasses
import itertools

import numpy as np
import pytest
from support import make_airborne_tile

from pointseg import InputError, write
from pointseg.data_prep.features.groups import ReliefHeights
from pointseg.data_prep.features.terrain_context import TerrainContext
from pointseg.data_prep.labels.class_mapping import AmbiguousCode, ClassMappingConfig
from pointseg.data_prep.planning.plan import CloudOptions
from pointseg.training.config import TrainingConfig
from pointseg.training.data import sources
from pointseg.training.losses import Loss
from pointseg.utils.cloud import Cloud

CONFIG = TrainingConfig("leannet", num_point=2048, batch_size=2, augment=True)


def make_plan(directory, config=CONFIG, **options):
    return sources.plan_cloud_training(directory, directory / "log", None, config, CloudOptions(**options), None)


def create_source(directory, config=CONFIG, **options):
    plan = make_plan(directory, config, **options)
    (directory / ".shards").mkdir(exist_ok=True)
    return sources.from_plan(plan, directory / ".shards", config)


def test_loss_sums_probabilities_of_ambiguous_label():
    probabilities = np.array([[0.2, 0.3, 0.5]] * 3, np.float32)
    labels = np.array([1, 3, -1])
    loss = Loss(smoothing=0.1, label_sets=np.array([*np.eye(3), (1, 0, 1)], bool))
    expected = -0.9 * np.log([0.3, 0.7]).mean() - 0.1 * np.log(probabilities).mean()
    actual = loss.compute_weighted_sum(np.log(probabilities) + 4, labels, loss.compute_point_weights(labels))
    assert float(actual) == pytest.approx(expected, rel=1e-5)


def test_ambiguous_codes_apply_only_to_named_directory(tmp_path):
    for seed, name in enumerate(("north/a", "south/b", "val/c")):
        write(tmp_path / f"{name}.laz", make_airborne_tile(3000, 30, seed))
    source = create_source(tmp_path, classes=ClassMappingConfig(ambiguous_codes=(AmbiguousCode("North", 5, (5, 6)),)))
    assert source.label_sets[3].tolist() == [False, True, True]
    real_shards = [shard for shard in source.parts if shard.weight == 1]
    assert [shard.label_counts.sum(axis=0)[[1, 3]].argmax() for shard in real_shards] == [1, 0, 0]
    for ambiguous_code, cause in (
        (AmbiguousCode("west", 5, (5, 6)), "file .?west"),
        (AmbiguousCode("", 5, (4,)), "no class 4"),
    ):
        with pytest.raises(InputError, match=cause):
            create_source(tmp_path, classes=ClassMappingConfig(ambiguous_codes=(ambiguous_code,)))


def test_crops_are_distinct_and_exclude_held_out_points(tmp_path):
    tile = make_airborne_tile()
    write(tmp_path / "tile.ply", tile, np.where(tile.xyz[:, 0] > np.quantile(tile.xyz[:, 0], 0.81), 9, tile.labels))
    source = create_source(tmp_path)
    training_loader, validation_loader = source.create_loaders(CONFIG)
    (region,) = source.spec.training["held_out_regions"].values()
    assert region["axis"] == 1  # A strip along x would hold out all of class 9.
    shard_xyz = [shard.load_records()["xyz"] for shard in source.parts]
    assert np.ptp(shard_xyz[0][:, 1]) + np.ptp(shard_xyz[1][:, 1]) < 60.1 / source.spec.sampling.voxel_size

    batches = list(itertools.islice(training_loader.iterate_shuffled(0, 0), 20))
    features = np.concatenate([batch_features for batch_features, _ in batches])
    channels = source.spec.channels
    assert features.shape == (40, 2048, len(channels) + 3)
    assert len(np.unique(features[:, 0, 0])) == 40
    is_intensity_dropped = features[..., channels.index("has_intensity")] == 0
    assert 0.1 < np.mean(is_intensity_dropped) < 0.6
    assert (features[is_intensity_dropped, channels.index("intensity")] == 0.5).all()
    assert np.array_equal(next(training_loader.iterate_shuffled(0, 0, 7))[0], batches[7][0])
    assert np.array_equal(*(next(validation_loader.iterate_in_order())[0] for _ in range(2)))


def test_crops_oversample_rare_class(tmp_path):
    tile = make_airborne_tile(100_000, 300)
    is_rare = (np.abs(tile.xyz[:, :2] - tile.xyz[:, :2].mean(axis=0)) < 8).all(axis=1)
    write(tmp_path / "tile.ply", tile, np.where(is_rare, 9, 2))
    source = create_source(tmp_path, dataclasses.replace(CONFIG, num_point=256))
    training_loader, _ = source.create_loaders(TrainingConfig(batch_size=300))
    _, labels = next(training_loader.iterate_shuffled(0, 0))
    assert labels.mean() > 5 * is_rare.mean()


def test_crop_label_belongs_to_point_at_offset(tmp_path):
    xyz = np.random.default_rng(0).random((40_000, 3)) * (40, 40, 1)
    write(tmp_path / "slab.ply", Cloud(xyz), (xyz[:, 2] > 0.5).astype(int))
    training_loader, _ = create_source(tmp_path, voxel_size=1).create_loaders(TrainingConfig(batch_size=1))
    (features,), (labels,) = next(training_loader.iterate_shuffled(0, 0))
    voxel_heights = features[:, 3]  # Above the lowest point of the cell, which is at about 0.
    assert np.mean((voxel_heights + features[:, -1] > 0.5) == labels) > 0.98
    assert np.mean((voxel_heights > 0.5) == labels) < 0.95


def count_simulated_labels(source):
    return sum(shard.label_counts.sum(axis=0) for shard in source.parts if shard.weight != 1)


@pytest.mark.parametrize(
    ("suffix", "scale", "is_survey"), [(".laz", 1, True), (".ply", 1, False), (".laz", (0.1, 0.1, 0.2), False)]
)
def test_only_airborne_asprs_clouds_get_terrain_context_and_simulation(tmp_path, suffix, scale, is_survey):
    tile = make_airborne_tile(3000, 30)
    write(tmp_path / f"tile{suffix}", dataclasses.replace(tile, xyz=tile.xyz % 1000 * scale))
    source = create_source(tmp_path)
    assert source.spec.dataset.asprs == (suffix == ".laz")
    assert source.spec.channels[3] == (TerrainContext if is_survey else ReliefHeights).channels[0]
    assert np.any(count_simulated_labels(source)) == is_survey


def test_windows_exclude_held_out_points(tmp_path):
    tile = make_airborne_tile(6000, 40)
    write(tmp_path / "tile.laz", tile)
    region = make_plan(tmp_path).split.regions["tile"]
    write(tmp_path / "tile.laz", tile, np.where(region.contains_points(tile.xyz), 64, tile.labels), overwrite=True)
    plan = make_plan(tmp_path)
    plan = dataclasses.replace(plan, split=dataclasses.replace(plan.split, regions={"tile": region}))
    counts = count_simulated_labels(sources.from_plan(plan, tmp_path, CONFIG))
    assert plan.dataset.codes == (2, 5, 6, 64)
    assert list(counts > 0) == [True, True, True, False]


def test_ambiguous_codes_do_not_apply_to_simulated_points(tmp_path):
    write(tmp_path / "tile.laz", make_airborne_tile(6000, 40))
    source = create_source(tmp_path, classes=ClassMappingConfig(ambiguous_codes=(AmbiguousCode("", 6, (5, 6)),)))
    assert source.parts[0].label_counts[:, 2].sum() == 0
    assert count_simulated_labels(source)[[2, 3]].all()  # Simulated buildings, and the file's ambiguous ones.


@pytest.mark.parametrize(("side", "height_scale", "expected_size"), [(200, 1, 0.6), (7, 0.22, 0.08)])
def test_voxel_size_fits_data(tmp_path, side, height_scale, expected_size):
    tile = make_airborne_tile(200_000, 200)
    scale = side / 200, side / 200, height_scale
    write(tmp_path / "tile.ply", dataclasses.replace(tile, xyz=tile.xyz % 1000 * scale))
    assert make_plan(tmp_path).sampling.voxel_size == pytest.approx(expected_size)
