"""Writes a model as ONNX or a SavedModel of standard operations, and checks it against the original.

Examples:
  pointseg export --model_path=aerial --output=aerial.onnx
  pointseg export --model_path=log --output=saved_model
"""

from pathlib import Path

from absl import flags

from pointseg.models.presets import PRESETS
from pointseg.utils import cli


def define_flags() -> None:
    flags.DEFINE_string(
        "model_path",
        None,
        f"A preset ({', '.join(PRESETS)}), a model.keras, an original checkpoint, or their directory.",
        required=True,
    )
    flags.DEFINE_string("output", None, "A .onnx file, or a directory for a SavedModel.", required=True)
    with cli.group_flags("Output"):
        flags.DEFINE_bool("int8", False, "ONNX only: quantise the large matrix products to 8 bits.")
        flags.DEFINE_bool("overwrite", False, "Replace an earlier export.")


def main() -> None:
    from pointseg.inference.export.exporter import export

    flag_values = flags.FLAGS
    agreement = export(Path(flag_values.model_path), Path(flag_values.output), flag_values.int8, flag_values.overwrite)
    print(f"{flag_values.output}: matches the original's labels on {agreement:.2%} of a generated scene's points")


def run() -> None:
    cli.run_command(__doc__, define_flags, main)


if __name__ == "__main__":
    run()
