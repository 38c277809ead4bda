"""Trains the `drone` preset from ODMSemantic3D's sites, and calibrates it. The same command resumes an interrupted run.

Example:
    python -m recipes.drone --data_dir=data/drone/train --log_dir=runs/drone
"""

from pathlib import Path

from absl import flags

from pointseg.utils import cli
from recipes.drone.recipe import create_recipe
from recipes.preset_training.command import define_training_flags, run_recipe


def define_flags() -> None:
    flags.DEFINE_string("data_dir", None, "The directory of the training sites, as .laz files.", required=True)
    define_training_flags("drone", max_steps=11_400, batch_size=4, learning_rate=0.003, init_from="aerial")


def main() -> None:
    run_recipe(create_recipe(Path(flags.FLAGS.data_dir)))


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
