"""The classes, channels, sampling and split that training chooses for labelled clouds."""

import numpy as np
import pytest
from support import make_airborne_tile, make_banded_room

from pointseg import Cloud, InputError, write
from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.data_prep.features.groups import LocalHeights, LocalPosition
from pointseg.data_prep.labels.class_mapping import ClassMappingConfig
from pointseg.data_prep.planning.plan import CloudOptions
from pointseg.data_prep.sampling import SamplingConfig
from pointseg.training.config import TrainingConfig
from pointseg.training.data.sources import plan_cloud_training


def create_plan(data_dir, held_out=None, **options):
    return plan_cloud_training(data_dir, data_dir / "log", held_out, TrainingConfig(), CloudOptions(**options), None)


def test_only_file_with_class_is_not_held_out(tmp_path):
    for rare_index in range(5):
        for index in range(5):
            tile = make_airborne_tile(2000, 20, index)
            tile.labels[:50] = 9 if index == rare_index else 2
            write(tmp_path / f"{index}.ply", tile, overwrite=True)
        assert set() < set(create_plan(tmp_path).split.files) <= set("01234") - {str(rare_index)}


def test_filelist_names_files_by_stem_or_path(tmp_path):
    for seed, name in enumerate(("north/tile.laz", "south/tile.laz", "east.ply")):
        write(tmp_path / name, make_airborne_tile(2000, 20, seed))
    (tmp_path / "test.txt").write_text("scans\\south\\tile.laz\r\nEast\r\n")
    assert create_plan(tmp_path, tmp_path / "test.txt").split.files == ("east", "south~tile.laz")


def test_block_size_is_fitted_to_data(tmp_path):
    write(tmp_path / "airborne" / "tile.laz", make_airborne_tile(200_000, 200))
    room = make_banded_room(300_000, (8, 8, 3))
    write(tmp_path / "indoor" / "room.npy", Cloud(room[:, :3], room[:, 3:6], np.arange(len(room)) % 2))
    assert create_plan(tmp_path / "airborne").sampling == SamplingConfig(30, 4096)
    assert create_plan(tmp_path / "indoor").sampling == SamplingConfig(1, 4096)


@pytest.mark.parametrize(
    ("suffix", "code_mapping", "expected_codes", "is_asprs"),
    [
        (".las", {2: 2, 5: 0, 6: 6}, (2, 6), True),
        (".las", {2: 2, 5: 7, 6: 1}, (1, 2), True),
        (".las", {2: 0, 5: 1, 6: 2}, (0, 1, 2), False),
        (".ply", {2: 2, 5: 0, 6: 7}, (0, 2, 7), False),
        (".ply", {2: 2, 5: -1, 6: 7}, (2, 7), False),
    ],
)
def test_default_ignored_codes(tmp_path, suffix, code_mapping, expected_codes, is_asprs):
    tile = make_airborne_tile()
    write(tmp_path / f"tile{suffix}", tile, np.vectorize(code_mapping.get)(tile.labels))
    schema = create_plan(tmp_path).dataset
    assert (schema.codes, schema.asprs) == (expected_codes, is_asprs)


def test_named_dataset_defines_classes(tiles):
    assert create_plan(tiles, classes=ClassMappingConfig("us3d")).dataset.codes == (2, 5, 6, 9, 17)


def test_label_field_is_excluded_from_channels(tmp_path):
    tile = make_airborne_tile()
    write(tmp_path / "tile.ply", Cloud(tile.xyz, intensity=tile.labels))
    with pytest.raises(InputError, match=r"x, y, z, scalar_intensity.*--label_field"):
        create_plan(tmp_path)
    assert (
        create_plan(tmp_path, reading=ReadOptions(label_field="Intensity")).channels
        == LocalPosition.channels + LocalHeights.channels
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ClassMappingConfig(ignore_codes=(2, 5))}, "two classes"),
        ({"classes": ClassMappingConfig(class_names={3: "grass"})}, "code 3"),
        ({"reading": ReadOptions(label_field="intensity")}, "limit of 100"),
    ],
)
def test_invalid_class_options_are_rejected(tiles, options, message):
    with pytest.raises(InputError, match=message):
        create_plan(tiles, **options)
