"""Parsing and rewriting text tables in the ways that people and programs save them."""

import numpy as np
import pytest
from format_samples import format_rows, make_utm_points, save_text
from hypothesis import given
from hypothesis import strategies as st

from pointseg import InputError, read, write
from pointseg.utils.formats.text.layout import is_non_table_text
from pointseg.utils.formats.text.writer import write_table

CLEAN = "1.5 -2.25 3 10 20 30\n4 5.5 6 40 50 60\n"
VARIANTS = {
    "clean": CLEAN,
    "no last newline": CLEAN.strip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(" ", "\t"),
    "commas": CLEAN.replace(" ", ", "),
    "decimal commas": CLEAN.replace(" ", ";").replace(".", ","),
    "aligned": CLEAN.replace(" ", "   ").replace("\n", " \n  "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "title and count": "Scan of room 2\n2\n" + CLEAN,
    "header": "//X Y Z R G B\n" + CLEAN,
    "reordered header": "Red,Green,Blue,x,y,z\n10,20,30,1.5,-2.25,3\n40,50,60,4,5.5,6\n",
    "CloudCompare": "//X,Y,Z,R,G,B\n2\n" + CLEAN.replace(" ", ","),
    "cr with a header": ("x y z r g b\n" + CLEAN).replace("\n", "\r"),
    "a title with numbers": "Site 12, day 3 of 4 in 2024\n\n" + CLEAN,
    "closing separators": "X;Y;Z;R;G;B;\n" + CLEAN.replace(" ", ";").replace("\n", ";\r\n;;;;;;\r\n"),
    "comments": "# made by a scanner 1 2 3\n" + CLEAN.replace("\n", "\n# next\n"),
    "quoted decimal commas": '"1,5","-2,25",3,10,20,30\n4,"5,5",6,40,50,60\n',
    "names and notes": 'Point,N,E,Elev,R,G,B,Note\nP1,-2.25,1.5,3,10,20,30,\nP2,5.5,4,6,40,50,60,"Stra\xdfe, 1"\n',
    "a first column of names": "P1 1.5 -2.25 3 10 20 30\nP2 4 5.5 6 40 50 60\n",
    "joined scans": "1\n" + CLEAN.replace("\n", "\n1\n", 1),
}


def read_points(path):
    cloud = read(path).cloud()
    return np.column_stack([cloud.xyz, cloud.rgb]).tolist()


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_is_read_and_rewritten(tmp_path, variant):
    encoding = "utf-8" if variant == "bom" else "latin-1"
    source, output = save_text(tmp_path, VARIANTS[variant], encoding=encoding), tmp_path / "out.txt"
    write(output, read(source), [7, 8], [0.5, 0.25])
    assert read_points(source) == read_points(output) == [[1.5, -2.25, 3, 10, 20, 30], [4, 5.5, 6, 40, 50, 60]]
    assert list(read(output).labels()) == [7, 8]
    for before, after in zip(source.read_bytes().splitlines(), output.read_bytes().splitlines(), strict=True):
        assert after.startswith(before.rstrip())


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("X;Y;Z\r\n1,50;2;3\r\n", "X;Y;Z;label;confidence\r\n1,50;2;3;7;0,5000\r\n"),
        ("1\t2\t3", "1\t2\t3\t7\t0.5000\n"),
        ("x,y,z,label\n1,2,3,4\n", "x,y,z,label,predicted_label,confidence\n1,2,3,4,7,0.5000\n"),
        ("x,y,z,label,confidence\n1,2,3,4,0.9\n", "x,y,z,label,confidence\n1,2,3,7,0.5000\n"),
        (
            "x,y,z,class,confidence\n1,2,3,4,1\n",
            "x,y,z,class,confidence,label,predicted_confidence\n1,2,3,4,1,7,0.5000\n",
        ),
        ("x y z label confidence\n1 2 3 4 0.9\n", "x y z label confidence\n1 2 3 7 0.5000\n"),
    ],
)
def test_added_columns_match_input_syntax(tmp_path, before, after):
    write(tmp_path / "out.txt", read(save_text(tmp_path, before)), [7], [0.5])
    assert (tmp_path / "out.txt").read_bytes() == after.encode()


@pytest.mark.parametrize(
    "line", ["1 2 3 4 5", "1 2 3 4 5 6 7", "1 2 x 4 5 6", "1 2 1,234 4 5 6", "7", "#REF! 2 3 4 5 6", "1 2 3 4 x 6"]
)
def test_damaged_line_is_reported(tmp_path, line):
    with pytest.raises(InputError, match=r"cloud\.txt, line 4"):
        read_points(save_text(tmp_path, f"{CLEAN}\n{line}\n{CLEAN}"))


@given(st.lists(st.integers(-(10**13), 10**13), max_size=20))
def test_floats_match_percent_f_format(tmp_path_factory, millionths):
    path, values = tmp_path_factory.getbasetemp() / "table.txt", np.array([*millionths, 0, 1, np.nan]) / 1e6
    write_table(path, [values, np.arange(len(values))])
    assert path.read_text() == "".join(f"{value:f} {row}\n" for row, value in enumerate(values))


@pytest.mark.parametrize(
    ("separator", "thousands", "decimal_mark"),
    [
        ("\t", ",", "."),
        (" ", ",", "."),
        (",", ",", "."),
        (";", ".", ","),
        (" ", ".", ","),
        (";", "'", "."),
        ("\t", " ", ","),
        ("\t", " ", "."),
        (" ", "\N{NO-BREAK SPACE}", ","),
        (";", "\N{NARROW NO-BREAK SPACE}", ","),
    ],
)
@pytest.mark.parametrize("origin", [(0, 0, 0), (499_020, 4_998_000, 0)])
def test_thousands_separators_are_removed(tmp_path, separator, thousands, decimal_mark, origin):
    xyz = (make_utm_points() - origin).round(2)
    cell_format = '"{:,.2f}"' if separator == "," else "{:,.2f}"
    rows = format_rows(xyz, "|".join([cell_format] * 3))
    text = rows.translate({ord(","): thousands, ord("."): decimal_mark, ord("|"): separator})
    write(tmp_path / "out.txt", read(save_text(tmp_path, text)), np.arange(60) % 3, np.full(60, 0.5))
    for name in ("cloud.txt", "out.txt"):
        assert np.array_equal(read(tmp_path / name).xyz(), xyz)


@pytest.mark.parametrize(
    "row",
    [
        "1,525\t2,511\t101",
        "1,525 2,511 1,101",
        "1,525;2,511;101",
        '"1,525","2,511",101',
        "1.525;2.511;101",
        "1,525.30,2,511.20,101.5",
    ],
)
def test_ambiguous_thousands_separator_is_refused(tmp_path, row):
    with pytest.raises(InputError, match="thousands"):
        read(save_text(tmp_path, f"{row}\n" * 20))


@pytest.mark.parametrize("text", ["1,525;2,511;1,101\n" * 20, "1,525\t2,511\t1,101\n" * 300 + "0,525\t2,511\t1,101\n"])
def test_three_decimals_after_comma_are_read(tmp_path, text):
    assert read(save_text(tmp_path, text)).xyz()[0].tolist() == [1.525, 2.511, 1.101]


@pytest.mark.parametrize(
    "header",
    [
        "ncols 3\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 1\n",
        "\ufeffNROWS\t2\r\nNCOLS\t3\r\nXLLCENTER\t0\r\nYLLCENTER\t0\r\nCELLSIZE\t1\r\n",
        "north: 2\nsouth: 0\neast: 3\nwest: 0\nrows: 2\ncols: 3\n",
        "DSAA\n3 2\n0 2\n0 1\n1 6\n",
    ],
)
def test_raster_header_is_refused(tmp_path, header):
    path = save_text(tmp_path, header + "1 2 3\n4 5 6\n", "grid.asc")
    with pytest.raises(InputError, match="is a raster"):
        read(path)
    assert is_non_table_text(path)


def test_raster_without_header_is_refused(tmp_path):
    np.savetxt(tmp_path / "grid.txt", np.random.default_rng(0).normal(100, 1, (30, 40)), "%.2f")
    with pytest.raises(InputError, match="raster"):
        read(tmp_path / "grid.txt")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_cleared_bit_is_repaired_at_any_position(tmp_path, caplog, line_end):
    clean = CLEAN.replace("\n", line_end).encode()
    for offset in (offset for offset, byte in enumerate(clean) if byte not in b"\r\n"):
        caplog.clear()
        damaged = clean[:offset] + bytes([clean[offset] & ~0x20]) + clean[offset + 1 :]
        (tmp_path / "room.txt").write_bytes(damaged)
        write(tmp_path / "out.txt", read(tmp_path / "room.txt"), overwrite=True)
        assert (tmp_path / "out.txt").read_bytes() == clean
        assert f"room.txt, line {clean.count(10, 0, offset) + 1}: read control byte" in caplog.text
        assert (tmp_path / "room.txt").read_bytes() == damaged


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf16_is_refused_not_repaired(tmp_path, encoding):
    with pytest.raises(InputError, match="UTF-16"):
        read(save_text(tmp_path, "12 3 4\n", encoding=encoding))


def test_semantic3d_labels_are_read_but_not_written(tmp_path):
    table = np.column_stack([make_utm_points(), np.random.default_rng(0).integers(0, 9, (60, 4))])
    source = save_text(tmp_path, format_rows(table, "{} {} {} {:.0f} {:.0f} {:.0f} {:.0f}"), "station.txt")
    labels = np.arange(60) % 9
    np.savetxt(tmp_path / "station.labels", labels, "%d")
    scan = read(source)
    assert np.array_equal(scan.labels(), labels)
    assert np.array_equal(scan.cloud().rgb, table[:, 4:])
    write(tmp_path / "out.txt", scan, labels + 1)
    assert np.array_equal(np.loadtxt(tmp_path / "out.txt"), np.column_stack([table, labels + 1]))
    write(tmp_path / "out.csv", scan)
    assert read(tmp_path / "out.csv").names == ["x", "y", "z", "red", "green", "blue", "intensity"]


def test_semantic3d_label_count_must_match(tmp_path):
    save_text(tmp_path, "1\n2\n3\n", "cloud.labels")
    scan = read(save_text(tmp_path, CLEAN))
    assert len(scan.cloud()) == 2
    with pytest.raises(InputError, match=r"cloud\.labels: has 3 labels, but cloud\.txt has 2 points"):
        scan.labels()
