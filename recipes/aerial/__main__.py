"""Trains the `aerial` preset from the survey files, and calibrates it. The same command resumes an interrupted run.

Example:
    python -m recipes.aerial --data_dir=data --log_dir=runs/aerial
"""

from pathlib import Path

from absl import flags

from pointseg.utils import cli
from recipes.aerial.recipe import create_recipe
from recipes.preset_training.command import define_training_flags, run_recipe


def define_flags() -> None:
    flags.DEFINE_string("data_dir", None, "The directory that contains aerial/ and surveys/.", required=True)
    define_training_flags("aerial", max_steps=16_800, batch_size=4, learning_rate=0.005)


def main() -> None:
    run_recipe(create_recipe(Path(flags.FLAGS.data_dir)))


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
