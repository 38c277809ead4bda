"""The data and the loss of `indoor`. Training and calibration both use newly generated scans."""

import functools
from pathlib import Path

import numpy as np

from pointseg.data_prep.synthetic.interior.catalog import load_catalog
from pointseg.models.spec import ModelSpec
from recipes.indoor import design
from recipes.indoor.scan_pool import ScanPool
from recipes.preset_training.recipe import FragmentSource, Recipe


def create_recipe(catalog_path: Path, crops_per_scan: int) -> Recipe:
    """`catalog_path` is a file of `save_catalog`. See `ScanPool` for `crops_per_scan`."""
    spec = design.create_spec()
    return Recipe(
        name="indoor",
        spec=spec,
        load_training_source=functools.partial(load_source, catalog_path, spec, crops_per_scan),
        load_validation_source=functools.partial(load_source, catalog_path, spec, crops_per_scan),
        label_sets=np.eye(spec.dataset.num_classes, dtype=bool),
        label_weights=np.array([design.CLASS_WEIGHTS.get(name, 1) for name in spec.dataset.classes], np.float32),
    )


def load_source(catalog_path: Path, spec: ModelSpec, crops_per_scan: int) -> FragmentSource:
    return ScanPool(load_catalog(catalog_path), spec, crops_per_scan)
