"""The `indoor` preset on generated rooms and on real scans."""

import dataclasses

import numpy as np
import pytest
from support import SHARED, require_dependency

import pointseg
from pointseg import Cloud, read
from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.data_prep.synthetic.indoor import generate_indoor_scan
from pointseg.training.fine_tuning import GENERATED_DATA_KEY

CEILING, FLOOR, WALL = map(S3DIS.classes.index, ("ceiling", "floor", "wall"))


@pytest.fixture(scope="module")
def segmenter():
    return pointseg.load("indoor", votes=1)


@pytest.fixture(scope="module")
def office():
    return generate_indoor_scan(100_000, np.random.default_rng(0)).cloud


@pytest.fixture(scope="module")
def office_labels(segmenter, office):
    return segmenter.predict(office).labels


def test_preset_is_small_and_names_no_training_file(segmenter):
    assert segmenter.path.stat().st_size < 8e6
    assert segmenter.classes == S3DIS.names
    assert segmenter.spec.training[GENERATED_DATA_KEY]
    assert not segmenter.spec.training.get("rooms")


def test_office_is_labelled_with_and_without_color(segmenter, office, office_labels):
    assert np.mean(office_labels == office.labels) > 0.8
    assert np.mean(segmenter.predict(dataclasses.replace(office, rgb=None)).labels == office.labels) > 0.75


def test_labels_survive_outliers_and_a_distant_origin(segmenter, office, office_labels):
    low, high = office.xyz.min(axis=0), office.xyz.max(axis=0)
    outliers = np.random.default_rng(0).uniform(low - (0, 0, 2), high + 2, (40, 3))
    cloud = Cloud(np.add(np.vstack([office.xyz, outliers]), (5e5, 4e6, 300)), np.vstack([office.rgb, office.rgb[:40]]))
    assert np.mean(segmenter.predict(cloud).labels[: len(office)] == office_labels) > 0.9


def test_scan_without_ceiling_gets_none(segmenter, office):
    lower_part = office.select(np.flatnonzero(office.xyz[:, 2] < 1.9))
    labels = segmenter.predict(lower_part).labels
    assert np.mean(labels == CEILING) < 0.005
    assert np.mean(labels == lower_part.labels) > 0.75


def test_real_rooms_are_labelled_in_one_file(segmenter, real_rooms):
    tables = [np.load(real_rooms / "train" / f"Area_6_office_{number}.npy") for number in (2, 33)]
    tables[1][:, 1] += tables[0][:, 1].max() + 0.1
    table = np.vstack(tables)
    labels = segmenter.predict(table[:, :3], rgb=table[:, 3:6].astype(np.uint8)).labels
    assert np.mean(labels == table[:, 6]) > 0.85


def test_tripod_scan_has_its_floor_walls_and_ceiling(segmenter):
    path = SHARED / "data" / "indoor" / "pcl_room_scan1.laz"
    require_dependency(path.exists(), "requires the scans in ../shared/data")
    cloud = read(path).cloud()
    labels, (x, y, z) = segmenter.predict(cloud).labels, cloud.xyz.T
    is_near = np.hypot(x, y) < 4
    assert np.mean(labels[is_near & (z < -1.24)] == FLOOR) > 0.9
    assert np.mean(labels[is_near & (z > 1.65)] == CEILING) > 0.9
    assert np.mean(labels[(abs(y + 1.47) < 0.1) & (x < 0.5) & (z > 1) & (z < 1.5)] == WALL) > 0.8
