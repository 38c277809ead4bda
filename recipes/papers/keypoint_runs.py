"""The runs of the keypoint paper's comparison. A run is named `<variant>_seed<number>`."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pointseg.models.options import DEFAULT_KEYPOINT_HEAD, KEYPOINT_HEADS
from pointseg.models.registry import ARCHITECTURES
from pointseg.training.config import TrainingConfig
from pointseg.utils.errors import InputError


class Variant(NamedTuple):
    title: str
    model: str
    options: Mapping[str, Any] = {}


_DEFAULT_HEAD = {"keypoint_head": DEFAULT_KEYPOINT_HEAD}
VARIANTS = {
    "pointnet2": Variant("PointNet++", "pointnet2"),
    "pointsift": Variant("PointSIFT", "pointsift"),
    "keypoint": Variant("Keypoint network", "keypoint", _DEFAULT_HEAD),
    "no_orientation": Variant("Without orientation", "keypoint", _DEFAULT_HEAD | {"orientation_encoding": False}),
    "no_keypoints": Variant("Without keypoints", "keypoint", _DEFAULT_HEAD | {"num_keypoints": 0}),
    **{f"{head}_head": Variant(f"{head.title()} head", "keypoint", {"keypoint_head": head}) for head in KEYPOINT_HEADS},
}
_SEED_COUNTS = {"pointnet2": 3, "pointsift": 1, "keypoint": 3, "no_orientation": 2, "no_keypoints": 2}
COMPARISON_RUNS = [f"{name}_seed{seed}" for seed in range(3) for name, count in _SEED_COUNTS.items() if seed < count]


def create_run_config(name: str, precision: str) -> TrainingConfig:
    """Returns the settings of the run `name`, which are the defaults of `pointseg train` for its network."""
    variant, seed = parse_run_name(name)
    defaults = {key: value for key, value in ARCHITECTURES[variant.model].defaults.items() if key != "max_epoch"}
    return TrainingConfig(variant.model, seed=seed, precision=precision, options=variant.options, **defaults)


def parse_run_name(name: str) -> tuple[Variant, int]:
    """Returns the variant and the seed of the run `name`."""
    match = re.fullmatch(r"(\w+)_seed(0|[1-9]\d{0,8})", name)
    if not match or match[1] not in VARIANTS:
        raise InputError(f"--runs must be like keypoint_seed0, with one of {', '.join(VARIANTS)}; received {name}")
    return VARIANTS[match[1]], int(match[2])
