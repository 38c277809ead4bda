import pytest

from pointseg.utils.errors import InputError
from pointseg.utils.system.files import lock_output, open_atomic_path, remove_partial_files


@pytest.mark.parametrize("name", ["a.laz", "é" * 125 + ".laz"], ids=["short", "254 bytes"])
def test_partial_file_is_removed_only_if_output_is_unlocked(tmp_path, name):
    output_path = tmp_path / name
    with open_atomic_path(output_path) as partial_path:
        partial_path.touch()
    partial_path.touch()  # As a killed run leaves it.
    assert partial_path.suffix == ".laz"
    with lock_output(output_path):
        remove_partial_files([output_path])
    assert partial_path.exists()
    remove_partial_files([output_path])
    assert list(tmp_path.iterdir()) == [output_path]


def test_output_lock_excludes_only_same_path(tmp_path):
    with (
        lock_output(tmp_path / "a.laz"),
        lock_output(tmp_path / "b.laz"),
        pytest.raises(InputError, match=r"a\.laz: another run"),
        lock_output(tmp_path / "a.laz"),
    ):
        pass
    assert not list(tmp_path.iterdir())
