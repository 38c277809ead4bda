"""The command line of a preset's recipe: train, then calibrate."""

import dataclasses
import time
from pathlib import Path

from absl import flags

from pointseg.models.ops import runtime
from pointseg.models.storage.model_file import MODEL_NAME, Model, load_model, save_model
from pointseg.training.checkpoint import load_resumable_checkpoint, serialize_identity
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.launcher import execute_run
from pointseg.training.preparation import InitialModel, PreparedRun
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import lock_directory
from recipes.preset_training.calibration import calibrate_model
from recipes.preset_training.crops import GeneratedCropLoader
from recipes.preset_training.inheritance import inherit_weights
from recipes.preset_training.recipe import Recipe

_STEPS_PER_EPOCH = 1000
_VALIDATION_CROP_COUNT = 16


def define_training_flags(
    name: str, max_steps: int, batch_size: int, learning_rate: float, init_from: str | None = None
) -> None:
    """Defines the flags that `run_recipe` reads. The arguments after `name` are their defaults."""
    flags.DEFINE_string("log_dir", f"runs/{name}", f"The output directory of the run, and of {name}.keras.")
    flags.DEFINE_integer("max_steps", max_steps, "The training budget.", lower_bound=1)
    flags.DEFINE_float("max_minutes", None, "A second budget. The one that ends first applies.", lower_bound=0.01)
    flags.DEFINE_integer("batch_size", batch_size, "Crops per step.", lower_bound=1)
    flags.DEFINE_float("learning_rate", learning_rate, "The peak learning rate.", lower_bound=0)
    flags.DEFINE_string("init_from", init_from, "A model with the same network options, to start from.")
    flags.DEFINE_float("initial_fraction", 0.0, "The share of the initial weights in a final average.", 0, 1)


def run_recipe(recipe: Recipe) -> None:
    """Trains in `--log_dir` until the budget ends, and writes the calibrated model there."""
    log_dir, parent_path = Path(flags.FLAGS.log_dir), flags.FLAGS.init_from
    with lock_directory(log_dir):
        runtime.initialize_tensorflow()
        parent = load_model(Path(parent_path)) if parent_path else None
        if parent and parent.spec.options != recipe.spec.options:
            raise InputError(f"{parent_path}: must have the network options {recipe.spec.options}")
        _train_model(recipe, parent, log_dir)
        model = load_model(log_dir / MODEL_NAME)
        if parent:  # Averaging removes much of the noise of either run.
            inherit_weights(model, parent, flags.FLAGS.initial_fraction)
        save_model(calibrate_model(model, recipe), log_dir / f"{recipe.name}.keras")
    print(f"Calibrated model: {log_dir / recipe.name}.keras")


def _train_model(recipe: Recipe, parent: Model | None, log_dir: Path) -> None:
    values, initial_model = flags.FLAGS, None
    config = TrainingConfig(
        model="leannet",
        num_point=recipe.spec.sampling.num_point,
        batch_size=values.batch_size,
        learning_rate=values.learning_rate,
        optimizer="muon",
        decay_step=None,
        augment=True,
        init_from=values.init_from,
        options=recipe.spec.options,
    )
    record = recipe.spec.training | {"scan_kind": recipe.name, "settings": config.to_json()}
    spec = dataclasses.replace(recipe.spec, training=record)
    if parent:
        initial_model, model = InitialModel(log_dir / "initial.keras", spec), Model.from_spec(spec)
        inherit_weights(model, parent)
        save_model(model, initial_model.path)
    sizes = recipe.spec.sampling.num_point, len(recipe.label_sets)
    identity = serialize_identity(config, recipe.name, [])
    run = PreparedRun(
        log_dir=log_dir,
        config=config,
        spec=spec,
        training_loader=GeneratedCropLoader(recipe.load_training_source(), *sizes, _STEPS_PER_EPOCH, config.batch_size),
        validation_loader=GeneratedCropLoader(recipe.load_validation_source(), *sizes, _VALIDATION_CROP_COUNT, 1),
        label_sets=recipe.label_sets,
        identity=identity,
        checkpoint=load_resumable_checkpoint(log_dir, identity),
        initial_model=initial_model,
        label_weights=recipe.label_weights,
        label_smoothing=0.0,
    )
    execute_run(run, StoppingCriteria(None, values.max_minutes, values.max_steps), time.monotonic())
