"""Renders clouds as images with a depth buffer, since a scatter plot of a million points takes many seconds."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pointseg.utils.cloud import Array
from pointseg.utils.system.files import open_atomic_path

_AZIMUTH = math.radians(35)
_ELEVATION = math.radians(42)
_MAX_POINTS = 400_000  # Further points would only occlude each other.


class CloudRenderer:
    """An orthographic view of a cloud from above its minimum-xy corner, rasterised once for any number of colourings.

    Args:
        xyz: (N, 3) coordinates, with z up.
        visible_mask: (N,) whether each point is drawn.
        image_size: The longer side of the image, in pixels.
    """

    def __init__(self, xyz: Array, visible_mask: Array, image_size: int = 600) -> None:
        point_indices = np.flatnonzero(visible_mask)
        point_indices = point_indices[:: len(point_indices) // _MAX_POINTS + 1]
        self._index_buffer = np.full((1, 1), -1)  # The index of the nearest point at each pixel; -1 for background.
        self._shading = np.ones((1, 1))
        if len(point_indices):
            self._rasterize_points(xyz[point_indices] - xyz[point_indices[0]], point_indices, image_size)

    def render_image(self, colors: Array) -> Array:
        """Maps (N, 3) `colors` in [0, 255] to an (H, W, 3) uint8 image with a white background."""
        image = np.full((*self._index_buffer.shape, 3), 255, np.uint8)
        foreground = self._index_buffer >= 0
        image[foreground] = colors[self._index_buffer[foreground]] * self._shading[foreground, None]
        return image

    def _rasterize_points(self, xyz: Array, point_indices: Array, image_size: int) -> None:
        point_count = len(point_indices)
        x, y, z = xyz.T
        right = x * math.cos(_AZIMUTH) - y * math.sin(_AZIMUTH)
        forward = x * math.sin(_AZIMUTH) + y * math.cos(_AZIMUTH)
        down = -forward * math.sin(_ELEVATION) - z * math.cos(_ELEVATION)
        depth = forward * math.cos(_ELEVATION) - z * math.sin(_ELEVATION)
        pixels_per_meter = image_size / (max(np.ptp(right), np.ptp(down)) or 1)
        column, row = (((axis - axis.min()) * pixels_per_meter).astype(int) for axis in (right, down))
        # Splats are wide enough to leave no gaps in a surface.
        splat_size = min(max(round(1.6 * image_size / math.sqrt(point_count)), 2), 8)

        depth_order = np.argsort(depth)
        depth_ranks = np.full((row.max() + 2 * splat_size, column.max() + 2 * splat_size), point_count)
        np.minimum.at(depth_ranks, (row[depth_order], column[depth_order]), np.arange(point_count))
        for axis in (0, 1):
            depth_ranks = np.min([np.roll(depth_ranks, shift, axis) for shift in range(splat_size)], axis=0)
        self._index_buffer = np.append(point_indices[depth_order], -1)[depth_ranks]

        # Eye-dome lighting: darkening the pixels that lie behind their neighbours outlines objects of one colour.
        depths = np.append(depth[depth_order], depth.max())[depth_ranks] * pixels_per_meter
        occlusion = sum(np.clip(depths - np.roll(depths, shift, axis), 0, 30) for shift in (-2, 2) for axis in (0, 1))
        self._shading = 0.45 + 0.55 * np.exp(-occlusion / 40)


def compute_cutaway_mask(xyz: Array) -> Array:
    """Selects the points to render.

    Args:
        xyz: (N, 3) coordinates in metres, with z up.

    Returns:
        (N,) mask that excludes distant outliers and, in a room, the ceiling and the two walls nearest to the camera.
    """
    finite_mask = np.asarray(np.isfinite(xyz).all(axis=1))
    if not finite_mask.any():
        return finite_mask
    lower, upper = np.percentile(xyz[finite_mask][:: len(xyz) // 20_000 + 1], [0.5, 99.5], axis=0)
    extent = upper - lower
    offsets = xyz - lower
    inlier_mask = finite_mask & ((offsets >= -0.2 * extent) & (offsets <= 1.2 * extent)).all(axis=1)
    ceiling_fraction = np.mean(offsets[inlier_mask, 2] > 0.85 * extent[2])
    if ceiling_fraction < 0.1 or extent[2] > 10:  # Not a room.
        return np.asarray(finite_mask & ((offsets >= -extent - 1) & (offsets <= 2 * extent + 1)).all(axis=1))
    wall_mask = (offsets[:, :2] < np.minimum(0.06 * extent[:2], 0.25)).any(axis=1) & (offsets[:, 2] > 0.04 * extent[2])
    visible_mask: Array = inlier_mask & ~wall_mask & (offsets[:, 2] <= 0.95 * extent[2])
    return visible_mask


def plot_images(images: dict[str, Array], title: str, legend: dict[str, tuple[int, int, int]]) -> Figure:
    """Plots a row of images above a legend. No text is parsed as mathtext.

    Args:
        images: An (H, W, 3) image for each panel title.
        title: The figure's title.
        legend: The RGB colour of each class name.
    """
    figure = Figure(figsize=(5 * len(images), 5.4), dpi=100)
    legend_columns = max(int(55 * len(images) / (max(map(len, legend)) + 4)), 1)
    legend_height = min(0.05 + 0.04 * math.ceil(len(legend) / legend_columns), 0.4)
    figure.subplots_adjust(left=0.01, bottom=legend_height, right=0.99, top=0.87, wspace=0.03)
    for axes, (name, image) in zip(figure.subplots(1, len(images), squeeze=False)[0], images.items(), strict=True):
        axes.imshow(image, interpolation="nearest")
        axes.set_title(name, parse_math=False)
        axes.set_axis_off()
    figure.suptitle(title, parse_math=False)
    patches = [Patch(color=tuple(np.divide(color, 255)), label=name) for name, color in legend.items()]
    legend_box = figure.legend(
        handles=patches, loc="lower center", ncols=legend_columns, frameon=False, columnspacing=1, handlelength=1
    )
    for text in legend_box.get_texts():
        text.set_parse_math(False)
    return figure


def save_comparison(
    path: Path, title: str, xyz: Array, colorings: dict[str, Array], legend: dict[str, tuple[int, int, int]]
) -> None:
    """Writes a PNG of the (N, 3) points `xyz` with one panel for each title and (N, 3) colours in `colorings`."""
    renderer = CloudRenderer(xyz, compute_cutaway_mask(xyz), image_size=480)
    figure = plot_images({name: renderer.render_image(colors) for name, colors in colorings.items()}, title, legend)
    with open_atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, pil_kwargs={"compress_level": 2})
