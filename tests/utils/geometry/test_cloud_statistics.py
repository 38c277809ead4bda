"""The robustness of cloud statistics."""

import numpy as np
import pytest

from pointseg.utils.geometry.cloud_statistics import compute_cloud_statistics


@pytest.mark.parametrize("point_count", [5000, 400_000])
def test_statistics_ignore_elevation_empty_space_and_outliers(point_count):
    x, y, z = np.random.default_rng(0).random((3, point_count))
    two_patches = np.column_stack([50 * x + 300 * (x > 0.5), 40 * y + 200 * (x > 0.5), 10 * z + 100 * (x > 0.5)])
    statistics = compute_cloud_statistics(np.vstack([two_patches, (9e4, 0, 0), (0, 0, -5e3), (np.nan, 0, 0)]))
    assert statistics.density == pytest.approx(point_count / 2000, rel=0.5)
    assert statistics.height == pytest.approx(10, rel=0.05)
