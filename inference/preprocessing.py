"""The first stage of the pipeline: from an input in its own units to validated regions in metres."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from pointseg.data_prep.features.groups import get_available_attributes, get_required_attributes
from pointseg.data_prep.features.prepared_cloud import GlobalSample
from pointseg.data_prep.features.scale_validation import describe_scale_mismatch, validate_scale
from pointseg.data_prep.features.scan_kind import draw_sample, find_other_kind
from pointseg.inference import partitioning
from pointseg.inference.buffers import Buffer, BufferWidths, concatenate_clouds
from pointseg.inference.partitioning import BufferedCloud, RegionPartition, SplitCloud
from pointseg.models.spec import ModelSpec
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.geometry.cloud_statistics import sample_point_indices
from pointseg.utils.system.parallel import map_with_prefetch
from pointseg.utils.system.spill_store import open_spill_store
from pointseg.utils.units import METRES, METRES_PER_UNIT, convert_to_metres

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class MaskedCloud(Cloud):
    """A cloud whose points in `excluded_mask` (N,) take no part in any feature, statistic or sample."""

    excluded_mask: Array | None = None


@dataclasses.dataclass(frozen=True)
class CloudStream:
    """A cloud that is read in consecutive `chunks`, each of which may be a `MaskedCloud`.

    Attributes:
        chunks: All the points.
        point_count: The number of points that are not excluded.
        scratch_directory: The directory to spill regions to. None: TMPDIR.
    """

    chunks: Iterable[Cloud]
    point_count: int
    scratch_directory: Path | None = None


@dataclasses.dataclass(frozen=True)
class PipelineInput:
    """A cloud to label, in its own units.

    Attributes:
        name: Identifies the input in messages.
        cloud: All the points, as a `MaskedCloud` if some are excluded; or, if there is a `stream`, those at
            `sample_point_indices` among its included points. `labels` are the classes to preserve and UNLABELLED
            elsewhere; never the ground truth.
        units: Overrides the cloud's own units, and disables their validation.
        up_axis: "z" or "y"; disables the validation of the up axis.
        stream: All the points, if they do not fit in memory.
        buffer: The surrounding points of adjoining files, in the same units.
    """

    name: str
    cloud: Cloud
    units: str | None = None
    up_axis: str | None = None
    stream: CloudStream | None = None
    buffer: Buffer | None = None

    @property
    def vertical_unit(self) -> float:
        """Metres per unit of the input's vertical coordinate."""
        return METRES_PER_UNIT[self.units] if self.units else (self.cloud.units or METRES).vertical

    @property
    def included_count(self) -> int:
        return self.stream.point_count if self.stream else len(self.split_cloud.included)

    @functools.cached_property
    def split_cloud(self) -> SplitCloud:
        """`cloud`, split into its included and excluded points. The attributes are those of the included ones."""
        split_cloud = split_by_mask(self.cloud)
        included = split_cloud.included
        if len(split_cloud.excluded) and included.returns is not None and not included.returns.any():
            return split_cloud._replace(included=dataclasses.replace(included, returns=None))
        return split_cloud

    @functools.cached_property
    def sample(self) -> Cloud:
        """A uniform sample of the included points. It determines the frame of every conversion to metres."""
        included = self.split_cloud.included
        return included if self.stream else included.select(sample_point_indices(len(included)))

    def convert_to_metres(self, points: Cloud | None = None) -> Cloud:
        """Returns `cloud`, or other `points` in the same units, in metres with z up."""
        points = self.cloud if points is None else points
        return convert_to_metres(points, self.name, self.units, self.up_axis, self.sample)


def preprocess_cloud(source: PipelineInput, spec: ModelSpec) -> Cloud:
    """Returns the included points of `source.cloud` in metres with z up, and warns of attributes that they lack.

    Raises:
        InputError: The model is a preset for another kind of scan; or the cloud has no CRS, and its scale or up axis
            does not match the model's training data.
    """
    cloud = source.convert_to_metres(source.split_cloud.included)
    points = source.convert_to_metres(source.sample)
    sample = draw_sample(points.xyz, source.included_count)
    if spec.scan_kind and (finding := find_other_kind(points, sample, spec.scan_kind)):
        kind, evidence = finding
        message = f"{source.name}: looks like {kind.description} ({evidence}); use the preset {kind}"
        if not source.units:
            raise InputError(f"{message}, or give its --units to label it with {spec.scan_kind} anyway")
        _logger.warning("%s for better labels", message)
    if source.cloud.units is None:
        validate_scale(sample, spec.expected, source.name, not source.units, not source.up_axis)
    elif not source.units and (mismatch := describe_scale_mismatch(sample.statistics, spec.expected)):
        _logger.warning("%s: in metres %s; expect poor labels", source.name, mismatch)
    available = get_available_attributes(cloud)
    missing = [name for name in get_required_attributes(spec.channels) if name not in available]
    if missing and len(cloud):
        _logger.warning("%s: has no %s, which the model uses; expect worse labels", source.name, " or ".join(missing))
    return cloud


@contextlib.contextmanager
def open_regions(source: PipelineInput, spec: ModelSpec) -> Iterator[list[Callable[[], BufferedCloud]]]:
    """Preprocesses `source`, and yields a loader for each region. Every point is in the core of exactly one."""

    def convert_chunk(chunk: Cloud) -> SplitCloud:
        return split_by_mask(source.convert_to_metres(chunk))

    cloud = preprocess_cloud(source, spec)
    buffer = Buffer(*map(source.convert_to_metres, source.buffer)) if source.buffer else None
    global_sample = GlobalSample(source.convert_to_metres(source.sample), source.included_count)
    if source.stream:
        chunks = source.stream.chunks
    elif len(cloud) > partitioning.MAX_IN_MEMORY_POINTS:
        point_indices, step = np.arange(len(source.cloud)), partitioning.CHUNK_POINTS
        chunks = map(source.cloud.select, np.split(point_indices, point_indices[step::step]))
    else:
        _, core_indices, excluded, excluded_indices = source.split_cloud
        point_indices = np.concatenate([core_indices, excluded_indices]) if len(excluded) else core_indices
        region = BufferedCloud(cloud, len(cloud), point_indices, excluded=source.convert_to_metres(excluded))
        if buffer and len(cloud):
            cloud = concatenate_clouds([cloud, *buffer])
            region = dataclasses.replace(region, cloud=cloud, global_sample=global_sample, far_count=len(buffer.far))
        yield [lambda: region]
        return
    with open_spill_store(source.stream.scratch_directory if source.stream else None) as store:
        partition = RegionPartition(global_sample, BufferWidths.from_spec(spec), store)
        partition.add_points(map_with_prefetch(convert_chunk, chunks, 1, 1), buffer, source.name)
        yield [functools.partial(partition.load_region, index) for index in range(partition.region_count)]


def split_by_mask(cloud: Cloud) -> SplitCloud:
    """Separates the excluded points of `cloud`. If there is none, the included points are not copied."""
    points = Cloud(cloud.xyz, cloud.rgb, cloud.labels, cloud.intensity, cloud.returns, cloud.units)
    mask = cloud.excluded_mask if isinstance(cloud, MaskedCloud) else None
    if mask is None or not mask.any():
        return SplitCloud(points, np.arange(len(points)), points.select(np.arange(0)), np.arange(0))
    included_indices, excluded_indices = np.flatnonzero(~mask), np.flatnonzero(mask)
    return SplitCloud(
        points.select(included_indices), included_indices, points.select(excluded_indices), excluded_indices
    )
