"""The one prediction sequence, shared by arrays, files, streams and evaluation: preprocess, infer, postprocess."""

import dataclasses
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.inference.partitioning import BufferedCloud
from pointseg.inference.postprocessing import HEIGHT_ABOVE_GROUND, Dimensions, Postprocessor
from pointseg.inference.predictor import Prediction, Predictor
from pointseg.inference.preprocessing import PipelineInput, open_regions, preprocess_cloud
from pointseg.models.spec import ModelSpec
from pointseg.utils.cloud import UNLABELLED, Array
from pointseg.utils.system.parallel import raise_if_cancelled

_PROBABILITIES = "log_probabilities"  # A key that no dimension has.


class RegionOutput(NamedTuple):
    """The `dimensions` of the input's points at `point_indices`. HEIGHT_ABOVE_GROUND is in its vertical unit."""

    point_indices: Array
    dimensions: Dimensions


@dataclasses.dataclass(frozen=True)
class PipelineOutput:
    """The network's `prediction` for some of the input's points, and their postprocessed `dimensions`, row by row.

    An excluded point has NaN probabilities.
    """

    prediction: Prediction
    dimensions: Dimensions


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """Labels clouds with one model.

    Attributes:
        spec: The model's specification.
        create_predictor: Starts the inference engine. It is called after validation, so invalid input fails quickly.
        postprocessor: The last stage.
    """

    spec: ModelSpec
    create_predictor: Callable[[], Predictor]
    postprocessor: Postprocessor

    def predict_regions(self, source: PipelineInput) -> Generator[RegionOutput]:
        """Yields the dimensions of each region's core and excluded points."""
        for predictor, region, prepared_cloud in self._prepare_regions(source):
            excluded_class_index = self.postprocessor.excluded_class_index
            class_indices, confidence = predictor.predict_top_classes(
                prepared_cloud, region.core_count, excluded_class_index
            )
            if len(class_indices) < len(region.cloud):
                class_indices = _scatter_rows(
                    class_indices, prepared_cloud.point_indices, len(region.cloud), UNLABELLED
                )
                confidence = _scatter_rows(confidence, prepared_cloud.point_indices, len(region.cloud), 0)
            del prepared_cloud
            dimensions = self.postprocessor.process_top_classes(region, class_indices, confidence)
            yield RegionOutput(region.point_indices, _convert_heights(dimensions, source))
            del region  # Before the region after the next is loaded.

    def predict_dimensions(self, source: PipelineInput) -> Dimensions:
        """Returns the dimensions of every point, in order. `source` must be in memory."""
        dimensions: Dimensions = {}
        for output in self.predict_regions(source):
            _merge_columns(dimensions, output, source)
        return dimensions

    def predict_cloud(self, source: PipelineInput) -> PipelineOutput:
        """As `predict_dimensions`, with the probability of every class too."""
        columns: dict[str, Array] = {}
        vote_counts = []
        for predictor, region, prepared_cloud in self._prepare_regions(source):
            prediction = predictor.predict_all_points(prepared_cloud, region.core_count).expand_to(len(region.cloud))
            output = self._postprocess_region(source, region, prediction)
            region_columns = {_PROBABILITIES: output.prediction.log_probabilities, **output.dimensions}
            _merge_columns(columns, RegionOutput(region.point_indices, region_columns), source)
            vote_counts.append(prediction.vote_count)
        prediction = Prediction(np.arange(len(source.cloud)), columns.pop(_PROBABILITIES), min(vote_counts))
        return PipelineOutput(prediction, columns)

    def predict_sampled_points(
        self, source: PipelineInput, generators: Iterable[np.random.Generator]
    ) -> Iterator[PipelineOutput]:
        """Yields the output of the points that the original PointNet protocol draws with each of `generators`."""
        cloud = preprocess_cloud(source, self.spec)
        for prediction in self.create_predictor().predict_sampled_points(cloud, generators):
            point_indices = source.split_cloud.included_indices[prediction.point_indices]
            region = BufferedCloud(cloud.select(prediction.point_indices), len(point_indices), point_indices)
            yield self._postprocess_region(source, region, prediction)

    def _prepare_regions(self, source: PipelineInput) -> Iterator[tuple[Predictor, BufferedCloud, PreparedCloud]]:
        """Yields each region with its features, while those of the next region are computed."""
        with open_regions(source, self.spec) as region_loaders, ThreadPoolExecutor(1) as executor:
            prepared_regions = executor.map(self._prepare_region, region_loaders, buffersize=1)
            predictor = self.create_predictor()  # TensorFlow's start-up overlaps with the first region's features.
            for _ in region_loaders:
                raise_if_cancelled()
                yield predictor, *next(prepared_regions)  # No variable here keeps the region in memory.

    def _prepare_region(self, load_region: Callable[[], BufferedCloud]) -> tuple[BufferedCloud, PreparedCloud]:
        """Computes the features with the far buffer, and returns the region and its features without it."""
        region = load_region()
        prepared = self.spec.prepare_cloud(PreparedCloud.from_scan(region.cloud, region.global_sample))
        region = region.drop_far_buffer()
        near = slice(np.searchsorted(prepared.point_indices, len(region.cloud)))
        arrays = {name: getattr(prepared, name)[near] for name in ("point_indices", "xyz", "outlier_mask")}
        return region, dataclasses.replace(prepared, **arrays)

    def _postprocess_region(
        self, source: PipelineInput, region: BufferedCloud, prediction: Prediction
    ) -> PipelineOutput:
        dimensions = _convert_heights(self.postprocessor(region, prediction), source)
        log_probabilities = prediction.log_probabilities[: region.core_count]
        if region.excluded:
            log_probabilities = np.pad(log_probabilities, [(0, len(region.excluded)), (0, 0)], constant_values=np.nan)
        return PipelineOutput(Prediction(region.point_indices, log_probabilities, prediction.vote_count), dimensions)


def _convert_heights(dimensions: Dimensions, source: PipelineInput) -> Dimensions:
    """Converts HEIGHT_ABOVE_GROUND from metres to the vertical unit of `source`, in place."""
    if HEIGHT_ABOVE_GROUND in dimensions:
        dimensions[HEIGHT_ABOVE_GROUND] /= source.vertical_unit
    return dimensions


def _scatter_rows(values: Array, row_indices: Array, row_count: int, fill_value: int) -> Array:
    result = np.full((row_count, *values.shape[1:]), fill_value, values.dtype)
    result[row_indices] = values
    return result


def _merge_columns(merged: dict[str, Array], output: RegionOutput, source: PipelineInput) -> None:
    """Copies the dimensions of `output` into `merged`, which has a row for each point of `source.cloud`."""
    point_count = len(source.cloud)
    for name, values in output.dimensions.items():
        if len(values) == source.included_count == point_count:  # The only region, whose rows are in order.
            merged[name] = values
        elif name in merged:
            merged[name][output.point_indices] = values
        else:
            merged[name] = _scatter_rows(values, output.point_indices, point_count, 0)
