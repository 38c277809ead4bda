"""The options that determine a network's layers, and their stored form. Importing this does not load TensorFlow."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pointseg.utils.json_fields import (
    reject_field,
    require_boolean,
    require_integer,
    require_integers,
    require_number,
)

KEYPOINT_HEADS = ("offset", "weighting", "global")
DEFAULT_KEYPOINT_HEAD = "offset"  # For a new run of train.py.
MAX_KEYPOINTS = 4096
MAX_LEVEL_COUNT = 8
MAX_WIDTH = 512
MAX_DEPTH = 8
MAX_NEIGHBOR_COUNT = 64
MAX_CHANNEL_COUNT = 256
POSITION_CHANNEL_COUNT = 3  # Every network's first channels are x, y and z.
NEIGHBOR_COUNT_MULTIPLE = 4  # The NumPy kernel reads four neighbours per iteration.
_MAX_KEYPOINT_DISTANCE = 1e6


@dataclasses.dataclass(frozen=True)
class NetworkOptions:
    """The options of a network that has none, and the base class of the others. Invalid values raise `ValueError`."""

    STORED_FIELDS: ClassVar[Mapping[str, str]] = {}  # JSON key to attribute name.

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Parses `stored`, using the default for each missing key."""
        if unknown_keys := sorted(stored.keys() - cls.STORED_FIELDS.keys()):
            reject_field("the keys of options", f"among {list(cls.STORED_FIELDS)}", unknown_keys)
        return cls(**{cls.STORED_FIELDS[key]: value for key, value in stored.items()})

    @classmethod
    def pop_from_config(cls, config: dict[str, Any]) -> Self:
        """Removes the stored keys from a Keras `config`, and parses them."""
        return cls.from_json({key: config.pop(key) for key in cls.STORED_FIELDS if key in config})

    @property
    def min_channel_count(self) -> int:
        return POSITION_CHANNEL_COUNT

    def to_json(self) -> dict[str, Any]:
        """Returns a dictionary that a JSON round trip leaves equal, as a checkpoint's identity requires."""
        values = {key: getattr(self, attribute) for key, attribute in self.STORED_FIELDS.items()}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}


@dataclasses.dataclass(frozen=True)
class KeypointOptions(NetworkOptions):
    """Fields are named after their flags. Distances are measured in a block scaled into the unit ball."""

    orientation_encoding: bool = True
    num_keypoints: int = 256  # 0 removes the keypoint branch.
    separation_distance: float = 0.07
    closeness_distance: float = 0.03
    keypoint_head: str = "global"  # The head of stored models that name none. See `DEFAULT_KEYPOINT_HEAD`.

    STORED_FIELDS: ClassVar[Mapping[str, str]] = {
        "orientation_encoding": "orientation_encoding",
        "num_keypoints": "num_keypoints",
        "separation_distance": "separation_distance",
        "closeness_distance": "closeness_distance",
        "keypoint_head": "keypoint_head",
    }

    def __post_init__(self) -> None:
        require_boolean("orientation_encoding", self.orientation_encoding)
        require_integer("num_keypoints", self.num_keypoints, 0, MAX_KEYPOINTS)
        require_number("separation_distance", self.separation_distance, 0, _MAX_KEYPOINT_DISTANCE)
        require_number("closeness_distance", self.closeness_distance, 0, _MAX_KEYPOINT_DISTANCE)
        if self.keypoint_head not in KEYPOINT_HEADS:
            reject_field("keypoint_head", f"one of {', '.join(KEYPOINT_HEADS)}", self.keypoint_head)

    def to_json(self) -> dict[str, Any]:
        """Omits the global head, which existing checkpoints require."""
        return {key: value for key, value in NetworkOptions.to_json(self).items() if value != "global"}


@dataclasses.dataclass(frozen=True)
class LeanNetOptions(NetworkOptions):
    """LeanNet's sizes. Sequences run from the finest level to the coarsest.

    The defaults are part of the stored format, because a specification omits each option that has its default.
    """

    widths: tuple[int, ...] = (32, 64, 128, 160, 192)  # The encoder's channel count at each level.
    depths: tuple[int, ...] = (1, 2, 2, 2, 1)  # The residual block count at each level.
    decoder_widths: tuple[int, ...] = (32, 64, 96, 128)  # One per level except the coarsest.
    neighbor_counts: tuple[int, ...] = (16, 16, 16, 16, 16)  # One per level.
    length_channel_count: int = 10  # The channels after the position that are lengths, and get the signed logarithm.

    STORED_FIELDS: ClassVar[Mapping[str, str]] = {
        "widths": "widths",
        "depths": "depths",
        "decoder_widths": "decoder_widths",
        "neighbor_counts": "neighbor_counts",
        "length_channel_count": "length_channel_count",
    }

    def __post_init__(self) -> None:
        self._normalize_integers("widths", (2, MAX_LEVEL_COUNT), 1, MAX_WIDTH)
        level_count = len(self.widths)
        self._normalize_integers("depths", (level_count, level_count), 0, MAX_DEPTH)
        self._normalize_integers("decoder_widths", (level_count - 1, level_count - 1), 1, MAX_WIDTH)
        self._normalize_integers("neighbor_counts", (level_count, level_count), 1, MAX_NEIGHBOR_COUNT)
        if any(count % NEIGHBOR_COUNT_MULTIPLE for count in self.neighbor_counts):
            reject_field("neighbor_counts", f"multiples of {NEIGHBOR_COUNT_MULTIPLE}", self.neighbor_counts)
        require_integer("length_channel_count", self.length_channel_count, 0, MAX_CHANNEL_COUNT)

    @property
    def min_channel_count(self) -> int:
        return POSITION_CHANNEL_COUNT + self.length_channel_count

    def to_json(self) -> dict[str, Any]:
        """Omits defaults, so that the default sizes are stored as `{}`, which existing checkpoints require."""
        defaults = NetworkOptions.to_json(LeanNetOptions())
        return {key: value for key, value in NetworkOptions.to_json(self).items() if value != defaults[key]}

    def _normalize_integers(self, name: str, lengths: tuple[int, int], minimum: int, maximum: int) -> None:
        """Validates the field `name` and converts it to a tuple, since JSON gives lists."""
        object.__setattr__(self, name, require_integers(name, getattr(self, name), lengths, minimum, maximum))
