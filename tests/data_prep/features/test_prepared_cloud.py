"""Local coordinates and the precomputation of features."""

import numpy as np
import pytest
from support import make_airborne_tile

from pointseg.data_prep.features import groups
from pointseg.data_prep.features.prepared_cloud import GlobalSample, PreparedCloud
from pointseg.utils.cloud import Cloud


@pytest.mark.parametrize("prepare", [PreparedCloud.from_cloud, PreparedCloud.from_scan])
def test_origin_restores_finite_input_coordinates(prepare):
    xyz = make_airborne_tile(500, 20).xyz
    xyz[3, 1] = np.nan
    prepared = prepare(Cloud(xyz))
    assert list(prepared.point_indices) == [0, 1, 2, *range(4, 500)]
    assert not prepared.xyz.min(axis=0).any()
    np.testing.assert_allclose(prepared.xyz + prepared.origin, xyz[prepared.point_indices], rtol=0, atol=1e-6)


def test_regions_use_origin_of_global_sample():
    tile = make_airborne_tile(500, 20)
    region = tile.select(np.flatnonzero(tile.xyz[:, 0] > np.median(tile.xyz[:, 0])))
    prepared = PreparedCloud.from_scan(region, GlobalSample(tile, len(tile)))
    assert np.array_equal(prepared.origin, tile.xyz.min(axis=0))


def test_precomputation_adds_outliers_detected_by_groups():
    xyz = make_airborne_tile(2000, 400).xyz
    xyz[7, 2] -= 30  # Within the tolerance of the bounding box, but far below the nearby points.
    prepared = PreparedCloud.from_scan(Cloud(xyz))
    assert not prepared.outlier_mask.any()
    prepared = prepared.precompute_features(groups.LocalPosition.channels, 100.0, None)
    assert list(np.flatnonzero(prepared.outlier_mask)) == [7]


def test_channels_without_precomputation_are_rejected():
    prepared = PreparedCloud.from_scan(make_airborne_tile(50, 20))
    with pytest.raises(ValueError, match="'intensity'"):
        prepared.compute_features(np.arange(50), 10.0, groups.Intensity.channels)
