"""Lists of paths."""

from pointseg.utils.filelists import read_paths


def test_windows_list_is_resolved(tmp_path):
    paths = [tmp_path / "my rooms" / name for name in ("a 1.npy", "b.npy")]
    paths[0].parent.mkdir()
    for path in paths:
        path.touch()
    (tmp_path / "list.txt").write_bytes(b'\xef\xbb\xbfmy rooms\\a 1.npy\r\n\r\n "my rooms/b.npy" \r\n')
    assert read_paths(tmp_path / "list.txt") == paths
