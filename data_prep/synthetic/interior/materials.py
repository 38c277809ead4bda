"""Surface materials, and random draws of the common kinds."""

import colorsys
from typing import NamedTuple

from pointseg.data_prep.synthetic.interior.sampler import Sampler


class Material(NamedTuple):
    """The appearance of a part, and its effect on a scanner. Colours are in [0, 1]."""

    red: float
    green: float
    blue: float
    contrast: float = 0.02  # The standard deviation of the texture's relative brightness.
    chroma: float = 0.0  # The standard deviation of the texture in each colour channel.
    horizontal_frequency: float = 8.0  # Texture cells per metre.
    vertical_frequency: float = 8.0
    emission: float = 0.0  # The fraction of the colour that is independent of the lighting.
    roughness: float = 0.0  # The standard deviation of smooth displacements, in metres.
    dropout: float = 0.0  # The fraction of the surface that gives no return.


LAMP = Material(1.0, 1.0, 0.98, emission=0.95, roughness=0.004)


def _convert_hsv(hue: float, saturation: float, value: float) -> Material:
    return Material(*colorsys.hsv_to_rgb(hue % 1, saturation, value))


def draw_white(sampler: Sampler) -> Material:
    return _convert_hsv(sampler.gauss(0.12, 0.04), sampler.uniform(0, 0.14), sampler.uniform(0.72, 0.92))


def draw_pastel(sampler: Sampler) -> Material:
    return _convert_hsv(sampler.gauss(0.13, 0.15), sampler.uniform(0.1, 0.35), sampler.uniform(0.65, 0.9))


def draw_gray(sampler: Sampler) -> Material:
    return _convert_hsv(sampler.random(), sampler.uniform(0, 0.1), sampler.uniform(0.25, 0.7))


def draw_black(sampler: Sampler) -> Material:
    material = _convert_hsv(sampler.random(), sampler.uniform(0, 0.25), sampler.uniform(0.06, 0.25))
    return material._replace(contrast=0.2, dropout=sampler.uniform(0, 0.12), roughness=0.003)


def draw_color(sampler: Sampler) -> Material:
    return _convert_hsv(sampler.random(), sampler.uniform(0.1, 0.75), sampler.uniform(0.25, 0.85))


def draw_wood(sampler: Sampler) -> Material:
    material = _convert_hsv(sampler.gauss(0.08, 0.017), sampler.uniform(0.25, 0.65), sampler.triangular(0.2, 0.9, 0.75))
    return material._replace(contrast=sampler.uniform(0.02, 0.08))


def draw_paint(sampler: Sampler) -> Material:
    """Returns a wall's finish: usually off-white paint, and sometimes a colour, wood, wallpaper or masonry."""
    material = sampler.draw_key({draw_white: 13, draw_pastel: 3, draw_color: 1.2, draw_gray: 1.2, draw_wood: 0.7})(
        sampler
    )
    if sampler.draw_bool(0.1):
        return material._replace(contrast=sampler.uniform(0.04, 0.14), roughness=sampler.uniform(0, 0.003))
    return material._replace(contrast=sampler.uniform(0, 0.015))


def draw_laminate(sampler: Sampler) -> Material:
    """Returns the finish of a table, a cabinet or a door."""
    return sampler.draw_key({draw_wood: 11, draw_white: 4, draw_gray: 2.5, draw_black: 1.5, draw_color: 1})(sampler)


def draw_metal(sampler: Sampler) -> Material:
    return sampler.draw_key({draw_gray: 2, draw_black: 2, draw_white: 1})(sampler)


def draw_fabric(sampler: Sampler) -> Material:
    material = sampler.draw_key({draw_black: 4, draw_color: 4, draw_gray: 2, draw_wood: 1.5, draw_white: 1})(sampler)
    return material._replace(contrast=sampler.uniform(0.03, 0.2), roughness=sampler.uniform(0.002, 0.008))


def draw_flooring(sampler: Sampler) -> Material:
    material = sampler.draw_key({draw_gray: 5, draw_wood: 4, draw_white: 2, draw_color: 2, draw_black: 0.5})(sampler)
    frequency = sampler.draw_log_uniform(1.6, 25)
    return material._replace(contrast=sampler.draw_log_uniform(0.01, 0.15), horizontal_frequency=frequency, dropout=0)


def draw_print(sampler: Sampler) -> Material:
    """Returns a patterned surface, such as a poster, a rug or a package."""
    frequency = sampler.draw_log_uniform(4, 25)
    return sampler.draw_key({draw_white: 3, draw_color: 3, draw_gray: 2})(sampler)._replace(
        contrast=sampler.uniform(0.06, 0.35),
        chroma=sampler.uniform(0, 0.1),
        horizontal_frequency=frequency,
        vertical_frequency=frequency * sampler.uniform(0.6, 1.6),
    )


def draw_book_spines(sampler: Sampler) -> Material:
    return draw_print(sampler)._replace(contrast=0.4, horizontal_frequency=28, vertical_frequency=3, roughness=0.008)


def draw_item_material(sampler: Sampler) -> Material:
    weights = {draw_print: 3, draw_black: 3, draw_white: 3, draw_color: 2, draw_gray: 1.5, draw_wood: 1.5}
    return sampler.draw_key(weights)(sampler)


def draw_glass(sampler: Sampler) -> Material:
    """Returns a pane as scans reconstruct it: an uneven surface with holes, in the colours of the view through it."""
    value = sampler.uniform(0.6, 1) if sampler.draw_bool(0.8) else sampler.uniform(0.1, 0.6)
    return _convert_hsv(sampler.gauss(0.58, 0.05), sampler.uniform(0, 0.45), value)._replace(
        contrast=sampler.uniform(0.03, 0.25),
        chroma=sampler.uniform(0, 0.04),
        horizontal_frequency=sampler.uniform(2, 12),
        vertical_frequency=sampler.uniform(2, 12),
        emission=sampler.uniform(0.4, 0.9),
        roughness=sampler.draw_log_uniform(0.003, 0.018),
        dropout=max(sampler.uniform(-0.7, 0.6), 0),
    )
