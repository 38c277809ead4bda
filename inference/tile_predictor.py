"""Prediction on tiles of voxels, for LeanNet."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pointseg.data_prep.augmentation.transforms import build_rotation_matrix
from pointseg.data_prep.features.prepared_cloud import PreparedCloud
from pointseg.data_prep.sampling import SamplingConfig
from pointseg.inference.point_scores import TileLogits, add_probabilities, write_top_classes
from pointseg.inference.predictor import Prediction, Predictor
from pointseg.inference.tiling import Tile, generate_core_tiles, generate_tiles
from pointseg.utils.cloud import UNLABELLED, Array, Cloud
from pointseg.utils.geometry.voxels import Voxels, voxelize
from pointseg.utils.system.buffer_pool import reuse_buffers
from pointseg.utils.system.chunking import POINTS_PER_CHUNK, map_chunks

_VOXEL_BUDGET = 1_500_000  # Summed over all votes, it determines the default vote count. It takes a few seconds.
_MAX_DEFAULT_VOTE_COUNT = 6
_CORE_SIZE_FACTOR = 6  # A single-pass tile is shared by all threads, so its core is this multiple of `num_point`.
_CONTEXT_VOXEL_COUNT = 32  # The width of the context around such a core.
_MEDIAN_LAYER = 0b10101010101  # A voxel index that is far from every large jump of the Morton curve.
_GOLDEN_RATIO_CONJUGATE = 0.618034  # Its multiples, modulo 1, are evenly spaced for any vote count.


class _VoxelGrid(NamedTuple):
    rotation: Array  # (3, 3)
    voxels: Voxels


class TilePredictor(Predictor):
    """Averages probabilities over overlapping tiles, and over votes that each rotate and shift the voxel grid.

    A model that is specified to need one vote runs in a single pass instead, if its engine is multithreaded: on large
    tiles, one at a time, each of which alone labels its core. That computes far fewer voxels twice.
    """

    max_vote_count = 64
    default_point_count = 2**17

    def predict_sampled_points(self, cloud: Cloud, generators: Iterable[np.random.Generator]) -> Iterator[Prediction]:
        """The network does not read blocks, so the draws only select the points to score."""
        prediction = self.predict_all_points(self._spec.prepare_cloud(PreparedCloud.from_scan(cloud)), len(cloud))
        prediction = prediction.expand_to(len(cloud))
        block_cloud = PreparedCloud.from_cloud(cloud, self._spec.sampling.block_size)
        for samples in self._draw_block_samples(block_cloud, SamplingConfig.num_point, generators):
            point_indices = block_cloud.point_indices[samples.ravel()]
            yield Prediction(point_indices, prediction.log_probabilities[point_indices], prediction.vote_count)

    def predict_top_classes(
        self, prepared_cloud: PreparedCloud, core_count: int, excluded_class_index: int | None = None
    ) -> tuple[Array, Array]:
        """Returns `predict_all_points(...).select_top_class(...)`. A single pass stores no table of probabilities."""
        finite_core_count = int(np.searchsorted(prepared_cloud.point_indices, core_count))
        if not (self._is_single_pass and finite_core_count):
            return self.predict_all_points(prepared_cloud, core_count).select_top_class(excluded_class_index)
        point_count = len(prepared_cloud.xyz)
        class_indices, confidence = np.empty(point_count, np.int32), np.zeros(point_count, np.float32)
        class_indices[finite_core_count:] = UNLABELLED
        grid = self._build_grid(prepared_cloud.xyz, 0)
        with reuse_buffers():
            for tile in self._run_core_tiles(prepared_cloud, finite_core_count, grid):
                write_top_classes(tile, excluded_class_index, class_indices, confidence)
                del tile  # Frees its logits before the next tile runs.
        return class_indices, confidence

    @property
    def _is_single_pass(self) -> bool:
        return self._vote_count == self._spec.default_vote_count == 1 and self._runner.engine.is_multithreaded

    def _predict_core(self, prepared_cloud: PreparedCloud, core_count: int) -> Prediction:
        first_grid = self._build_grid(prepared_cloud.xyz, 0)
        vote_count = self._vote_count or _choose_vote_count(prepared_cloud, len(first_grid.voxels.kept))
        if self._is_single_pass:
            tiles = self._run_core_tiles(prepared_cloud, core_count, first_grid)
        else:
            tiles = self._run_overlapping_tiles(prepared_cloud, core_count, first_grid, vote_count)
        sums = np.zeros((len(prepared_cloud.xyz), self._spec.dataset.num_classes), np.float32)
        with threadpool_limits(1, "blas"):  # Tiles and chunks already run in parallel, one per core.
            for tile in tiles:
                add_probabilities(tile, sums)
                del tile
            map_chunks(_convert_to_log_probabilities, len(sums), POINTS_PER_CHUNK // 8, sums)
        return Prediction(prepared_cloud.point_indices, sums, vote_count)

    def _run_overlapping_tiles(
        self, prepared_cloud: PreparedCloud, core_count: int, first_grid: _VoxelGrid, vote_count: int
    ) -> Iterator[TileLogits]:
        xyz = prepared_cloud.xyz

        def generate_samples() -> Iterator[tuple[_VoxelGrid, Tile]]:
            for vote_index in range(vote_count):
                grid = self._build_grid(xyz, vote_index) if vote_index else first_grid
                positions, core_mask = _locate_voxels(xyz, grid.voxels, core_count)
                for tile in generate_tiles(positions, self._spec.sampling.num_point, core_mask):
                    yield grid, tile

        def compute_features(sample: tuple[_VoxelGrid, Tile]) -> Array:
            grid, tile = sample
            features = self._compute_features(prepared_cloud, grid, tile.point_indices)
            features[:, :3] = features[:, :3] @ grid.rotation.astype(np.float32)
            return features

        for (grid, tile), linear_logits in self._runner.map(generate_samples(), compute_features):
            yield self._wrap_logits(xyz, grid, *tile, linear_logits)

    def _run_core_tiles(self, prepared_cloud: PreparedCloud, core_count: int, grid: _VoxelGrid) -> Iterator[TileLogits]:
        """`grid` is that of the first vote, which is not rotated."""
        xyz, sampling = prepared_cloud.xyz, self._spec.sampling
        positions, core_mask = _locate_voxels(xyz, grid.voxels, core_count)
        context_width = _CONTEXT_VOXEL_COUNT * sampling.voxel_size
        for tile in generate_core_tiles(positions, _CORE_SIZE_FACTOR * sampling.num_point, context_width, core_mask):
            yield self._wrap_logits(
                xyz, grid, *tile, self._runner(self._compute_features(prepared_cloud, grid, tile.point_indices))
            )

    def _compute_features(self, prepared_cloud: PreparedCloud, grid: _VoxelGrid, voxel_indices: Array) -> Array:
        point_indices = grid.voxels.kept.take(voxel_indices)
        return prepared_cloud.compute_features(point_indices, self._spec.sampling.block_size, self._spec.channels)

    def _wrap_logits(
        self, xyz: Array, grid: _VoxelGrid, voxel_indices: Array, weights: Array, linear_logits: Array
    ) -> TileLogits:
        """Uses fixed dtypes, so that each kernel is compiled once."""
        to_grid = grid.rotation / self._spec.sampling.voxel_size
        voxel_indices, weights = np.asarray(voxel_indices, np.int32), np.asarray(weights, np.float32)
        return TileLogits(xyz, to_grid, grid.voxels, voxel_indices, weights, linear_logits)

    def _build_grid(self, xyz: Array, vote_index: int) -> _VoxelGrid:
        rotation = build_rotation_matrix(2 * np.pi * _GOLDEN_RATIO_CONJUGATE * vote_index)
        shift = np.full(3, (0.5 + _GOLDEN_RATIO_CONJUGATE * vote_index) % 1)
        if self._spec.default_vote_count:  # Models without a stored count keep the grid that gave their labels.
            # The origin is the lowest point, so low noise would move the grid. It hardly moves the median.
            shift[2] += _MEDIAN_LAYER - np.median(xyz[:, 2]) / self._spec.sampling.voxel_size
        return _VoxelGrid(rotation, voxelize(xyz, rotation / self._spec.sampling.voxel_size, shift))


def _choose_vote_count(prepared_cloud: PreparedCloud, voxel_count: int) -> int:
    """Returns the default vote count, from the input's total as estimated from this region's `voxel_count`."""
    global_sample = prepared_cloud.global_sample
    input_to_region_ratio = global_sample.count / len(prepared_cloud.xyz) if global_sample else 1
    return int(np.clip(_VOXEL_BUDGET // (voxel_count * input_to_region_ratio), 1, _MAX_DEFAULT_VOTE_COUNT))


def _locate_voxels(xyz: Array, voxels: Voxels, core_count: int) -> tuple[Array, Array | None]:
    """Returns the (M, 3) representatives, and which voxels have one of the first `core_count` points (None: all)."""
    positions, core_mask = np.empty((len(voxels.kept), 3)), np.empty(len(voxels.kept), bool)
    has_buffer = core_count < len(xyz)

    def locate_chunk(start: int, stop: int) -> None:
        positions[start:stop] = xyz.take(voxels.kept[start:stop], axis=0)
        if has_buffer:
            core_mask[start:stop] = voxels.members.take(voxels.starts[start:stop]) < core_count

    map_chunks(locate_chunk, len(positions), POINTS_PER_CHUNK // 4)
    return positions, core_mask if has_buffer else None


def _convert_to_log_probabilities(start: int, stop: int, sums: Array) -> None:
    rows = sums[start:stop]
    with np.errstate(invalid="ignore"):  # 0 / 0 gives NaN for the buffer points that are in no tile.
        rows /= rows @ np.ones((rows.shape[1], 1), np.float32)
    np.log(rows, out=rows)
