"""The Python interface, and the invariances of the labels that it returns."""

import laspy
import numpy as np
import pytest
from support import make_airborne_tile, make_banded_room

import pointseg
from pointseg import Cloud, InputError, write

ROOM = make_banded_room(4097, (5.0, 4.0, 3.0))
XYZ, RGB = ROOM[:, :3].round(3), ROOM[:, 3:6]


@pytest.fixture(scope="module")
def expected(segmenter):
    return segmenter.predict(XYZ, RGB)


def test_package_dir_lists_interface():
    assert dir(pointseg) == [
        "Cloud",
        "InputError",
        "Labelling",
        "Scan",
        "Segmenter",
        "compare_classifications",
        "derive_products",
        "label_files",
        "load",
        "read",
        "write",
    ]
    assert all(callable(getattr(pointseg, name)) for name in dir(pointseg))


def test_repr_names_path_network_and_classes():
    text = repr(pointseg.load("aerial"))
    assert all(part in text for part in ("aerial.keras", "network='leannet'", "2: 'ground'"))


def test_predict_accepts_path_and_las_data(segmenter, expected, tmp_path):
    path = tmp_path / "room.laz"
    write(path, Cloud(XYZ, RGB))
    las = laspy.read(path)
    records = las.points.array.copy()
    for points in (path, str(path), las):
        assert np.array_equal(segmenter.predict(points).labels, expected.labels)
    assert np.array_equal(las.points.array, records)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((XYZ.T,), r"received \(3, 4097\)"),
        ((XYZ, RGB[1:]), r"rgb .* received \(4096, 3\)"),
        ((XYZ, None, RGB), "intensity must"),
        ((Cloud(XYZ), RGB), "received a Cloud"),
        (({"x": 1},), "received a dict"),
        (("missing.laz",), "missing.laz: no such file"),
    ],
)
def test_predict_rejects_invalid_arguments(segmenter, arguments, message):
    with pytest.raises(InputError, match=message):
        segmenter.predict(*arguments)


def test_load_rejects_vote_count_out_of_range(trained):
    with pytest.raises(InputError, match=r"\[1, 64\] for network='leannet'; received votes=100"):
        pointseg.load("aerial", votes=100)
    with pytest.raises(InputError, match=r"\[1, 1\] for network='ppcan'; received votes=2"):
        pointseg.load(trained, votes=2)


def test_cloud_labels_do_not_affect_prediction(segmenter, expected):
    assert np.array_equal(segmenter.predict(Cloud(XYZ, RGB, np.full(len(XYZ), 7))).labels, expected.labels)


def test_outliers_do_not_affect_other_labels(segmenter, expected):
    outliers = [(5000, 0, 1), (-5000, 2, 1), (2, 2, -400), (np.nan, 0, 0), (np.inf, -np.inf, 0)]
    labels, confidence = segmenter.predict(np.vstack([XYZ, outliers]), np.vstack([RGB, RGB[:5]]))
    assert list(labels[-5:] >= 0) == list(confidence[-5:] > 0) == [True, True, True, False, False]
    assert np.mean(labels[:-5] == expected.labels) > 0.999


@pytest.mark.parametrize(
    "xyz",
    [
        pytest.param(XYZ[:1], id="one point"),
        pytest.param(XYZ[:2], id="two points"),
        pytest.param(XYZ[:99] / 5, id="99 points"),
        pytest.param(XYZ * (0.08, 0.75, 1), id="narrow"),
        pytest.param(XYZ[:500] * (0.4, 0.5, 0), id="flat"),
        pytest.param(np.vstack([XYZ.round(), XYZ[:100]]), id="duplicates on block borders"),
    ],
)
def test_degenerate_cloud_is_fully_labelled(segmenter, xyz):
    labels = segmenter.predict(xyz, units="m", up_axis="z").labels
    assert len(labels) == len(xyz)
    assert (labels >= 0).all()


def test_prediction_is_invariant_to_origin_and_color_depth(segmenter, expected):
    utm_xyz = np.add(XYZ, (500_000.123, 5_400_000.456, 300))
    for actual in (segmenter.predict(utm_xyz, RGB / 255), segmenter.predict(XYZ, RGB * 257)):
        assert np.array_equal(actual.labels, expected.labels)
        assert np.array_equal(actual.confidence, expected.confidence)


def test_prediction_is_invariant_to_intensity_scale(airborne_log_dir):
    segmenter, tile = pointseg.load(airborne_log_dir), make_airborne_tile(seed=1)
    labels = segmenter.predict(tile).labels
    assert np.mean(labels == tile.labels) > 0.95
    assert np.array_equal(segmenter.predict(tile.xyz, intensity=tile.intensity / 4096 - 2).labels, labels)
