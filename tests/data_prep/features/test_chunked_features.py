"""Passes that run in chunks, against NumPy on the entire cloud."""

import numpy as np
import pytest

from pointseg.data_prep.features.groups import Intensity, VoxelPosition
from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.utils.cloud import Cloud
from pointseg.utils.geometry.cloud_statistics import find_outliers


@pytest.mark.parametrize("point_count", [37, 1001, 140_000])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_coordinates_and_features_equal_numpy(point_count, dtype):
    generator = np.random.default_rng(0)
    xyz = generator.random((point_count, 3)) * 100 + (4e5, 6e6, 0)
    xyz[5] = 0
    intensity = generator.integers(0, 2**16, point_count).astype(dtype)
    channels = (*VoxelPosition.channels, *Intensity.channels)
    cloud = PreparedCloud.from_scan(Cloud(xyz, intensity=intensity)).precompute_features(channels, 20.0, None)

    outlier_mask = find_outliers(xyz)
    assert np.flatnonzero(cloud.outlier_mask).tolist() == np.flatnonzero(outlier_mask).tolist() == [5]
    assert np.array_equal(cloud.xyz, (xyz - xyz[~outlier_mask].min(axis=0)).round(6))
    low, high = np.percentile(intensity.astype(np.float32), [1, 99])
    normalized = np.clip((intensity.astype(np.float32) - low) / (high - low), 0, 1)
    expected = np.column_stack([cloud.xyz - cloud.xyz[point_count // 2], normalized]).astype(np.float32)
    assert np.array_equal(cloud.compute_features(np.arange(point_count), 20.0, channels), expected)
