"""Morphological filters of masks and images. Results within the filter's radius of an array's edge are approximate."""

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.system.jit import compile_kernel


def dilate_mask(mask: Array, radius: int, rounded: bool = False) -> Array:
    """Dilates `mask` (H, W) by a square, or by an octagon if `rounded`, that extends `radius` cells from its centre."""
    diamond_radius = round(0.59 * radius) if rounded else 0
    square_radius = radius - diamond_radius
    result = mask.copy()
    for view in (result, result.T):
        applied_radius = 0
        while applied_radius < square_radius:
            shift = min(applied_radius + 1, square_radius - applied_radius)
            view[shift:] |= view[:-shift].copy("K")
            view[:-shift] |= view[shift:].copy("K")
            applied_radius += shift
    for _ in range(diamond_radius):
        source = result.copy()
        for view, source_view in ((result, source), (result.T, source.T)):
            view[1:] |= source_view[:-1]
            view[:-1] |= source_view[1:]
    return result


def erode_mask(mask: Array, radius: int, rounded: bool = False) -> Array:
    """Erodes `mask` by the shape of `dilate_mask`."""
    return ~dilate_mask(~mask, radius, rounded)


def close_mask(mask: Array, radius: int, rounded: bool = False) -> Array:
    """Fills the gaps of `mask` that the shape of `dilate_mask` does not fit into."""
    return erode_mask(dilate_mask(mask, radius, rounded), radius, rounded)


def open_image(image: Array) -> Array:
    """Returns the grey-scale opening of `image` (H, W) by 2 x 2 cells, which levels ridges that are one cell wide."""
    padded = np.pad(image, 1, "edge")
    eroded = np.minimum(padded[1:], padded[:-1])
    eroded = np.minimum(eroded[:, 1:], eroded[:, :-1])
    opened = np.maximum(eroded[1:], eroded[:-1])
    return np.asarray(np.maximum(opened[:, 1:], opened[:, :-1]))


@compile_kernel
def flood_fill(mask: Array, seeds: Array) -> Array:
    """Returns the 8-connected components of `mask` (H, W) that contain a cell of `seeds` (H, W)."""
    height, width = mask.shape
    filled = np.zeros((height, width), np.bool_)
    stack = np.empty(height * width, np.int64)
    stack_size = 0
    for row in range(height):
        for column in range(width):
            if mask[row, column] and seeds[row, column]:
                filled[row, column] = True
                stack[stack_size] = row * width + column
                stack_size += 1
    while stack_size:
        stack_size -= 1
        center_row, center_column = divmod(stack[stack_size], width)
        for row in range(max(center_row - 1, 0), min(center_row + 2, height)):
            for column in range(max(center_column - 1, 0), min(center_column + 2, width)):
                if mask[row, column] and not filled[row, column]:
                    filled[row, column] = True
                    stack[stack_size] = row * width + column
                    stack_size += 1
    return filled


@compile_kernel
def fill_with_median(image: Array, min_pit_depth: float) -> Array:
    """Replaces empty cells and pits of `image` (H, W) by the lower median of their non-empty neighbours.

    A negative value marks an empty cell. A pit is more than `min_pit_depth` below all but one of those neighbours.
    """
    height, width = image.shape
    result = image.copy()
    sorted_values = np.empty(9, image.dtype)
    for row in range(1, height - 1):
        for column in range(1, width - 1):
            value = image[row, column]
            count = higher_count = 0
            for other_row in range(row - 1, row + 2):
                for other_column in range(column - 1, column + 2):
                    count += image[other_row, other_column] >= 0
                    higher_count += image[other_row, other_column] > value + min_pit_depth
            if not count or (value >= 0 and higher_count < max(count - 2, 5)):
                continue
            count = 0
            for other_row in range(row - 1, row + 2):
                for other_column in range(column - 1, column + 2):
                    if image[other_row, other_column] >= 0:
                        index = count
                        while index and sorted_values[index - 1] > image[other_row, other_column]:
                            sorted_values[index] = sorted_values[index - 1]
                            index -= 1
                        sorted_values[index] = image[other_row, other_column]
                        count += 1
            result[row, column] = sorted_values[(count - 1) // 2]
    return result
