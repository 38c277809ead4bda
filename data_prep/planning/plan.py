"""The plan that converts a directory of labelled clouds to training data."""

import dataclasses
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointseg.data_prep.datasets.reader import ReadOptions, discover_clouds
from pointseg.data_prep.features.groups import ReliefHeights, VoxelPosition, get_required_attributes
from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.features.terrain_context import TerrainContext
from pointseg.data_prep.labels.class_mapping import AmbiguousCode, ClassMappingConfig
from pointseg.data_prep.labels.class_schema import CLASS_SCHEMAS, ClassSchema
from pointseg.data_prep.labels.inheritance import inherit_classes, is_same_scheme
from pointseg.data_prep.labels.label_encoding import LabelEncoding
from pointseg.data_prep.planning import heuristics
from pointseg.data_prep.planning.file_selection import drop_unclassified_files, drop_unlabelled_files, find_duplicates
from pointseg.data_prep.planning.file_statistics import (
    FileStatistics,
    compute_weighted_median,
    drop_points,
    require_same_units,
    sum_point_counts,
    summarize_files,
)
from pointseg.data_prep.planning.heuristics import HoldoutSpec, InputRequirements
from pointseg.data_prep.planning.split import Split
from pointseg.data_prep.planning.training_files import TrainingFile
from pointseg.data_prep.sampling import VOXELS_PER_BLOCK, SamplingConfig
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.errors import InputError
from pointseg.utils.system.workers import WorkerPool
from pointseg.utils.units import convert_to_metres

# The version of the rules that derive a plan. Stored work is continued under the version that it was begun with.
LEGACY_PLAN_VERSION = 1  # Release 0.1.0.
PLAN_VERSION = 2

_NORMALS_K = 10
_DATASETS_WITH_UNLABELLED_TILES = ("us3d", "isprs")  # They are distributed with test tiles that have no labels.


@dataclasses.dataclass(frozen=True)
class CloudOptions:
    """The user's settings for labelled clouds. Sizes are in metres; None selects them from the data."""

    reading: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    classes: ClassMappingConfig = dataclasses.field(default_factory=ClassMappingConfig)
    block_size: float | None = None
    voxel_size: float | None = None


class ParentModel(NamedTuple):
    """What a plan needs of the model that is fine-tuned."""

    schema: ClassSchema
    training_files: Sequence[TrainingFile]


@dataclasses.dataclass(frozen=True)
class DatasetPlan:
    """Everything that determines the training data, except random seeds.

    Attributes:
        source: The data directory, or one file.
        files: The statistics of each file, by name.
        read_options: How the files are read.
        encoding: The classes, and how codes become labels.
        channels: The names of the input channels.
        sampling: The scale and size of samples.
        normals_k: Neighbours per normal, or None if there are no normal channels.
        split: The held-out files or regions.
        duplicates: The names of files that are left out, each with the name of the file that has the same points.
        version: The version of the rules that the plan follows.
    """

    source: Path
    files: dict[str, FileStatistics]
    read_options: ReadOptions
    encoding: LabelEncoding
    channels: tuple[str, ...]
    sampling: SamplingConfig
    normals_k: int | None
    split: Split
    duplicates: dict[str, str]
    version: int

    @property
    def dataset(self) -> ClassSchema:
        return self.encoding.schema

    @property
    def is_airborne_survey(self) -> bool:
        """Whether the files are airborne scans with ASPRS codes, which the simulations require."""
        return self.dataset.asprs and heuristics.is_airborne(self.files.values())

    @property
    def density(self) -> float:
        """Median points per square metre."""
        return compute_weighted_median(self.files.values(), "density")

    @property
    def height(self) -> float:
        """Median height of the taller objects, in metres."""
        return compute_weighted_median(self.files.values(), "height")

    def encode_labels(self, name: str, codes: Array, heights: Array | None = None) -> Array:
        """Returns the labels of the (N,) `codes` of file `name`. See `LabelEncoding.encode_codes`."""
        path = self.files[name].path
        ambiguous_codes = [entry for entry in self.encoding.ambiguous_codes if entry.matches_file(path, self.source)]
        return self.encoding.encode_codes(codes, ambiguous_codes, heights)

    def prepare_cloud(self, cloud: Cloud) -> PreparedCloud:
        """Precomputes the plan's features for `cloud`, which is in metres."""
        prepared = PreparedCloud.from_scan(cloud)
        return prepared.precompute_features(self.channels, self.sampling.block_size, self.normals_k)

    def select_file(self, name: str) -> DatasetPlan:
        """Returns the plan with only file `name`, which is cheaper to send to a worker."""
        return dataclasses.replace(self, files={name: self.files[name]})

    def load_cloud(self, name: str) -> tuple[PreparedCloud, Array]:
        """Reads and prepares file `name`, without withheld points and noise that the model does not learn.

        Also returns the (N,) mask of its held-out points.
        """
        cloud = self.prepare_cloud(self._read_points(self.files[name].path))
        if region := self.split.regions.get(name):
            return cloud, region.contains_points(cloud.source.xyz)
        return cloud, np.full(len(cloud.xyz), name in self.split.files)

    def to_json(self) -> dict[str, Any]:
        """Returns the settings that a manifest stores. Fingerprints depend on the keys and their order."""
        settings = {
            "dataset": self.dataset.to_json(),
            "channels": self.channels,
            "block_size": self.sampling.block_size,
            "num_point": self.sampling.num_point,
            "normals_k": self.normals_k,
            "reading": self.read_options.to_json(),
            "height": round(self.height, 3),
            "points_per_m2": self.density,
            "held_out_files": self.split.files,
            "held_out_regions": {name: region.to_json() for name, region in self.split.regions.items()},
        }
        # The round trip converts tuples to lists, so that the result equals a loaded manifest.
        return dict(json.loads(json.dumps(settings)))

    def serialize_ambiguous_codes(self) -> list[list[Any]]:
        """Returns `[scope, code, [class codes]]` for each ambiguous code, as a model specification stores them."""
        return [entry.to_json() for entry in self.encoding.ambiguous_codes]

    def serialize_content_fingerprints(self) -> dict[str, list[float]]:
        """Returns the fingerprint of each file's points, by name."""
        return {name: file.fingerprint.to_json() for name, file in self.files.items()}

    def compute_fingerprint(self) -> str:
        """Returns 8 hexadecimal digits that identify the settings and the files' contents.

        Checkpoints store the result, so the hashed text is a stored format, including the names in it. The choice
        of `TerrainContext` over `ReliefHeights` is not hashed: it follows from `version`, which checkpoints store too.
        """
        entries = [
            f"Ambiguity(place={scope!r}, code={code}, meanings={tuple(class_codes)!r})"
            for scope, code, class_codes in self.serialize_ambiguous_codes()
        ]
        ambiguous_codes = f"({', '.join(entries)}{',' if len(entries) == 1 else ''})"
        checksums = [(name, file.checksum) for name, file in self.files.items()]
        text = f"({self.to_json()!r}, {ambiguous_codes}, {checksums!r})"
        text = text.replace(repr(TerrainContext.channels)[1:-1], repr(ReliefHeights.channels)[1:-1])
        return f"{zlib.crc32(text.encode()):08x}"

    def describe(self) -> str:
        """Returns a summary of the labels, channels, scale and split for the user."""
        scale = f"Blocks: {self.sampling.block_size:g} m,"
        if VoxelPosition.channels[0] in self.channels:
            scale = f"Voxels: {self.sampling.voxel_size:g} m, in crops of"
        lines = [
            *self._describe_labels(),
            *self._describe_channels(),
            f"{scale} {self.sampling.num_point} points ({self.density:,.1f} points per square metre)",
            f"Held out: {self.split.format_summary()}",
        ]
        if self.duplicates:
            name, original = next(iter(self.duplicates.items()))
            lines.append(
                f"Skipped duplicates: {len(self.duplicates)}, such as {name}, which has the points of {original}"
            )
        return "\n".join(lines)

    def _read_points(self, path: Path) -> Cloud:
        options = self.read_options
        labelled = options.read_labelled_cloud(path)
        cloud = convert_to_metres(labelled.cloud, str(path), options.units, options.up_axis)
        if self.version == LEGACY_PLAN_VERSION:
            return cloud
        return drop_points(cloud, labelled.find_excluded_points(self.encoding.excluded_noise_codes))

    def _describe_labels(self) -> list[str]:
        point_counts = sum_point_counts(self.files.values())
        names, merged_codes = self.dataset.names, dict(self.dataset.merged)
        fields = ", ".join(sorted({file.label_field for file in self.files.values()}))
        lines = [f"Labels, from {fields} in {len(self.files)} file{'s' * (len(self.files) > 1)}:"]
        for code in sorted({*point_counts, *names}):
            status = f"(merged into {merged_codes[code]})" if merged_codes.get(code) in names else "(ignored)"
            if code in names:
                status = names[code] + " (kept from --init_from)" * (code in self.encoding.absent_codes)
            lines.append(f"{code:>6} {point_counts[code]:>13,} points  {status}")
        for scope, code, class_codes in self.encoding.ambiguous_codes:
            alternatives = " or ".join(names[class_code] for class_code in class_codes)
            lines.append(f"{code:>6} in {scope or 'every file'} is {alternatives}")
        return lines

    def _describe_channels(self) -> list[str]:
        attributes = get_required_attributes(self.channels)
        lines = [f"Channels: {', '.join(['position', *attributes, *(['normals'] if self.normals_k else [])])}"]
        for attribute in attributes:
            if names := [name for name, file in self.files.items() if attribute not in file.attributes]:
                lines.append(f"  {len(names)} without {attribute}, such as {names[0]}: filled with a neutral value")
        return lines


def make_plan(
    data_dir: Path,
    options: CloudOptions,
    requirements: InputRequirements,
    excluded_paths: Sequence[Path] = (),
    holdout: HoldoutSpec = None,
    num_point: int | None = None,
    workers: WorkerPool = WorkerPool(),
    parent: ParentModel | None = None,
    version: int = PLAN_VERSION,
) -> DatasetPlan:
    """Reads every labelled file once and derives the settings that the user left open.

    Args:
        data_dir: A directory that is searched recursively, or one file.
        options: The user's settings.
        requirements: What the network requires of its samples.
        excluded_paths: Files and directories that are not inputs, such as the output directory.
        holdout: The test data.
        num_point: Points per sample; None selects it from the data.
        workers: Reads one file per job.
        parent: The model that is fine-tuned, whose classes are kept if the files use its codes.
        version: The version of the rules.
    """
    legacy = version == LEGACY_PLAN_VERSION
    read_options = options.reading.with_default_truth_dir(data_dir)
    classes = options.classes
    if isinstance(holdout, Path):
        excluded_paths = [*excluded_paths, holdout]
    paths = discover_clouds(data_dir, None, excluded_paths, include_predictions=legacy)
    expects_asprs = CLASS_SCHEMAS[classes.dataset].asprs if classes.dataset else bool(parent and parent.schema.asprs)
    results = summarize_files(paths, read_options, workers, expects_asprs, legacy)
    all_files = drop_unlabelled_files(results, paths, data_dir, classes.dataset in _DATASETS_WITH_UNLABELLED_TILES)
    duplicates = {}
    if not legacy:
        is_asprs = heuristics.summarize_codes(all_files.values(), legacy).is_asprs
        all_files = drop_unclassified_files(all_files, data_dir, is_asprs)
        duplicates = find_duplicates(all_files)
    files = {name: file for name, file in all_files.items() if name not in duplicates}

    encoding = _choose_encoding(files, classes, None if legacy else parent, data_dir, legacy)
    _validate_ambiguous_codes(classes.ambiguous_codes, all_files, encoding.schema, data_dir)
    if encoding.schema.asprs:
        files = {name: file.exclude_noise() for name, file in files.items()}
    require_same_units(files.values())
    if requirements.voxels:
        voxel_size = options.voxel_size or heuristics.choose_voxel_size(files)
        sampling = SamplingConfig(VOXELS_PER_BLOCK * voxel_size, num_point or requirements.max_points)
    else:
        sampling = heuristics.choose_sampling(files, options.block_size, num_point, requirements.max_points)
    if test_names := heuristics.find_test_files(all_files, duplicates, holdout, data_dir):
        split = Split(tuple(sorted(test_names)))
    else:
        split = heuristics.choose_default_split(files, encoding, parent.training_files if parent else (), legacy)
    uses_terrain_context = not legacy and encoding.schema.asprs and heuristics.is_airborne(files.values())
    return DatasetPlan(
        source=data_dir,
        files=files,
        read_options=read_options,
        encoding=encoding,
        channels=heuristics.choose_channels(files, requirements, uses_terrain_context),
        sampling=sampling,
        normals_k=_NORMALS_K if requirements.normals else None,
        split=split,
        duplicates=duplicates,
        version=version,
    )


def _choose_encoding(
    files: dict[str, FileStatistics], config: ClassMappingConfig, parent: ParentModel | None, source: Path, legacy: bool
) -> LabelEncoding:
    summary = heuristics.summarize_codes(files.values(), legacy)
    if parent and is_same_scheme(parent.schema, config, summary):
        return inherit_classes(parent.schema, config, summary, str(source))
    return LabelEncoding(config.build_schema(summary, str(source), legacy), config.ambiguous_codes)


def _validate_ambiguous_codes(
    ambiguous_codes: Sequence[AmbiguousCode], files: dict[str, FileStatistics], schema: ClassSchema, source: Path
) -> None:
    for entry in ambiguous_codes:
        if unknown_codes := [code for code in entry.class_codes if code not in schema.codes]:
            raise InputError(f"{source}: has no class {unknown_codes[0]}, which --ambiguous_codes names")
        if not any(entry.matches_file(file.path, source) for file in files.values()):
            raise InputError(f"{source}: has no directory or file {entry.scope}, which --ambiguous_codes names")
