"""Trains the `indoor` preset on generated scans, and calibrates it. The same command resumes an interrupted run.

Example:
    python -m recipes.indoor --log_dir=runs/indoor
"""

from pathlib import Path

from absl import flags

from pointseg.data_prep.synthetic.interior.catalog import DEFAULT_LIBRARY_DIRECTORY, read_libraries, save_catalog
from pointseg.utils import cli
from recipes.indoor.recipe import create_recipe
from recipes.preset_training.command import define_training_flags, run_recipe


def define_flags() -> None:
    flags.DEFINE_string("furniture_dir", str(DEFAULT_LIBRARY_DIRECTORY), "The libraries of sweethome3d-furniture.")
    flags.DEFINE_integer(
        "crops_per_scan", 28, "The number of crops after which a new scan is generated.", lower_bound=1
    )
    define_training_flags("indoor", max_steps=4900, batch_size=4, learning_rate=0.005)


def main() -> None:
    catalog_path = Path(flags.FLAGS.log_dir) / "furniture.npz"
    if not catalog_path.exists():
        save_catalog(read_libraries(Path(flags.FLAGS.furniture_dir)), catalog_path)
    run_recipe(create_recipe(catalog_path, flags.FLAGS.crops_per_scan))


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
