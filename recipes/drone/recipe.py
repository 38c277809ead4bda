"""The data and the loss of `drone`."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pointseg.data_prep.simulation.scene import estimate_ground_elevation
from pointseg.models.spec import ModelSpec
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import UNLABELLED, Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import read
from pointseg.utils.geometry.terrain.ground_level import compute_local_minimum
from recipes.drone import design
from recipes.drone.augmentation import PhotogrammetrySampler
from recipes.preset_training.recipe import FragmentSource, Recipe
from recipes.preset_training.survey_source import generate_real_fragments, generate_simulated_fragments

HELD_OUT_SITE = "aukerman"  # It only sets the logit offsets and calibrates the confidence.
_MIN_DENSITY = 3.0  # Points per square metre.
_VEHICLE_CELL_SIZE = 1.0  # Metres.
_MIN_VEHICLE_HEIGHT = 0.5


def create_recipe(data_dir: Path) -> Recipe:
    paths = sorted(data_dir.glob("*.laz"))
    training_paths = [path for path in paths if path.stem != HELD_OUT_SITE]
    if not 0 < len(training_paths) < len(paths):
        raise InputError(f"{data_dir}: expected {HELD_OUT_SITE}.laz and at least one other .laz file")
    spec = design.create_spec({"rooms": [path.stem for path in training_paths]})
    return Recipe(
        name="drone",
        spec=spec,
        load_training_source=functools.partial(load_training_source, training_paths, spec),
        load_validation_source=functools.partial(load_validation_source, data_dir / f"{HELD_OUT_SITE}.laz", spec),
        label_sets=design.CLASS_SETS.label_sets,
        label_weights=design.CLASS_SETS.compute_label_weights(design.CLASS_WEIGHTS),
        logit_offsets=design.LOGIT_OFFSETS,
    )


def load_site(path: Path) -> tuple[Cloud, Array]:
    """Returns the file's points with labels of CLASS_SETS, and the (N,) elevation of the ground under them.

    A site without the code of `other` has its vehicles in ground or road, so raised points of those may be either.
    """
    scan = read(path)
    cloud, codes = scan.cloud(), scan.labels()
    is_surface = np.isin(codes, (AsprsClass.GROUND, AsprsClass.ROAD))
    xyz = cloud.xyz - cloud.xyz.min(axis=0)
    may_be_vehicle = xyz[:, 2] - compute_local_minimum(xyz, _VEHICLE_CELL_SIZE) > _MIN_VEHICLE_HEIGHT
    may_be_vehicle &= is_surface & (AsprsClass.OTHER not in codes)
    labels = np.full(len(codes), UNLABELLED, np.int32)
    for name, code in design.CLASS_CODES.items():
        labels[codes == code] = design.CLASS_SETS.create_label(name)
    labels[may_be_vehicle] = design.CLASS_SETS.create_label("other ground road")
    return Cloud(cloud.xyz, cloud.rgb, labels), estimate_ground_elevation(cloud.xyz, is_surface & ~may_be_vehicle)


def load_training_source(paths: Sequence[Path], spec: ModelSpec) -> FragmentSource:
    # A simulated roof keeps the holes of the surface that it covers, so too many teach that ragged patches are roofs.
    other_codes = set(spec.dataset.codes) - {AsprsClass.BUILDING}
    samplers = [
        PhotogrammetrySampler(*site, class_codes, _MIN_DENSITY)
        for site in map(load_site, paths)
        for class_codes in (spec.dataset.codes, other_codes, other_codes, other_codes)
    ]
    return functools.partial(generate_simulated_fragments, samplers, spec, design.CLASS_SETS)


def load_validation_source(path: Path, spec: ModelSpec) -> FragmentSource:
    return functools.partial(generate_real_fragments, [load_site(path)[0]], spec, design.CLASS_SETS)
