"""The roles and units of a text table's columns."""

import numpy as np
import pytest
from format_samples import format_rows, make_utm_points, save_text

from pointseg import InputError, read, write
from pointseg.utils.cloud import Units
from pointseg.utils.formats.text.writer import write_table

FOOT = 0.3048
US_FOOT = 1200 / 3937


@pytest.mark.parametrize(
    "layout",
    [
        "x y z",
        "x y z intensity",
        "x y z label",
        "x y z red green blue label",
        "x y z intensity red green blue",
        "x y z intensity return_number number_of_returns label",
        "x y z nx ny nz red green blue",
        "id x y z red green blue",
        "x y z red green blue id",
    ],
)
def test_roles_are_inferred_from_values(tmp_path, layout):
    generator = np.random.default_rng(0)
    normals, shade = generator.normal(size=(3, 500)), generator.integers(0, 200, 500)
    columns = {
        **dict(zip("xyz", generator.random((3, 500)), strict=True)),
        **dict(zip(("nx", "ny", "nz"), normals / np.linalg.norm(normals, axis=0), strict=True)),
        **{color: shade + generator.integers(0, 50, 500) for color in ("red", "green", "blue")},
        "intensity": generator.integers(0, 255, 500),
        "label": generator.integers(0, 5, 500),
        "return_number": generator.integers(1, 3, 500),
        "number_of_returns": generator.integers(2, 4, 500),
        "id": np.arange(500),
    }
    write_table(tmp_path / "cloud.txt", [columns[name] for name in layout.split()])
    actual = ["?" if name.startswith("column") else name for name in read(tmp_path / "cloud.txt").names]
    assert actual == ["?" if name in ("id", "nx", "ny", "nz") else name for name in layout.split()]


def test_ambiguous_color_requires_column_names(tmp_path):
    table = np.random.default_rng(0).integers(0, 256, (7, 500))
    write_table(tmp_path / "cloud.txt", list(table))
    with pytest.raises(InputError, match=r"4-6 or 5-7.*--columns"):
        read(tmp_path / "cloud.txt")
    cloud = read(tmp_path / "cloud.txt", ["x", "y", "z", "i", "r", "g", "b"]).cloud()
    assert np.array_equal(cloud.rgb, table[4:].T)


ID_SEQUENCES = {
    "restarting": np.arange(60) % 30 + 1,
    "gaps": np.arange(60) % 30 * 7,
    "descending": np.arange(60)[::-1],
    "shuffled": np.random.default_rng(0).permutation(60),
    "short": np.arange(4) + 1,
}


@pytest.mark.parametrize("sequence", ID_SEQUENCES)
def test_leading_ids_are_not_x(tmp_path, sequence):
    ids = ID_SEQUENCES[sequence]
    xyz = make_utm_points(len(ids))
    path = save_text(tmp_path, format_rows(np.column_stack([ids, xyz]), "{:.0f},{},{},{}"))
    assert np.array_equal(read(path).xyz(), xyz)


def test_ids_before_integer_coordinates_are_not_x(tmp_path):
    xyz = (make_utm_points() * 100).astype(int)
    write_table(tmp_path / "cloud.txt", [ID_SEQUENCES["restarting"], *xyz.T])
    assert np.array_equal(read(tmp_path / "cloud.txt").xyz(), xyz)


def test_trailing_ids_are_not_intensity(tmp_path):
    write_table(tmp_path / "cloud.txt", [*make_utm_points().T, ID_SEQUENCES["restarting"]])
    assert read(tmp_path / "cloud.txt").cloud().intensity is None


@pytest.mark.parametrize("y_offset", [0, 0.5])
def test_grid_x_is_not_id(tmp_path, y_offset):
    y, x = np.divmod(np.arange(60), 20)
    xyz = np.column_stack([x, y + y_offset, make_utm_points()[:, 2]])
    write_table(tmp_path / "cloud.txt", [*xyz.T, xyz[:, 2] * 3])
    assert np.array_equal(read(tmp_path / "cloud.txt").xyz(), xyz)


def test_repeated_leading_integers_require_column_names(tmp_path):
    write_table(tmp_path / "cloud.txt", [np.arange(60) // 20, *make_utm_points().T])
    with pytest.raises(InputError, match=r"x or an id.*--columns"):
        read(tmp_path / "cloud.txt")


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("0,1,2,3", "{1},{2},{3},{4:.0f}"),
        ("0 1 2 3", "{1} {2} {3} {4:.0f}"),
        ("1\t2\t3\t4", "{1}\t{2}\t{3}\t{4:.0f}"),
        ("0;1;2;6", "{1};{2};{3};{4:.0f}"),
        (",0,1,2,3", "{0:.0f},{1},{2},{3},{4:.0f}"),
        ("Unnamed: 0,0,1,2,3", "{0:.0f},{1},{2},{3},{4:.0f}"),
        ('"","V1","V2","V3","V4"', '"{0:.0f}",{1},{2},{3},{4:.0f}'),
    ],
)
def test_default_header_is_not_point(tmp_path, header, row_format):
    xyz, labels = make_utm_points(), np.arange(60) % 3
    rows = format_rows(np.column_stack([np.arange(60) // 2, xyz, labels]), row_format)
    scan = read(save_text(tmp_path, f"{header}\n{rows}"))
    assert np.array_equal(scan.labels(), labels)
    write(tmp_path / "out.txt", scan, labels + 1, np.full(60, 0.5))
    output = read(tmp_path / "out.txt")
    assert np.array_equal(output.xyz(), xyz)
    assert np.array_equal(output[output.names[-2]], labels + 1)
    assert np.array_equal(output.labels(), labels + 1)


@pytest.mark.parametrize("text", ["0 1 2\n3 4 5\n", "1 2 3\n4.5 5.5 6.5\n", "0.0 1.0 2.0\n4.5 5.5 6.5\n"])
def test_point_resembling_default_header_is_kept(tmp_path, text):
    assert len(read(save_text(tmp_path, text))) == 2


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Easting (feet),Northing (feet),Elevation (feet)", Units(FOOT, FOOT)),
        ("X (ft) Y (ft) Z [mm]", Units(FOOT, 0.001)),
        ("X [US survey feet] Y [US survey feet] Z [US survey feet]", Units(US_FOOT, US_FOOT)),
        ("X(ftUS),Y(ftUS),Z (m a.s.l.)", Units(US_FOOT, 1)),
        ("x_usft,y_usft,z_us_ft", Units(US_FOOT, US_FOOT)),
        ("EastingFt,NorthingFt,ElevFt", Units(FOOT, FOOT)),
        ("XFT,YFT,ZFT", Units(FOOT, FOOT)),
        ("X ft Y ft Z ft", Units(FOOT, FOOT)),
        ("x in feet,y in feet,z in metres", Units(FOOT, 1)),
        ("X/cm,Y/cm,Z/cm", Units(0.01, 0.01)),
        ("X (in),Y (in),Z (inches)", Units(0.0254, 0.0254)),
        ("X (Millimeters),Y (Millimeters),Z", Units(0.001, 0.001)),
        ("X,Y,Z (ft NAVD88)", Units(FOOT, FOOT)),
        ("X,Y,Z\nft,ft,m", Units(FOOT, 1)),
        ("X Y Z\n(ft) (ft) (ft)", Units(FOOT, FOOT)),
        ("# Units: feet", Units(FOOT, FOOT)),
        ("Units,US Survey Feet\nX,Y,Z", Units(US_FOOT, US_FOOT)),
        ("// All coordinates are in millimetres\nX,Y,Z", Units(0.001, 0.001)),
        ("# Horizontal units: m; vertical units: ft\nX,Y,Z", Units(1, FOOT)),
        ("# CRS: NAD83 / Texas Central (ftUS)\nX,Y,Z", Units(US_FOOT, US_FOOT)),
        ("lat,lon,height", Units(None, 1)),
        ("X (deg),Y (deg),Z (ft)", Units(None, FOOT)),
        ("X,Y,Z (m)", None),
        ("X (UTM),Y (UTM),Z", None),
        ("# Flown at 3000 ft. Accuracy (cm): 5. Accuracy units: cm\nX,Y,Z", None),
    ],
)
def test_header_states_units(tmp_path, header, expected):
    row = "1.5,2.5,3.5" if "," in header.splitlines()[-1] else "1.5 2.5 3.5"
    write(tmp_path / "out.txt", read(save_text(tmp_path, f"{header}\n{row}\n")), [7], [0.5])
    for name in ("cloud.txt", "out.txt"):
        assert read(tmp_path / name).units == expected


def test_column_names_keep_or_override_units(tmp_path):
    path = save_text(tmp_path, "A (ft),B (ft),C (ft)\n1,2,3\n")
    assert read(path, ["y", "x", "z"]).units == Units(FOOT, FOOT)
    assert read(path, ["x_m", "y_m", "z"]).units == Units(1, FOOT)


def test_conflicting_units_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"both ft and m.*--columns"):
        read(save_text(tmp_path, "X (ft),Y (m),Z\n1,2,3\n"))
