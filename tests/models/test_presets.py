"""The table of presets, and the command that lists it."""

import dataclasses
import hashlib
import itertools
from pathlib import Path

import numpy as np
import pytest

import pointseg
from pointseg import presets as presets_command
from pointseg.data_prep.features.scan_kind import ScanKind, draw_sample, find_other_kind
from pointseg.data_prep.synthetic.airborne import generate_airborne_scene
from pointseg.data_prep.synthetic.indoor import generate_indoor_scan
from pointseg.data_prep.synthetic.photogrammetry import generate_drone_scene
from pointseg.models.presets import PRESET_DIRECTORY, PRESETS
from pointseg.models.storage.model_file import locate_model
from pointseg.utils.units import METRES


@pytest.fixture(scope="module")
def scans():
    """A scan for each preset, by the preset's name."""
    return {
        "aerial": generate_airborne_scene(plots=2, density=4),
        "drone": generate_drone_scene(plots=2, density=10),
        "indoor": generate_indoor_scan(30_000, np.random.default_rng(0)).cloud,
    }


def test_table_lists_exactly_the_shipped_files():
    assert set(PRESET_DIRECTORY.iterdir()) == {preset.path for preset in PRESETS.values()}


@pytest.mark.parametrize("name", PRESETS)
def test_preset_name_resolves_to_file_with_checksum(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert hashlib.sha256(locate_model(Path(name.upper())).read_bytes()).hexdigest() == PRESETS[name].sha256


def test_command_lists_classes_inputs_and_license(capsys):
    presets_command.main()
    output = capsys.readouterr().out
    for text in ("aerial: ", "2 ground", "17 bridge", "intensity", "CC BY 4.0", "drone: ", "CC BY-SA 4.0", "indoor: "):
        assert text in output


@pytest.mark.parametrize("units", [None, METRES], ids=["no CRS", "CRS"])
@pytest.mark.parametrize(("name", "kind"), list(itertools.permutations(PRESETS, 2)))
def test_preset_refuses_other_kind_and_names_its_preset(scans, name, kind, units):
    with pytest.raises(pointseg.InputError, match=f"use the preset {kind}, or give its --units"):
        pointseg.load(name).predict(dataclasses.replace(scans[kind], units=units))


def test_explicit_units_downgrade_error_to_warning(scans, caplog):
    assert len(pointseg.load("aerial").predict(scans["drone"], units="m").labels) == len(scans["drone"])
    assert "use the preset drone" in caplog.text


def test_colored_lidar_is_aerial_but_brightness_as_intensity_is_not(scans):
    lidar, photogrammetry = scans["aerial"], scans["drone"]
    rgb = np.random.default_rng(0).integers(256, size=(len(lidar), 3))
    for cloud in (dataclasses.replace(lidar, rgb=rgb), dataclasses.replace(lidar, rgb=rgb, returns=None)):
        assert find_other_kind(cloud, draw_sample(cloud.xyz), ScanKind.AERIAL) is None
    cloud = dataclasses.replace(photogrammetry, intensity=photogrammetry.rgb.mean(axis=1))
    assert find_other_kind(cloud, draw_sample(cloud.xyz), ScanKind.DRONE) is None


def test_real_rooms_are_indoor_scans(real_rooms):
    for path in sorted(real_rooms.glob("val/*.npy")):
        cloud = pointseg.read(path).cloud()
        assert find_other_kind(cloud, draw_sample(cloud.xyz), ScanKind.INDOOR) is None
        assert find_other_kind(cloud, draw_sample(cloud.xyz), ScanKind.DRONE)[0] == ScanKind.INDOOR
