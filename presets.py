"""Lists the shipped models with their classes, inputs and licence.

Example:
  pointseg presets
"""

from pointseg.utils import cli


def define_flags() -> None:
    """This command has no flags."""


def main() -> None:
    from pointseg.models.presets import PRESETS
    from pointseg.models.storage.model_file import read_spec

    for preset in PRESETS.values():
        class_names = read_spec(preset.path).output_schema.names
        print(f"{preset.name}: {preset.description}")
        print(f"  classes: {', '.join(f'{code} {name}' for code, name in class_names.items())}")
        print(f"  inputs:  {preset.inputs}")
        print(f"  licence: {preset.license}")


def run() -> None:
    cli.run_command(__doc__, define_flags, main)


if __name__ == "__main__":
    run()
