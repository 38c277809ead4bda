"""A model's specification: everything except its weights. Reading it does not load TensorFlow."""

import dataclasses
import functools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointseg.data_prep.features.groups import LocalPosition, Normals, resolve_feature_groups
from pointseg.data_prep.features.placeholders import remove_placeholders
from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.features.scale_validation import TrainingDataStatistics
from pointseg.data_prep.features.scan_kind import ScanKind
from pointseg.data_prep.labels.class_schema import ASPRS, ClassSchema, Color
from pointseg.data_prep.sampling import SamplingConfig
from pointseg.models.options import MAX_CHANNEL_COUNT, NetworkOptions
from pointseg.models.registry import ARCHITECTURES, Architecture
from pointseg.utils import json_fields
from pointseg.utils.asprs import VEGETATION_CODES, AsprsClass
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import require_version

FORMAT_VERSION = 1
SPEC_NAME = "pointseg.json"  # The specification's name inside a model of any format.
MAX_VOTE_COUNT = 64

_MAX_CLASS_COUNT = 4096
_MAX_POINT_COUNT = 2**20
_MAX_NORMALS_K = 1024
_LENGTH_RANGE = (1e-6, 1e9)  # Metres.
_CODE_RANGE = (-(2**31), 2**31 - 1)  # Labels are int32.
_FINITE_RANGE = (-sys.float_info.max, sys.float_info.max)
_S3DIS_HEIGHT_RANGE = (0.0, 3.0)  # Metres.


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """The network, its classes and its inputs. `to_json` and `from_json` define the stored schema."""

    network: str  # A key of ARCHITECTURES.
    dataset: ClassSchema
    channels: tuple[str, ...]
    sampling: SamplingConfig
    normals_k: int | None = None  # The neighbour count of a normal; None if the network reads no normals.
    training: dict[str, Any] = dataclasses.field(default_factory=dict)  # The data, split and budget, as JSON.
    options: dict[str, Any] = dataclasses.field(default_factory=dict)  # The network's options, as JSON.
    inference: dict[str, Any] = dataclasses.field(default_factory=dict)  # The defaults of prediction, as JSON.

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.network]

    @functools.cached_property
    def network_options(self) -> NetworkOptions:
        """`options`, parsed and with defaults filled in."""
        return self.architecture.options.from_json(self.options)

    @property
    def default_vote_count(self) -> int | None:
        """The vote count for a cloud of any size, or None if it depends on the size."""
        return self.inference.get("votes")

    @property
    def vegetation_heights(self) -> tuple[float, float] | None:
        """The heights above ground, in metres, at which prediction splits code 5 into 3, 4 and 5; None: no split."""
        heights = self.inference.get("vegetation_heights")
        return None if heights is None else (float(heights[0]), float(heights[1]))

    @property
    def scan_kind(self) -> ScanKind | None:
        """The only kind of scan that a preset accepts. None for other models, even those fine-tuned from a preset."""
        return ScanKind(self.training["scan_kind"]) if "scan_kind" in self.training else None

    @functools.cached_property
    def output_schema(self) -> ClassSchema:
        """The classes that prediction writes. `dataset` has the classes of the network."""
        if self.vegetation_heights is None:
            return self.dataset
        table: dict[int, tuple[str, Color]] = {}
        for code, name, color in zip(self.dataset.codes, self.dataset.classes, self.dataset.colors, strict=True):
            if code == AsprsClass.HIGH_VEGETATION:
                table |= {part: (ASPRS.names[part], ASPRS.legend[ASPRS.names[part]]) for part in VEGETATION_CODES}
            else:
                table[code] = name, color
        merged = tuple(pair for pair in self.dataset.merged if pair[0] not in table)
        return dataclasses.replace(ClassSchema.from_table(self.dataset.name, table, asprs=True), merged=merged)

    @property
    def expected(self) -> TrainingDataStatistics:
        """The scale of the training data. A model that does not record it was trained on S3DIS."""
        block_size = self.sampling.block_size
        min_height, max_height = self.training.get("height_range", _S3DIS_HEIGHT_RANGE)
        density = self.training.get("points_per_m2") or self.sampling.num_point / block_size**2
        return TrainingDataStatistics(max(max_height - min_height, block_size / 10), density, block_size)

    @property
    def position_scale(self) -> float:
        """The factor from the first three channels to the unit of the network's radii."""
        metres_per_unit = self.sampling.block_size if LocalPosition.channels[0] in self.channels else 1.0
        return metres_per_unit / self.sampling.unit

    def prepare_cloud(self, cloud: PreparedCloud) -> PreparedCloud:
        """Returns `cloud` with the whole-cloud quantities that this model's channels need."""
        if self.scan_kind:  # Other models may have been trained on files with the same placeholders.
            cloud = remove_placeholders(cloud)
        return cloud.precompute_features(self.channels, self.sampling.block_size, self.normals_k)

    def build_inputs(self, features: Array, point_count: int | None = None) -> dict[str, Array]:
        """Returns the network's named inputs for one sample.

        Args:
            features: float32 (N, C).
            point_count: If greater than N, the sample is padded to this count by repeating its points.
        """
        if point_count is not None and point_count > len(features):
            features = np.resize(features, (point_count, features.shape[1]))
        return self.architecture.family.build_inputs(features, self.position_scale, self.network_options)

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "network": self.network,
            "dataset": self.dataset.to_json(),
            "channels": list(self.channels),
            "sampling": {
                "block_size": self.sampling.block_size,
                "num_point": self.sampling.num_point,
                "unit": self.sampling.unit,
            },
            "normals_k": self.normals_k,
            "training": self.training,
            "options": self.options,
            **({"inference": self.inference} if self.inference else {}),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> ModelSpec:
        """Parses `stored`; raises `ValueError` naming the first invalid field."""
        network = json_fields.require_string("network", stored.get("network"))
        if network not in ARCHITECTURES:
            json_fields.reject_field("network", f"one of {', '.join(ARCHITECTURES)}", network)
        options = json_fields.require_object("options", stored.get("options", {}))
        min_channel_count = ARCHITECTURES[network].options.from_json(options).min_channel_count
        channels = _parse_channels(stored.get("channels"), min_channel_count)
        normals_k = stored.get("normals_k")
        if normals_k is not None or Normals.channels[0] in channels:
            json_fields.require_integer("normals_k", normals_k, 1, _MAX_NORMALS_K)
        schema = _parse_class_schema(json_fields.require_object("dataset", stored.get("dataset")))
        return cls(
            network=network,
            dataset=schema,
            channels=channels,
            sampling=_parse_sampling(json_fields.require_object("sampling", stored.get("sampling"))),
            normals_k=normals_k,
            training=_validate_training(json_fields.require_object("training", stored.get("training"))),
            options=options,
            inference=_validate_inference(json_fields.require_object("inference", stored.get("inference", {})), schema),
        )


def parse_spec(text: str | bytes, path: Path) -> ModelSpec:
    """Parses the JSON `text` of the model at `path`; raises `InputError` if it is invalid or too new."""
    try:
        stored = json_fields.require_object("the top level", json.loads(text, parse_constant=_reject_json_constant))
        version = json_fields.require_integer("format_version", stored.get("format_version"), 1, sys.maxsize)
        require_version(path, version, FORMAT_VERSION)
        return ModelSpec.from_json(stored)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: invalid {SPEC_NAME}: {error}") from error


def _reject_json_constant(constant: str) -> None:
    raise ValueError(f"numbers must be finite; received {constant}")


def _parse_channels(stored: object, min_channel_count: int) -> tuple[str, ...]:
    channels = _require_strings(
        "channels", json_fields.require_list("channels", stored, min_channel_count, MAX_CHANNEL_COUNT)
    )
    resolve_feature_groups(channels)  # Raises ValueError for an unknown channel or an incomplete group.
    return channels


def _parse_sampling(stored: dict[str, Any]) -> SamplingConfig:
    return SamplingConfig(
        block_size=json_fields.require_number("sampling.block_size", stored.get("block_size"), *_LENGTH_RANGE),
        num_point=json_fields.require_integer("sampling.num_point", stored.get("num_point"), 1, _MAX_POINT_COUNT),
        unit=json_fields.require_number("sampling.unit", stored.get("unit", 1.0), *_LENGTH_RANGE),
    )


def _parse_class_schema(stored: dict[str, Any]) -> ClassSchema:
    json_fields.require_string("dataset.name", stored.get("name"))
    json_fields.require_boolean("dataset.asprs", stored.get("asprs", False))
    codes = json_fields.require_integers("dataset.codes", stored.get("codes"), (1, _MAX_CLASS_COUNT), *_CODE_RANGE)
    class_count = len(codes)
    if len(set(codes)) < class_count:
        json_fields.reject_field("dataset.codes", "distinct", codes)
    class_names = json_fields.require_list("dataset.classes", stored.get("classes"), class_count, class_count)
    _require_strings("dataset.classes", class_names)
    colors = json_fields.require_list("dataset.colours", stored.get("colours"), class_count, class_count)
    for index, color in enumerate(colors):
        json_fields.require_integers(f"dataset.colours[{index}]", color, (3, 3), 0, 255)
    for index, pair in enumerate(
        json_fields.require_list("dataset.merged", stored.get("merged", ()), 0, _MAX_CLASS_COUNT)
    ):
        json_fields.require_integers(f"dataset.merged[{index}]", pair, (2, 2), -(2**63), 2**63 - 1)
    return ClassSchema.from_json(stored)


def _validate_training(stored: dict[str, Any]) -> dict[str, Any]:
    """Validates the optional keys that prediction and evaluation read. Other keys are only copied into reports."""
    height_range = json_fields.require_list(
        "training.height_range", stored.get("height_range", _S3DIS_HEIGHT_RANGE), 2, 2
    )
    min_height = json_fields.require_number("training.height_range[0]", height_range[0], *_FINITE_RANGE)
    json_fields.require_number("training.height_range[1]", height_range[1], min_height, _FINITE_RANGE[1])
    if stored.get("points_per_m2") is not None:
        json_fields.require_number("training.points_per_m2", stored["points_per_m2"], 0, _FINITE_RANGE[1])
    if stored.get("label_field") is not None:
        json_fields.require_string("training.label_field", stored["label_field"])
    if stored.get("scan_kind", ScanKind.AERIAL) not in list(ScanKind):
        json_fields.reject_field("training.scan_kind", f"one of {', '.join(ScanKind)}", stored["scan_kind"])
    for key in ("steps", "epochs", "minutes"):
        json_fields.require_number(f"training.{key}", stored.get(key, 0), 0, _FINITE_RANGE[1])
    _require_strings("training.rooms", json_fields.require_list("training.rooms", stored.get("rooms", ()), 0, 2**24))
    for name, region in json_fields.require_object(
        "training.held_out_regions", stored.get("held_out_regions", {})
    ).items():
        prefix = f"training.held_out_regions[{name!r}]"
        json_fields.require_integer(f"{prefix}.axis", json_fields.require_object(prefix, region).get("axis"), 0, 1)
        json_fields.require_boolean(f"{prefix}.above", region.get("above"))
        json_fields.require_number(f"{prefix}.limit", region.get("limit"), *_FINITE_RANGE)
    return stored


def _validate_inference(stored: dict[str, Any], schema: ClassSchema) -> dict[str, Any]:
    """Rejects unknown keys too, since ignoring one would change the labels."""
    if unknown_keys := sorted(stored.keys() - {"votes", "vegetation_heights"}):
        json_fields.reject_field("the keys of inference", "votes or vegetation_heights", unknown_keys)
    if "votes" in stored:
        json_fields.require_integer("inference.votes", stored["votes"], 1, MAX_VOTE_COUNT)
    if "vegetation_heights" in stored:
        name = "inference.vegetation_heights"
        heights = json_fields.require_list(name, stored["vegetation_heights"], 2, 2)
        lower_height = json_fields.require_number(f"{name}[0]", heights[0], 0, _LENGTH_RANGE[1])
        json_fields.require_number(f"{name}[1]", heights[1], lower_height, _LENGTH_RANGE[1])
        required_codes = {AsprsClass.GROUND, AsprsClass.HIGH_VEGETATION}
        if not schema.asprs or set(schema.codes) & {*required_codes, *VEGETATION_CODES} != required_codes:
            json_fields.reject_field(
                f"dataset.codes, with {name},", "ASPRS codes with 2 and 5 but not 3 or 4", schema.codes
            )
    return stored


def _require_strings(name: str, items: Sequence[object]) -> tuple[str, ...]:
    return tuple(json_fields.require_string(f"{name}[{index}]", item) for index, item in enumerate(items))
