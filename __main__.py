"""`pointseg VERB --flag=value ...` runs the script of that verb."""

import importlib
import sys
from importlib import metadata

from pointseg.utils import cli

# Each verb's module and summary.
VERBS = {
    "demo": ("demo", "generate rooms, train and score, in under three minutes"),
    "predict": ("predict", "label a scan, or a directory of scans"),
    "derive": ("derive", "derive elevation models and building footprints from classified points"),
    "presets": ("presets", "list the trained models that ship with pointseg"),
    "collect": ("data_prep.collect_indoor3d_data", "convert raw S3DIS to .npy rooms"),
    "gen_indoor3d_h5": ("data_prep.gen_indoor3d_h5", "convert .npy rooms to HDF5 blocks with normals"),
    "gen_aerial_h5": ("data_prep.gen_aerial_h5", "convert US3D, Vaihingen or LAS tiles to HDF5 blocks"),
    "train": ("train", "train a network on labelled clouds or HDF5 blocks"),
    "evaluate": ("evaluate", "score a model, or pool folds"),
    "export": ("export", "write a model as ONNX or a SavedModel"),
}
_USAGE = """Example:
  pointseg predict --model_path=aerial --input=scan.laz --output=labelled.laz

Usage: pointseg VERB [--flag=value ...]; pointseg VERB --help lists its flags.
"""


def main() -> None:
    verb = sys.argv[1] if sys.argv[1:] else "help"
    if verb in VERBS:
        sys.argv[:2] = [f"pointseg {verb}"]
        importlib.import_module(f"pointseg.{VERBS[verb][0]}").run()
    elif verb == "help" or verb in cli.HELP_ARGUMENTS:
        cli.print_help("\n".join([_USAGE, *(f"  {name:<17}{summary}" for name, (_, summary) in VERBS.items())]))
    elif verb == "--version":
        print(metadata.version("pointseg"))
    else:
        sys.exit(f"error: unknown verb {verb}; choose from {', '.join(VERBS)}")


if __name__ == "__main__":
    main()
