"""Random functions of position, for textures, holes and distortions."""

import numpy as np

from pointseg.utils.cloud import Array

_WAVE_COUNT = 8
_TABLE_SIZE = 2**12
_HASH_FACTORS = (1, 157, 2731)


def draw_smooth_noise(xyz: Array, wavelength: float, channel_count: int, generator: np.random.Generator) -> Array:
    """Returns (N, channel_count) sums of plane waves of about `wavelength` metres, with mean 0 and variance 1."""
    wave_vectors = generator.normal(0, 2 * np.pi / wavelength / np.sqrt(3), (3, _WAVE_COUNT)).astype(np.float32)
    phases = generator.uniform(0, 2 * np.pi, _WAVE_COUNT).astype(np.float32)
    weights = generator.normal(size=(_WAVE_COUNT, channel_count))
    weights *= np.sqrt(2) / np.linalg.norm(weights, axis=0)
    return np.asarray(np.sin(xyz @ wave_vectors + phases) @ weights.astype(np.float32))


def draw_cell_noise(positions: Array, channel_count: int, generator: np.random.Generator) -> Array:
    """Returns (N, channel_count) standard normal values that are constant in each unit cube of `positions` (N, 3)."""
    table = generator.standard_normal((_TABLE_SIZE, channel_count), np.float32)
    cells = np.floor(positions + generator.random(3, np.float32)) @ np.array(_HASH_FACTORS, np.float32)
    return table.take(cells.astype(np.int32) & (_TABLE_SIZE - 1), axis=0)
