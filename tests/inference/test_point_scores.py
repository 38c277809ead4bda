"""Per-point probabilities against NumPy, and the single pass that skips their table."""

import dataclasses

import numpy as np
import pytest
from scipy.special import softmax

from pointseg.data_prep.augmentation.transforms import build_rotation_matrix
from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.inference.engines.base import InferenceRunner
from pointseg.inference.engines.numpy_engine import create_numpy_engine
from pointseg.inference.point_scores import TileLogits, add_probabilities, write_top_classes
from pointseg.inference.tile_predictor import TilePredictor
from pointseg.models.presets import PRESETS
from pointseg.models.storage.model_file import read_spec
from pointseg.utils.cloud import UNLABELLED, Cloud
from pointseg.utils.geometry.voxels import voxelize


@pytest.mark.parametrize("class_count", [2, 8, 21])
def test_probabilities_and_top_classes_match_numpy(class_count):
    generator = np.random.default_rng(0)
    xyz, to_grid = generator.normal(0, 2, (5000, 3)), build_rotation_matrix(1) / 0.7
    voxels = voxelize(xyz, to_grid, np.zeros(3))
    voxel_count = len(voxels.kept)
    weights = generator.choice(np.float32([0, 0.5, 1]), voxel_count)
    logits = generator.normal(0, 5, (voxel_count, 4, class_count + 1)).astype(np.float32)[..., :-1]
    logits[::7] *= 10
    tile = TileLogits(xyz, to_grid, voxels, np.arange(voxel_count, dtype=np.int32), weights, logits)
    rows = np.repeat(np.arange(voxel_count), np.diff(voxels.starts))[np.argsort(voxels.members)]
    offsets = (xyz - xyz[voxels.kept[rows]]) @ to_grid
    expected = softmax(logits[rows, 0] + np.einsum("na,nac->nc", offsets, logits[rows, 1:]), axis=1)

    sums = np.ones((len(xyz), class_count), np.float32)
    add_probabilities(tile, sums)
    np.testing.assert_allclose(sums, 1 + weights[rows, None] * expected, atol=1e-5)

    class_indices, confidence = np.full(len(xyz), UNLABELLED, np.int32), np.zeros(len(xyz), np.float32)
    write_top_classes(tile, 0, class_indices, confidence)
    is_written = weights[rows] > 0
    assert np.array_equal(class_indices > 0, is_written)
    np.testing.assert_allclose(confidence, is_written * expected[:, 1:].max(axis=1), atol=1e-5)
    np.testing.assert_allclose(confidence, is_written * expected[np.arange(len(xyz)), class_indices], atol=1e-5)


@pytest.mark.parametrize("core_count", [8000, 30_000])
def test_single_pass_matches_its_table_and_one_tile(core_count):
    generator = np.random.default_rng(0)
    xyz = generator.random((30_000, 3)) * (300, 40, 0.1)
    xyz = xyz[np.argsort(xyz[:, 0])]
    xyz[(xyz[:, 0] % 40 < 15) & (abs(xyz[:, 1] - 20) < 8), 2] += 6  # Roofs.
    path = PRESETS["aerial"].path
    spec = dataclasses.replace(read_spec(path), inference={"votes": 1})
    engine, prepared_cloud = create_numpy_engine(path, spec), spec.prepare_cloud(PreparedCloud.from_scan(Cloud(xyz)))

    def create_predictor(num_point):
        sampling = dataclasses.replace(spec.sampling, num_point=num_point)
        return TilePredictor(InferenceRunner(dataclasses.replace(spec, sampling=sampling), engine), 1)

    class_indices, confidence = create_predictor(500).predict_top_classes(prepared_cloud, core_count)
    table_indices, table_confidence = (
        create_predictor(500).predict_all_points(prepared_cloud, core_count).select_top_class()
    )
    assert np.array_equal(class_indices, table_indices)
    np.testing.assert_allclose(confidence, table_confidence, atol=1e-5)
    assert (class_indices[:core_count] != UNLABELLED).all()
    assert (class_indices[core_count + 5000 :] == UNLABELLED).all()
    one_tile_indices, _ = create_predictor(2**17).predict_top_classes(prepared_cloud, len(xyz))
    assert len(set(one_tile_indices)) > 1
    assert (class_indices == one_tile_indices)[:core_count].mean() > 0.98
