"""A labelled window of an airborne survey that simulations edit in place. Lengths are metres; labels ASPRS codes."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pointseg.utils.asprs import VEGETATION_CODES, AsprsClass
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.system.jit import compile_kernel

SURFACE_CODES = (AsprsClass.GROUND, AsprsClass.WATER)
_MAX_RASTER_SIDE = 2048  # Cells.
_COLOR_SAMPLE_STEP = 50


def estimate_ground_elevation(xyz: Array, surface_mask: Array) -> Array:
    """Returns (N,) elevations of the ground under the points `xyz`, interpolated from those in `surface_mask`."""
    xy = xyz[:, :2] - xyz[:, :2].min(axis=0)
    cells = xy / max(1.0, xy.max() / _MAX_RASTER_SIDE)
    shape = tuple(cells.max(axis=0).astype(int) + 1)
    flat_indices = np.ravel_multi_index(tuple(cells[surface_mask].astype(int).T), shape)
    counts = np.bincount(flat_indices, minlength=math.prod(shape)).reshape(shape)
    means = np.bincount(flat_indices, xyz[surface_mask, 2], counts.size).reshape(shape) / np.maximum(counts, 1)
    elevations = means[tuple(ndimage.distance_transform_edt(counts == 0, return_distances=False, return_indices=True))]
    for sigma in (4, 2, 1, 1):  # Smooths the steps between the nearest-neighbour patches.
        elevations = np.where(counts > 0, means, ndimage.gaussian_filter(elevations, sigma, mode="nearest"))
    return np.asarray(ndimage.map_coordinates(elevations, (cells - 0.5).T, order=1, mode="nearest"))


class Frame(NamedTuple):
    """A horizontal coordinate system."""

    origin: Array  # (2,)
    angle: float  # Radians.

    @property
    def axes(self) -> Array:
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cosine, sine], [-sine, cosine]])

    def to_local(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Returns the coordinates along and across the frame's direction."""
        x, y = x - float(self.origin[0]), y - float(self.origin[1])
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        return x * cosine + y * sine, y * cosine - x * sine

    def to_world(self, local: Array) -> Array:
        """Maps (..., 2) local coordinates to the scene's."""
        return np.asarray(self.origin + local @ self.axes)


class Scene:
    """Real points stand for laser pulses: a simulated surface intercepts them, and keeps the real scan pattern."""

    def __init__(self, cloud: Cloud, ground_elevation: Array, generator: np.random.Generator) -> None:
        """Takes a labelled `cloud` and the (N,) `ground_elevation` under its points.

        A label's low byte is its ASPRS code. Its other bits are kept for the points that no simulation covers.
        """
        self.generator = generator
        low = np.array([cloud.xyz[:, 0].min(), cloud.xyz[:, 1].min(), ground_elevation.min()])
        self.x, self.y, self.z = ((cloud.xyz[:, axis] - low[axis]).astype(np.float32) for axis in range(3))
        self.ground = (ground_elevation - low[2]).astype(np.float32)
        self._labels = np.array(cloud.labels, np.int32)
        self.codes = self._labels & 0xFF
        self._has_intensity, self._has_returns = cloud.intensity is not None, cloud.returns is not None
        self.intensity = np.zeros(len(cloud), np.float32) if cloud.intensity is None else cloud.intensity.astype("f4")
        self.returns = np.ones((len(cloud), 2), np.uint8) if cloud.returns is None else cloud.returns.astype(np.uint8)
        self.rgb = None if cloud.rgb is None else cloud.rgb.astype(np.float32)
        self.is_kept = np.ones(len(cloud), bool)
        self.is_lost = np.zeros(len(cloud), bool)  # Pulses that water reflects away, unless something covers them.
        self.size = np.array([self.x.max(), self.y.max()], np.float64) + 1e-3
        self.is_last_return = self.returns[:, 0] >= self.returns[:, 1]
        occupied_area = 25 * np.count_nonzero(np.bincount(self.get_cells(5)))
        self.pulse_density = np.count_nonzero(self.is_last_return) / occupied_area
        self.roughness = self.draw_log_uniform(0.008, 0.06)  # The sensor's range noise.
        self._intensity_sample = np.sort(generator.choice(self.intensity, 1000))
        self._added = list[Cloud]()

    def draw_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.generator.uniform(math.log(low), math.log(high)))

    def draw_event(self, probability: float) -> bool:
        return self.generator.random() < probability

    def draw_frame(self) -> Frame:
        """Returns a frame at a random point of the scene, in a random direction."""
        index = self.generator.integers(len(self.x))
        return Frame(np.array([self.x[index], self.y[index]], np.float64), self.generator.uniform(0, 2 * math.pi))

    def draw_field(self, wavelength: float, octave_count: int = 1, persistence: float = 0.5) -> Array:
        """Returns (N,) values of a smooth random field with a standard deviation of about 1.

        Each further octave has half the wavelength and `persistence` times the amplitude.
        """
        spacing = max(wavelength / 2 ** (octave_count + 1), self.size.max() / 384)
        shape = (self.size / spacing).astype(int) + 3
        field = np.zeros(shape, np.float32)
        for octave in range(octave_count):
            step = spacing * 2 ** (octave + 1) / wavelength
            knots = self.generator.normal(size=(shape * step).astype(int) + 4)
            # Separable Gaussian interpolation between the knots.
            row_weights, column_weights = (
                np.exp(-((np.arange(size)[:, None] * step + 1 + self.generator.random() - np.arange(count)) ** 2))
                for size, count in zip(shape, knots.shape, strict=True)
            )
            field += persistence**octave * 0.8 * (row_weights @ knots @ column_weights.T)
        return _interpolate_field(field, self.x / np.float32(spacing), self.y / np.float32(spacing))

    def draw_intensity(self, count: int, quantile: float | None = None) -> Array:
        """Returns (count,) intensities of one material, around a `quantile` of the scene's own."""
        quantile = self.generator.random() if quantile is None else quantile
        quantiles = self.generator.normal(quantile, self.draw_log_uniform(0.02, 0.2), count)
        return np.asarray(self._intensity_sample.take((quantiles * 1000).astype(int), mode="clip"))

    def draw_colors(self, count: int, code: int) -> Array:
        """Returns (count, 3) colours of one material: that of a point of the class `code`, or else a painted one."""
        generator, candidates = self.generator, np.flatnonzero(self.codes[::_COLOR_SAMPLE_STEP] == code)
        if self.rgb is not None and len(candidates) and (code == AsprsClass.GROUND or self.draw_event(0.4)):
            color = self.rgb[_COLOR_SAMPLE_STEP * generator.choice(candidates)]
        else:
            color = generator.uniform(35, 245) * np.exp(generator.normal(0, self.draw_log_uniform(0.015, 0.4), 3))
        return np.asarray(color * generator.normal(1, self.draw_log_uniform(0.01, 0.12), (count, 1)), np.float32)

    def get_cells(self, cell_size: float) -> Array:
        """Returns (N,) flat indices into a raster of the shape `size // cell_size + 1`."""
        column_count = int(self.size[1] // cell_size) + 1
        return np.asarray((self.x / cell_size).astype(np.intp) * column_count + (self.y / cell_size).astype(np.intp))

    def get_ground_at(self, xy: Array) -> float:
        """Returns the ground elevation at about the position `xy`."""
        step = len(self.x) // 20_000 + 1
        return float(self.ground[::step][np.argmin((self.x[::step] - xy[0]) ** 2 + (self.y[::step] - xy[1]) ** 2)])

    def find_in_rectangle(self, frame: Frame, length: float, width: float) -> tuple[Array, Array, Array]:
        """Returns the indices of the points in a rectangle centred on `frame`, and their local coordinates."""
        radius = math.hypot(length, width) / 2
        indices = np.flatnonzero(np.abs(self.x - float(frame.origin[0])) < radius)
        along, across = frame.to_local(self.x[indices], self.y[indices])
        mask = (np.abs(along) < length / 2) & (np.abs(across) < width / 2) & self.is_kept[indices]
        return indices[mask], along[mask], across[mask]

    def displace_terrain(self, offsets: Array) -> None:
        """Raises the ground, and all that stands on it, by (N,) `offsets`."""
        self.z += offsets
        self.ground += offsets

    def cover_points(self, indices: Array, elevations: Array, code: int, keep_overhang: bool = False) -> None:
        """Ends the pulses of the points `indices` on a solid surface of the class `code` at `elevations`.

        With `keep_overhang`, vegetation above the surface stays.
        """
        is_covered = ~(
            keep_overhang & np.isin(self.codes[indices], VEGETATION_CODES) & (self.z[indices] > elevations + 1)
        )
        indices, elevations = indices[is_covered], elevations[is_covered]
        if self.rgb is not None:
            self.rgb[indices] = self.draw_colors(len(indices), code)
        self.is_kept[indices] &= self.is_last_return[indices]
        self.z[indices] = self.generator.normal(elevations, self.roughness)
        self.codes[indices] = self._labels[indices] = code
        self.returns[indices], self.is_lost[indices] = 1, False
        self.intensity[indices] = self.draw_intensity(len(indices))

    def clear(self, mask: Array) -> None:
        """Replaces every object among the points in `mask` with bare ground."""
        indices = np.flatnonzero(mask & (self.codes != AsprsClass.GROUND))
        self.cover_points(indices, self.ground[indices], AsprsClass.GROUND)
        bare_ground = np.flatnonzero((self.codes == AsprsClass.GROUND) & mask)
        self.returns[bare_ground] = 1
        self.intensity[indices] = self.generator.choice(self.intensity[bare_ground], len(indices))

    def add_points(self, xyz: Array, code: int, first_return_fraction: float, quantile: float | None = None) -> None:
        """Adds the points `xyz` that lie within the scene. A fraction are the first of their pulse's two returns."""
        xyz = xyz[((xyz[:, :2] >= 0) & (xyz[:, :2] <= self.size)).all(axis=1)]
        returns = np.ones((len(xyz), 2), np.uint8)
        returns[:, 1] += self.generator.random(len(xyz)) < first_return_fraction
        if code == AsprsClass.LOW_NOISE:
            returns[:, 0] = returns[:, 1]
        rgb = None if self.rgb is None else self.draw_colors(len(xyz), code)
        labels = np.full(len(xyz), code, np.int32)
        self._added.append(Cloud(xyz, rgb, labels, self.draw_intensity(len(xyz), quantile), returns))

    def copy_points(self, indices: Array, elevations: Array, code: int) -> None:
        """Adds copies of the points `indices`, with their attributes, at `elevations` and in the class `code`."""
        xyz = np.column_stack([self.x[indices], self.y[indices], elevations])
        rgb = None if self.rgb is None else self.rgb[indices]
        labels = np.full(len(xyz), code, np.int32)
        self._added.append(Cloud(xyz, rgb, labels, self.intensity[indices], self.returns[indices]))

    def to_cloud(self) -> Cloud:
        cloud = Cloud(np.column_stack([self.x, self.y, self.z]), self.rgb, self._labels, self.intensity, self.returns)
        parts = [cloud.select(np.flatnonzero(self.is_kept & ~self.is_lost)), *self._added]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in cloud.get_arrays()}
        return Cloud(
            arrays["xyz"].astype(np.float64),
            rgb=None if self.rgb is None else arrays["rgb"].clip(0, 255),
            labels=arrays["labels"],
            intensity=arrays["intensity"] if self._has_intensity else None,
            returns=arrays["returns"] if self._has_returns else None,
        )


@compile_kernel
def _interpolate_field(field: Array, rows: Array, columns: Array) -> Array:
    """Interpolates `field` bilinearly at (N,) fractional indices, several times as fast as SciPy does."""
    values = np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        row, column = int(rows[i]), int(columns[i])
        first = field[row, column] + (field[row, column + 1] - field[row, column]) * (columns[i] - column)
        second = field[row + 1, column] + (field[row + 1, column + 1] - field[row + 1, column]) * (columns[i] - column)
        values[i] = first + (second - first) * (rows[i] - row)
    return values
