"""Reading US3D tiles with their class files."""

import numpy as np
import pytest
from block_support import write_generated_us3d_tile

import pointseg
from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.utils.errors import InputError


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeffLabels of JAX_001\nclass\n" + text,
        lambda text: text.replace("\n", ",\n", 9999) + "\n\n",
        lambda text: text.replace("\n", ".0 \n\n"),
    ],
)
def test_class_file_variants_are_parsed(tmp_path, rewrite):
    write_generated_us3d_tile(tmp_path / "jax_001_pc3.TXT", tmp_path / "JAX_001_CLS.txt")
    expected = np.loadtxt(tmp_path / "JAX_001_CLS.txt")
    (tmp_path / "JAX_001_CLS.txt").write_bytes(rewrite((tmp_path / "JAX_001_CLS.txt").read_text()).encode())
    assert np.array_equal(ReadOptions().read_labelled_cloud(tmp_path / "jax_001_pc3.TXT").cloud.labels, expected)


def test_missing_short_and_duplicate_class_files_are_rejected(tmp_path):
    tile, options = tmp_path / "points" / "A_PC3.txt", ReadOptions().with_default_truth_dir(tmp_path)
    write_generated_us3d_tile(tile, None)
    with pytest.raises(InputError, match=r"found no A_CLS\.txt"):
        options.read_labelled_cloud(tile)
    for directory, cause in (("truth", "has 2 labels, but A_PC3.txt has 4,000"), ("predicted", "--truth_dir")):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "A_CLS.txt").write_text("2\n5\n")
        with pytest.raises(InputError, match=cause):
            options.read_labelled_cloud(tile)


def test_tile_with_unexpected_column_count_is_rejected(tmp_path):
    (tmp_path / "A_PC3.txt").write_text("1.5,2.5,3.5,1\n4.5,5.5,6.5,2\n")
    with pytest.raises(InputError, match=r"has 4 columns.*--columns"):
        pointseg.read(tmp_path / "A_PC3.txt")
