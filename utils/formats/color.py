"""Conversion of colour between the depths that files use: 0-1, 8 bits and 16 bits."""

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError


def convert_to_8bit_color(rgb: Array, source: str, value_range: tuple[int, int] | None = None) -> Array | None:
    """Converts colour to 8 bits. The input depth is inferred once, from the maximum value.

    Args:
        rgb: (N, 3) values in 0-1, 0-255 or 0-65535.
        source: The name of the cloud in error messages.
        value_range: The minimum and maximum of the whole file, if `rgb` is only a part of it.

    Returns:
        (N, 3) uint8, or None if all values are equal or a channel is entirely NaN.
    """
    rgb = rgb.view(np.uint8) if rgb.dtype == np.int8 else rgb
    minimum, maximum = value_range or ((rgb.min(), rgb.max()) if rgb.size else (0, 0))
    if minimum == maximum:
        return None
    if np.isnan(minimum):
        return None if np.isnan(rgb).all(axis=0).any() else convert_to_8bit_color(np.nan_to_num(rgb), source)
    if minimum < 0 or maximum >= 2**16:
        raise InputError(f"{source}: its colours span {minimum:g} to {maximum:g}; expected 0-1, 0-255 or 0-65535")
    if maximum > 255:
        return (rgb.astype(np.uint16, copy=False) >> 8).astype(np.uint8)
    if rgb.dtype.kind == "f":
        rounded = np.empty(rgb.shape, np.uint8)
        np.rint(rgb * 255 if maximum <= 1 else rgb, out=rounded, casting="unsafe")
        return rounded
    return rgb.astype(np.uint8, copy=False)


def convert_to_integer_color(rgb: Array, source: str) -> Array:
    """Returns `rgb` (N, 3) as uint16 if it has more than 8 significant bits, and otherwise as uint8."""
    rgb_8bit = convert_to_8bit_color(rgb, source)
    is_16bit = rgb.max(initial=0) > 255
    if is_16bit and not ((rgb % 256 == 0).all() or (rgb % 257 == 0).all()):
        return np.nan_to_num(rgb).astype(np.uint16)
    if rgb_8bit is not None:
        return rgb_8bit
    return np.nan_to_num(rgb / 256 if is_16bit else rgb).astype(np.uint8)
