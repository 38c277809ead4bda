"""The table of trained models that ship with the package."""

import dataclasses
from pathlib import Path

PRESET_DIRECTORY = Path(__file__).with_name("shipped")


@dataclasses.dataclass(frozen=True)
class Preset:
    """A shipped model. Its classes are in its file's specification."""

    name: str  # In lower case, as `--model_path`, `--init_from` and `load` accept it.
    description: str
    inputs: str
    license: str
    sha256: str  # Of the file, in hexadecimal.

    @property
    def path(self) -> Path:
        return PRESET_DIRECTORY / f"{self.name}.keras"


PRESETS = {
    preset.name: preset
    for preset in [
        Preset(
            name="aerial",
            description="LeanNet for airborne LiDAR, writing ASPRS codes",
            inputs="coordinates; intensity and returns if present",
            license=(
                "MIT; keep the training data's credits: Auckland Council through LINZ and OpenTopography (CC BY 4.0), "
                "IGN (Licence Ouverte 2.0), AHN and NEON (CC0), and ARSO, GUGiK, Geobasis NRW and KyFromAbove "
                "(open data; their notices were not seen)"
            ),
            sha256="74ce7eeddefc31306d014f1da7e7718f227b2c36b03f649cf115ff2685e2aff1",
        ),
        Preset(
            name="drone",
            description="LeanNet for drone photogrammetry, writing ASPRS codes",
            inputs="coordinates; colour if present",
            license=(
                "CC BY-SA 4.0, as are models fine-tuned from it; credit ODMSemantic3D by OpenDroneMap's contributors, "
                "and the surveys of aerial, which it started from"
            ),
            sha256="390f35b2221b577125215a2b69bedfb48f40360f46183521103627d26298d4ee",
        ),
        Preset(
            name="indoor",
            description="LeanNet for indoor scans, in S3DIS's 13 classes, trained on generated scenes only",
            inputs="coordinates; colour if present",
            license="MIT; keep the credits of the furniture models in docs/reference/indoor.md",
            sha256="bf729684de10ca46eec9f9c29f47f9b3d2e3ebb6b19877ec4ffde2d1628c9af3",
        ),
    ]
}
