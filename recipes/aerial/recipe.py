"""The data and the loss of `aerial`."""

import functools
from collections.abc import Sequence
from pathlib import Path

from pointseg.data_prep.simulation.windows import WindowSampler
from pointseg.models.spec import ModelSpec
from recipes.aerial import design
from recipes.aerial.survey_codes import Survey, find_survey_files, load_survey_file
from recipes.preset_training.recipe import FragmentSource, Recipe
from recipes.preset_training.survey_source import generate_real_fragments, generate_simulated_fragments


def create_recipe(data_dir: Path) -> Recipe:
    training_files, held_out_files = find_survey_files(data_dir)
    spec = design.create_spec({"rooms": [path.stem for path, _ in training_files]})
    return Recipe(
        name="aerial",
        spec=spec,
        load_training_source=functools.partial(load_training_source, training_files, spec),
        load_validation_source=functools.partial(load_validation_source, held_out_files, spec),
        label_sets=design.CLASS_SETS.label_sets,
        label_weights=design.CLASS_SETS.compute_label_weights(design.CLASS_WEIGHTS),
        logit_offsets=design.LOGIT_OFFSETS,
    )


def load_training_source(files: Sequence[tuple[Path, Survey]], spec: ModelSpec) -> FragmentSource:
    samplers = [WindowSampler(*load_survey_file(*file), spec.dataset.codes) for file in files]
    return functools.partial(generate_simulated_fragments, samplers, spec, design.CLASS_SETS)


def load_validation_source(files: Sequence[tuple[Path, Survey]], spec: ModelSpec) -> FragmentSource:
    clouds = [load_survey_file(*file)[0] for file in files]
    return functools.partial(generate_real_fragments, clouds, spec, design.CLASS_SETS)
