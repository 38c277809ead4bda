"""Vegetation classes, height above ground, and the classes that an input already has."""

import dataclasses

import laspy
import numpy as np
import pyproj
import pytest
from support import assert_cli_error, make_airborne_tile

import pointseg
from pointseg import Cloud, InputError, read, write
from pointseg.data_prep.labels.class_schema import S3DIS, US3D
from pointseg.inference.options import ClassPolicy
from pointseg.inference.partitioning import BufferedCloud
from pointseg.inference.postprocessing import Postprocessor
from pointseg.inference.predictor import Prediction

TILE = make_airborne_tile()
INPUT_CODES = np.array([7, 18, 1, 12, 10, 2, 6, 0, 1, 1])  # The third is withheld.


@pytest.fixture(scope="module")
def segmenter(airborne_log_dir):
    """A model of codes 2, 5 and 6 that splits vegetation."""
    segmenter = pointseg.load(airborne_log_dir)
    segmenter.spec = dataclasses.replace(segmenter.spec, inference={"vegetation_heights": [6, 10]})
    return segmenter


@pytest.fixture(scope="module")
def classified_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("classified") / "in.las"
    write(path, TILE, np.resize(INPUT_CODES, len(TILE)))
    las = laspy.read(path)
    las.withheld = np.arange(len(TILE)) % 10 == 2
    las.write(path)
    return path


def test_excluded_class_is_replaced_by_next_most_probable():
    region = BufferedCloud(Cloud(np.zeros((3, 3))), 2, np.arange(2))
    prediction = Prediction(np.arange(3), np.log([(0.1, 0.3, 0.6), (0.7, 0.2, 0.1), (0.7, 0.2, 0.1)]))
    dimensions = Postprocessor(US3D, excluded_class_index=2)(region, prediction)
    assert list(dimensions["label"]) == [5, 2]
    assert dimensions["confidence"] == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize("ground_code", [2, 8, None])
def test_vegetation_is_split_above_preserved_ground_in_buffer(ground_code):
    heights = np.array([0.4, 0.6, 1.4, 1.6, 0.1, 0, 0, 0, 0])
    x, y = np.array([(4, 5), (5, 5), (6, 5), (7, 5), (8, 5), (0, 0), (12, 0), (0, 12), (12, 12)]).T
    preserved_codes = np.array([-1, -1, -1, -1, 5, *[ground_code or -1] * 4])
    region = BufferedCloud(Cloud(np.column_stack([x, y, 0.5 * x + heights]), labels=preserved_codes), 5, np.arange(5))
    prediction = Prediction(np.arange(9), np.log(np.tile([0.1, 0.6, 0.1, 0.1, 0.1], (9, 1))))
    dimensions = Postprocessor(US3D, None, (0.5, 1.5), height_above_ground=True)(region, prediction)
    assert list(dimensions["label"]) == ([3, 4, 4, 5, 5] if ground_code else [5] * 5)
    np.testing.assert_allclose(dimensions["HeightAboveGround"], heights[:5] if ground_code else np.nan, atol=1e-3)


@pytest.mark.parametrize("vegetation_heights", [None, (4, 12)])
def test_heights_are_in_vertical_unit_and_thresholds_in_metres(segmenter, tmp_path, vegetation_heights):
    write(tmp_path / "in.las", Cloud(TILE.xyz / (1, 1, 0.3048), intensity=TILE.intensity))
    las = laspy.read(tmp_path / "in.las")
    las.header.add_crs(pyproj.CRS("EPSG:32633+8228"))  # Metres, with heights in feet.
    las.write(tmp_path / "feet.las")
    options = {"vegetation_heights": vegetation_heights, "height_above_ground": True}
    pointseg.label_files(segmenter, tmp_path / "feet.las", tmp_path / "out.laz", confidence=False, **options)
    output = laspy.read(tmp_path / "out.laz")
    assert list(output.point_format.extra_dimension_names) == ["HeightAboveGround"]
    heights = output["HeightAboveGround"] * 0.3048
    assert np.percentile(np.abs(heights - (TILE.xyz[:, 2] - 50)), 90) < 0.3
    is_vegetation = np.isin(output.classification, (3, 4, 5))
    expected_codes = 3 + np.digitize(heights[is_vegetation], vegetation_heights or (6, 10))
    assert np.array_equal(output.classification[is_vegetation], expected_codes)
    assert set(expected_codes) == {3, 4, 5} <= set(segmenter.classes)


@pytest.mark.parametrize(
    ("preserve_classes", "kept_columns"),
    [(None, [0, 1, 2, 3, 4]), ([2], [0, 1, 2, 5]), ((), [2])],
    ids=["default", "ground", "none"],
)
def test_preserved_points_keep_their_class(
    segmenter, classified_path, tmp_path, capsys, preserve_classes, kept_columns
):
    pointseg.label_files(segmenter, classified_path, tmp_path / "out.las", preserve_classes=preserve_classes)
    assert f"12,000 points, {1200 * len(kept_columns):,} kept their class" in capsys.readouterr().out
    labels, confidence = segmenter.predict(classified_path, preserve_classes=preserve_classes)
    assert np.array_equal(read(tmp_path / "out.las")["classification"], labels)
    assert list(np.flatnonzero((labels.reshape(-1, 10) == INPUT_CODES).all(axis=0))) == kept_columns
    assert (confidence.reshape(-1, 10)[:, kept_columns] == 1).all()


def test_preserved_points_remain_context(segmenter, classified_path):
    default, with_ground = (segmenter.predict(classified_path, preserve_classes=codes) for codes in (None, [2]))
    assert np.array_equal(default.confidence[9::10], with_ground.confidence[9::10])


def test_only_output_classes_are_written(segmenter, classified_path):
    predicted = segmenter.predict(classified_path).labels
    labels = segmenter.predict(classified_path, output_classes=[6]).labels
    assert np.array_equal(labels, np.where(predicted == 6, 6, np.resize(INPUT_CODES, len(TILE))))


def test_class_options_apply_to_labels_of_other_formats(segmenter, tmp_path):
    cloud = dataclasses.replace(TILE, labels=np.resize([40, 1], len(TILE)))
    write(tmp_path / "in.ply", cloud)
    for points in (cloud, tmp_path / "in.ply"):
        assert 40 not in segmenter.predict(points).labels
        assert np.array_equal(segmenter.predict(points, preserve_classes=[40]).labels == 40, cloud.labels == 40)


def test_other_schemas_exclude_only_withheld_points(classified_path):
    classes = ClassPolicy(S3DIS).read_classes(read(classified_path))
    assert np.array_equal(np.flatnonzero(classes.excluded_mask), np.arange(2, len(TILE), 10))
    assert np.array_equal(classes.preserved_mask, classes.excluded_mask)


@pytest.mark.parametrize(
    "options",
    [
        {"output_classes": [9]},
        {"output_classes": []},
        {"preserve_classes": "none"},
        {"preserve_classes": 2},
        {"vegetation_heights": (2, 1)},
        {"vegetation_heights": (1, np.nan)},
        {"vegetation_heights": 1},
    ],
    ids=str,
)
def test_invalid_option_is_named(segmenter, options):
    with pytest.raises(InputError, match=f"^{next(iter(options))} must .*; received"):
        segmenter.predict(TILE, **options)


def test_options_that_model_cannot_serve_are_refused(trained, command):
    with pytest.raises(InputError, match="height_above_ground needs a model with ASPRS code 2"):
        pointseg.load(trained).predict(TILE, height_above_ground=True)
    process = command("predict.py", f"--model_path={trained}", "--input=a", "--output=b", "--vegetation_heights=1,2")
    assert "vegetation_heights needs a model that splits vegetation" in assert_cli_error(process)
