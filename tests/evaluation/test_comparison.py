"""Scoring classified files without a model."""

import dataclasses
import json
import shutil
import subprocess
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_cli_error, make_airborne_tile, make_banded_room, read_directory_contents, require_dependency

from pointseg.evaluation.comparison import compare_classifications
from pointseg.evaluation.cross_validation import pool_folds
from pointseg.evaluation.point_matching import match_points
from pointseg.utils.cloud import Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import read, write
from pointseg.utils.formats.scan import Scan
from pointseg.utils.reporting.results import EvaluationResult

TILE = make_airborne_tile(600, 20)
# The first ten ground points become building.
WRONG_INDICES = np.flatnonzero(TILE.labels == 2)[:10]
PREDICTED_CODES = np.where(np.isin(np.arange(len(TILE)), WRONG_INDICES), 6, TILE.labels)


def write_las(path, codes=TILE.labels, crs=None, **flags):
    write(path, dataclasses.replace(TILE, labels=np.asarray(codes)))
    las = laspy.read(path)
    for name, values in flags.items():
        las[name] = values
    if crs:
        las.header.add_crs(pyproj.CRS(crs))
    las.write(path)
    return path


def count_errors(result):
    return result.confusions[0].sum() - result.confusions[0].trace()


def test_command_pairs_files_across_formats_and_writes_results(command, tmp_path):
    for name in ("north/a.las", "south/a.las", "b.laz"):
        write_las(tmp_path / "reference" / name)
    for name in ("north/a.laz", "south/A.ply", "other/b.txt", "unused.las"):
        write(tmp_path / "predicted" / name, TILE, PREDICTED_CODES, np.full(len(TILE), 0.5))
    flags = ["--predicted_dir=predicted", "--data_dir=reference", "--dump_dir=dump", "--merge_codes=5:4"]
    process = command("evaluate.py", *flags, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    result = EvaluationResult.load(tmp_path / "dump")
    assert result.classes == ("ground", "medium vegetation", "building")
    assert (result.confusions[0, 0, 2], count_errors(result), result.confusions.sum()) == (30, 30, 3 * len(TILE))
    assert result.models[0]["training"] == {}
    page = (tmp_path / "dump" / "report.html").read_text()
    assert "medium vegetation" in page
    assert "Trained for" not in page + process.stdout
    assert "--held_out" in assert_cli_error(command("evaluate.py", *flags, "--held_out", cwd=tmp_path))


def test_asprs_rules_exclude_reference_points_and_count_unclassified_predictions(tmp_path):
    reference_codes, predicted_codes = TILE.labels.copy(), TILE.labels.copy()
    never, overlap, key_point, withheld, flagged, missed, noise = np.flatnonzero(TILE.labels == 2)[:7]
    reference_codes[[never, overlap, key_point]] = 0, 12, 8
    predicted_codes[[withheld, flagged, missed, noise]] = 6, 6, 0, 7
    indices = np.arange(len(TILE))
    reference = write_las(tmp_path / "a.las", reference_codes, withheld=indices == withheld, overlap=indices == flagged)
    result = compare_classifications(write_las(tmp_path / "b.las", predicted_codes), reference, tmp_path / "dump")
    assert result.classes == ("never classified", "ground", "high vegetation", "building", "low noise")
    assert result.confusions[0, 1].tolist() == [1, np.count_nonzero(TILE.labels == 2) - 6, 0, 0, 1]
    assert result.models[0]["evaluation"]["unscored_points"] == 4


def test_own_numbering_in_las_keeps_codes_0_8_and_12(tmp_path):
    room = make_banded_room(600)
    cloud = Cloud(room[:, :3], labels=np.array([8, 2, 0, 12])[room[:, 6].astype(int) + (room[:, 2] > 2.5)])
    for name in ("a.las", "b.las"):
        write(tmp_path / name, cloud)
    result = compare_classifications(tmp_path / "b.las", tmp_path / "a.las", tmp_path / "dump")
    assert result.classes == ("class 0", "class 2", "class 8", "class 12")
    assert result.confusions[0].trace() == len(cloud)


@pytest.mark.parametrize("name", ["tile.csv", "tile.txt", "tile.npy"])
def test_prediction_is_read_rather_than_the_truth_that_its_table_still_holds(tmp_path, name):
    reference = tmp_path / name
    table = np.column_stack([TILE.xyz, TILE.labels])
    if name.endswith(".npy"):
        np.save(reference, table)
    else:
        np.savetxt(reference, table, "%.3f,%.3f,%.3f,%d", header="x,y,z,label" if "csv" in name else "", comments="")
    write(tmp_path / "out" / name, read(reference), PREDICTED_CODES, np.full(len(TILE), 0.75))
    assert count_errors(compare_classifications(tmp_path / "out", reference, tmp_path / "dump")) == 10


def test_us3d_class_file_is_paired_with_its_tile(tmp_path):
    for directory, codes in (("reference", TILE.labels), ("predicted", PREDICTED_CODES)):
        (tmp_path / directory).mkdir()
        np.savetxt(tmp_path / directory / "JAX_1_CLS.txt", codes, "%d")
    table = np.column_stack([TILE.xyz, TILE.intensity, np.ones(len(TILE))])
    np.savetxt(tmp_path / "reference" / "JAX_1_PC3.txt", table, "%.3f,%.3f,%.3f,%d,%d")
    result = compare_classifications(tmp_path / "predicted", tmp_path / "reference", tmp_path / "dump")
    assert (count_errors(result), result.classes[0]) == (10, "ground")


@given(st.integers(0, 2**32 - 1), st.sampled_from([2, 3]), st.booleans())
def test_points_are_matched_after_shuffling_and_rounding(seed, decimals, swap_sides):
    generator = np.random.default_rng(seed)
    xyz = np.add(generator.integers(0, 50_000, (200, 3)) / 1000, (400_000, 5_900_000, 0)).round(3)
    xyz[:20] = xyz[20:40]
    codes = generator.integers(0, 5, len(xyz))
    order = generator.permutation(len(xyz))
    sides = [(xyz, codes), (xyz[order].round(decimals), codes[order])]
    (first, first_codes), (second, second_codes) = sides[::-1] if swap_sides else sides
    scans = [Scan(Path("a"), dict(zip("xyz", points.T, strict=True))) for points in (first, second)]
    matches = match_points(*scans, first_codes, second_codes)
    assert sorted(matches) == list(range(len(xyz)))
    assert np.abs(second[matches] - first).max() < 0.0051
    assert np.array_equal(second_codes[matches], first_codes)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"other.las": TILE}, "no file with its relative path or stem"),
        ({"a.laz": TILE, "a.ply": TILE}, "may be"),
        ({"a.las": TILE.select(np.arange(599))}, "has 599 points"),
        ({"a.las": dataclasses.replace(TILE, xyz=np.add(TILE.xyz, (0, 0, 0.05)))}, "no point at 600 of the 600"),
        ({"a.ply": Cloud(TILE.xyz)}, "--predicted_field"),
    ],
)
def test_unmatched_input_is_refused_and_keeps_previous_results(tmp_path, files, cause):
    reference = write_las(tmp_path / "reference" / "a.las").parent
    compare_classifications(write_las(tmp_path / "valid.las"), reference / "a.las", tmp_path / "dump")
    expected = read_directory_contents(tmp_path / "dump")
    for name, cloud in files.items():
        write(tmp_path / "predicted" / name, cloud)
    with pytest.raises(InputError, match=cause):
        compare_classifications(tmp_path / "predicted", reference, tmp_path / "dump")
    assert read_directory_contents(tmp_path / "dump") == expected


def test_self_comparison_merge_cycle_and_dump_among_inputs_are_refused(tmp_path):
    reference, predicted = write_las(tmp_path / "in" / "a.las"), write_las(tmp_path / "in" / "out" / "a.las")
    with pytest.raises(InputError, match="its own reference"):
        compare_classifications(reference, reference, tmp_path / "dump")
    with pytest.raises(InputError, match="cycle"):
        compare_classifications(predicted, reference, tmp_path / "dump", merge_codes={3: 4, 4: 3})
    with pytest.raises(InputError, match="holds an input"):
        compare_classifications(predicted, reference, predicted.parent)
    assert compare_classifications(predicted.parent, reference.parent, tmp_path / "dump").rooms == ("a",)


def test_comparisons_with_different_classes_pool(tmp_path):
    for name, codes in (("a", PREDICTED_CODES), ("b", np.where(TILE.labels == 5, 3, TILE.labels))):
        predicted = write_las(tmp_path / "predicted" / f"{name}.las", codes)
        compare_classifications(predicted, write_las(tmp_path / "reference" / f"{name}.las"), tmp_path / name)
    pooled = pool_folds([tmp_path / "a", tmp_path / "b"], tmp_path / "pooled")
    expected = compare_classifications(tmp_path / "predicted", tmp_path / "reference", tmp_path / "dump")
    assert pooled.classes == expected.classes
    assert np.array_equal(pooled.confusions, expected.confusions)


def test_disagreements_open_in_pdal_after_pdal_reordered_the_prediction(tmp_path):
    require_dependency(shutil.which("pdal"), "needs the pdal program")

    def run_pdal(*arguments):
        return subprocess.run(["pdal", *arguments], cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    reference = write_las(tmp_path / "a.laz", crs="EPSG:32632")
    write_las(tmp_path / "b.las", PREDICTED_CODES)
    run_pdal("translate", "b.las", "a.copc.laz")
    assert not np.allclose(read(tmp_path / "a.copc.laz").xyz(), TILE.xyz, rtol=0, atol=1)
    compare_classifications(tmp_path / "a.copc.laz", reference, tmp_path / "dump", disagreements=True)

    run_pdal("translate", "dump/a_disagreements.laz", "points.csv", "--writers.text.precision=3")
    points = np.genfromtxt(tmp_path / "points.csv", delimiter=",", names=True)
    assert points["point_index"].tolist() == WRONG_INDICES.tolist()
    assert np.array_equal(np.column_stack([points[axis] for axis in "XYZ"]), TILE.xyz[WRONG_INDICES])
    assert {*points["reference_class"]} == {2}
    assert {*points["predicted_class"], *points["Classification"]} == {6}
    summary = json.loads(run_pdal("info", "--summary", "dump/a_disagreements.laz"))["summary"]
    assert pyproj.CRS(summary["srs"]["wkt"]).to_epsg() == 32632

    compare_classifications(write_las(tmp_path / "same.las"), reference, tmp_path / "dump", disagreements=True)
    assert json.loads(run_pdal("info", "--summary", "dump/a_disagreements.laz"))["summary"]["num_points"] == 0
