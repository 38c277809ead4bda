"""The report's samples, areas, plan layout and stored summaries."""

import base64
import itertools
import json

import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointseg.utils.cloud import Cloud, Units
from pointseg.utils.reporting.grid_statistics import find_ceiling_height, find_uncertain_cells
from pointseg.utils.reporting.plan_layout import compute_plan_layout
from pointseg.utils.reporting.point_sample import decode_sample, encode_sample, reduce_sample, select_even_sample
from pointseg.utils.reporting.report import Report
from pointseg.utils.units import convert_to_metres

LEGEND = {"ground": (0, 255, 0), "building": (0, 0, 255)}
PROPERTY_SETTINGS = settings(max_examples=30, deadline=None, derandomize=True)


def make_points(corner=(0, 0, 0), size=(50, 50, 5), count=500):
    return np.random.default_rng(0).random((count, 3)) * size + corner


def make_report(sources, expected_clouds=None):
    report = Report(LEGEND, expected_clouds or len(sources))
    for index, source in enumerate(sources):
        confidence = np.random.default_rng(index).uniform(0.5, 1, len(source))
        cloud = convert_to_metres(source, "tile")
        report.add(str(index), cloud, np.arange(len(source)) % 2, confidence, source=source)
    return report


def compute_plan_positions(report, site):
    xyz = np.concatenate([decode_sample(report.clouds[index]["sample"])[0] for index in site.cloud_indices])
    return (xyz - site.origin) @ site.to_meters.T + site.offset


@PROPERTY_SETTINGS
@given(st.integers(0, 300), st.tuples(*[st.sampled_from([0, 1e-3, 7, 1e4])] * 3), st.integers(1, 400))
def test_sample_round_trip_is_within_half_a_step(count, size, max_count):
    xyz = make_points((7e5, -6e6, 30), size, count)
    sample = encode_sample(xyz, xyz, {"low": np.arange(count) % 256, "high": np.arange(count) // 256})
    decoded_xyz, attributes = decode_sample(reduce_sample(sample, max_count))
    point_indices = attributes["low"] + 256 * attributes["high"].astype(int)
    assert len(set(point_indices)) == len(decoded_xyz) == min(count, max_count)
    assert (np.abs(decoded_xyz - xyz[point_indices]) <= np.divide(size, 2 * 65535) + 1e-8).all()


def test_even_sample_leaves_no_empty_cell():
    xyz = make_points(size=(16, 16, 0), count=4000)
    point_indices = select_even_sample(xyz, 700)
    assert len(set(point_indices)) == 700
    assert len(np.unique(xyz[point_indices, :2].astype(int), axis=0)) > 252  # About 239 of 256 for a random sample.


def test_uncertain_cells_are_ranked_and_skip_neighbors_and_sparse_cells():
    xyz = np.vstack([make_points(size=(100, 100, 1), count=20_000), [(115, 5, 0)] * 3])
    confidence = np.ones(len(xyz))
    confidence[-3:] = 0.1
    for center, value in (((75, 15), 0.6), ((25, 45), 0.4), ((35, 45), 0.5)):
        confidence[(np.abs(xyz[:, :2] - center) < 5).all(axis=1)] = value
    cells = find_uncertain_cells(xyz, (xyz[:, 0] > 50).astype(int), confidence, 5)
    assert [(*cell.center[:2], cell.size, cell.class_index) for cell in cells] == [(25, 45, 10, 0), (75, 15, 10, 1)]
    assert [cell.mean_confidence for cell in cells] == pytest.approx([0.4, 0.6])


def test_ceiling_detection_requires_level_floor():
    floor = make_points(size=(6, 5, 0.02), count=3000)
    assert find_ceiling_height(np.vstack([floor, floor + np.array([0, 0, 3])])) == pytest.approx(2.72, abs=0.02)
    assert find_ceiling_height(floor + floor[:, :1] * (0, 0, 0.5)) is None  # A slope.
    assert find_ceiling_height(floor + (floor[:, :1] > 2) * (0, 0, 3)) is None  # A flat roof.


@pytest.mark.parametrize(
    ("epsg_code", "units"), [(32619, (1, 1)), (2249, (1200 / 3937, 1200 / 3937)), (3857, (1, 1)), (4326, (None, 1))]
)
def test_adjoining_tiles_keep_ground_distances_and_file_coordinates(epsg_code, units):
    local_crs = pyproj.CRS(proj="tmerc", lon_0=-71, lat_0=42, ellps="WGS84")
    transformer = pyproj.Transformer.from_crs(local_crs, epsg_code, always_xy=True)
    units = Units(*units, pyproj.CRS(epsg_code) if units[0] else None)
    tiles = [make_points((x, y, 0)) for x, y in ((0, 0), (50, 0), (50, 50))]
    sources = [Cloud(np.column_stack([*transformer.transform(*xyz.T[:2]), xyz[:, 2]]), units=units) for xyz in tiles]
    report = make_report(sources)
    (site,) = compute_plan_layout(report.clouds)
    centers = compute_plan_positions(report, site).reshape(3, -1, 3).mean(axis=1)
    np.testing.assert_allclose(np.linalg.norm(centers[1:] - centers[0], axis=1), (50, 50 * 2**0.5), rtol=0.005)
    area = report.clouds[2]["areas"][0]
    area_xy = transformer.transform(*area["center"][:2], direction="INVERSE")
    assert np.abs(np.subtract(area_xy, 75)).max() < 25 + area["size"] / 2


@pytest.mark.parametrize(
    ("corners", "expected_sites"),
    [
        ([(0, 0), (0, 0), (10, 5)], [[0], [1], [2]]),  # Each has its own local coordinates.
        ([(1000, 5000), (1050, 5000)], [[0, 1]]),  # A site grid.
        ([(5e5, 6e6), (5e5 + 10, 6e6)], [[0, 1]]),  # Overlapping flight strips.
        ([(5e5, 6e6), (7e5, 6e6), (0, 0), (5e5 + 50, 6e6)], [[0, 3], [1], [2]]),
    ],
)
def test_layout_groups_only_related_files(corners, expected_sites):
    report = make_report([Cloud(make_points((*corner, 0))) for corner in corners])
    assert [site.cloud_indices for site in compute_plan_layout(report.clouds)] == expected_sites


@PROPERTY_SETTINGS
@given(st.lists(st.tuples(st.sampled_from([0, 40, 5e5, 9e5]), st.integers(1, 90), st.integers(1, 90)), max_size=7))
def test_sites_do_not_overlap_and_include_every_file(boxes):
    report = make_report([Cloud(make_points((x, 0, 0), (width, depth, 1), 9)) for x, width, depth in boxes], 7)
    sites = compute_plan_layout(report.clouds)
    assert sorted(index for site in sites for index in site.cloud_indices) == list(range(len(boxes)))
    positions = [compute_plan_positions(report, site)[:, :2] for site in sites]
    for first, second in itertools.combinations(positions, 2):
        assert (first.min(axis=0) > second.max(axis=0)).any() or (second.min(axis=0) > first.max(axis=0)).any()


def test_merged_summaries_respect_page_budgets_and_keep_detail(monkeypatch):
    monkeypatch.setattr("pointseg.utils.reporting.report._MAX_POINTS_PER_PAGE", 2000)
    source = Cloud(make_points(size=(100, 100, 5), count=10_000))
    summary = json.loads(json.dumps(make_report([source]).view(with_points=True)))
    report = Report(LEGEND, 10)  # The directory has grown since the summary was stored.
    for _ in range(10):
        report.merge_summary(summary)
    assert report.total_counts.tolist() == [50_000, 50_000, 0]
    assert [cloud["sample"]["count"] for cloud in report.clouds] == [200] * 10
    assert [cloud["areas"] for cloud in report.clouds] == [summary["clouds"][0]["areas"][:2]] * 10
    area = report.clouds[0]["areas"][0]
    nearby_mask = (np.abs(source.xyz - area["center"])[:, :2] <= 1.5 * area["size"]).all(axis=1)
    assert area["detail"]["count"] == nearby_mask.sum()


def test_version_1_summaries_merge_without_a_position():
    xyz = make_points()
    arrays = {
        "xyz": xyz.T.astype("<f4"),
        "rgb": np.tile(np.uint8([1, 2, 3]), (500, 1)),
        "prediction": np.resize(np.uint8([0, 1, 255, 1]), 500),
        "confidence": np.full(500, 80, np.uint8),
    }
    stored = {key: base64.b64encode(array.tobytes()).decode() for key, array in arrays.items()}
    report = Report(LEGEND, 2)
    report.merge_summary({"counts": [250, 500], "clouds": [{"name": "old.laz", "points": 1000, **stored}]})
    report.merge_summary({"counts": [1, 2], "clouds": []})
    assert (report.cloud_count, report.total_counts.tolist()) == (2, [251, 502, 250])
    (cloud,) = report.clouds
    assert (cloud["name"], cloud["counts"], cloud["has_position"]) == ("old.laz", [250, 500, 250], False)
    decoded_xyz, attributes = decode_sample(cloud["sample"])
    np.testing.assert_allclose(np.sort(decoded_xyz, axis=0), np.sort(xyz, axis=0), atol=1e-3)
    assert sorted(attributes["prediction"]) == sorted(arrays["prediction"])
    assert (attributes["blue"] == 3).all()
    assert cloud["areas"][0]["confidence"] == pytest.approx(0.8)
