"""The table of networks that `--model` selects from. Importing this module does not load TensorFlow."""

import dataclasses
import pkgutil
from collections.abc import Mapping
from typing import Any

from pointseg.models.families import (
    HierarchyFamily,
    NetworkFamily,
    PointwiseFamily,
    PyramidFamily,
    SampleLayout,
    SegmentationNetwork,
)
from pointseg.models.options import KeypointOptions, LeanNetOptions, NetworkOptions

POINTNET2_HIERARCHY = HierarchyFamily(((1024, 0.1), (256, 0.2), (64, 0.4), (16, 0.8)))
POINTSIFT_HIERARCHY = HierarchyFamily(POINTNET2_HIERARCHY.levels[:3], octant_radii=(0.1, 0.25, 0.5))
KEYPOINT_HIERARCHY = HierarchyFamily(POINTNET2_HIERARCHY.levels, octant_radii=(0.1,))


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A network's implementations, inputs and training defaults."""

    constructor: str  # "module:class" of its SegmentationNetwork.
    family: NetworkFamily[Any]
    numpy_constructor: str | None = None  # "module:class" of its NumpyNetwork, which inference then uses.
    options: type[NetworkOptions] = NetworkOptions
    uses_normals: bool = False
    num_point: int = 4096  # The maximum point count of a block sampled from labelled clouds.
    uses_pointnet2_training: bool = False  # Trains with PointNet++'s class weights and point dropout.
    label_smoothing: float = 0.0
    has_linear_decay: bool = False  # Where the schedule is fitted to the budget. Otherwise the rate halves in steps.
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Flag defaults that differ from PointNet's.

    @property
    def uses_voxels(self) -> bool:
        return self.family.layout is SampleLayout.VOXELS

    def serialize_options(self, options: NetworkOptions) -> dict[str, Any]:
        """Returns `options` as specifications and checkpoint identities store them."""
        return options.to_json()

    def build_network(
        self, num_channels: int, num_classes: int, dtype_policy: str, options: Mapping[str, Any]
    ) -> SegmentationNetwork:
        """Constructs the Keras network with initial weights. `options` are in their stored form."""
        network_class = pkgutil.resolve_name(self.constructor)
        network: SegmentationNetwork = network_class(num_channels, num_classes, dtype=dtype_policy, **options)
        return network


def _define_hierarchical_architecture(
    constructor: str, family: HierarchyFamily, options: type[NetworkOptions] = NetworkOptions
) -> Architecture:
    """Uses the keypoint paper's batch size and epochs, and PointNet++'s loss and augmentation, which it omits."""
    defaults = {"batch_size": 5, "max_epoch": 200, "decay_step": None, "augment": True}
    return Architecture(
        constructor, family, options=options, num_point=8192, uses_pointnet2_training=True, defaults=defaults
    )


ARCHITECTURES = {
    "pointnet": Architecture("pointseg.models.pointnet:PointNet", PointwiseFamily()),
    "ppcan": Architecture("pointseg.models.pointnet:PointNet", PointwiseFamily(), uses_normals=True),
    "pointnet2": _define_hierarchical_architecture("pointseg.models.pointnet2:PointNet2", POINTNET2_HIERARCHY),
    "pointsift": _define_hierarchical_architecture("pointseg.models.pointsift:PointSift", POINTSIFT_HIERARCHY),
    "keypoint": _define_hierarchical_architecture(
        "pointseg.models.keypoint:KeypointNetwork", KEYPOINT_HIERARCHY, KeypointOptions
    ),
    "leannet": Architecture(
        "pointseg.models.leannet:LeanNet",
        PyramidFamily(),
        numpy_constructor="pointseg.models.leannet_numpy:NumpyLeanNet",
        options=LeanNetOptions,
        label_smoothing=0.1,
        has_linear_decay=True,
        defaults={"batch_size": 4, "max_epoch": 20, "decay_step": None, "optimizer": "muon", "learning_rate": 0.012},
    ),
}
