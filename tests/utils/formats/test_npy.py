"""The reader and writer of NumPy tables and records."""

import numpy as np
import pytest
from format_samples import make_utm_points

from pointseg import InputError, read, write


def test_records_and_integer_tables_keep_values(tmp_path):
    records = np.array([(1, 2, 3, b"ab")], [("X", ">f4"), ("Y", "f4"), ("Z", "f8"), ("tag", "S2")])
    for array, expected in ((records, (1, 2, 3, b"ab", 5, 0.5)), (np.array([[2**40, 2, 3]]), [2**40, 2, 3, 5, 0.5])):
        np.save(tmp_path / "in.npy", array)
        write(tmp_path / "out.npy", read(tmp_path / "in.npy"), [5], [0.5], overwrite=True)
        assert np.load(tmp_path / "out.npy").tolist() == [expected]


def test_restarting_ids_are_not_x(tmp_path):
    xyz = make_utm_points()
    np.save(tmp_path / "in.npy", np.column_stack([np.arange(60) % 20, xyz]))
    assert np.array_equal(read(tmp_path / "in.npy").xyz(), xyz)


def test_transposed_table_is_refused(tmp_path):
    np.save(tmp_path / "in.npy", make_utm_points().T)
    with pytest.raises(InputError, match="transposed"):
        read(tmp_path / "in.npy")


@pytest.mark.parametrize(
    ("descr", "shape"),
    [
        ([("x", "<f4"), ("y", "<f4"), ("z", "u1", (999_999_999,))], (0,)),
        ([("x", "<f4"), ("y", "<f4"), ("z", "u1", (999_999_999, 0))], (1,)),
        ("<f4", (0, 999_999_999)),
        ("<f4", (10**30, 3)),
    ],
)
def test_excessive_shape_is_refused(tmp_path, descr, shape):
    with (tmp_path / "in.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
        file.write(bytes(64))
    with pytest.raises(InputError, match=r"in\.npy"):
        read(tmp_path / "in.npy")
