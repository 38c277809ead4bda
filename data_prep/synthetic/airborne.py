"""Simulates an airborne laser scanner with vertical pulses and up to two returns."""

import numpy as np

from pointseg.data_prep.synthetic.village_scene import PLOT_SIZE, VerticalProfile, generate_village
from pointseg.utils.asprs import AsprsClass
from pointseg.utils.cloud import Array, Cloud

_RANGE_STDDEV = 0.02  # Metres.
_CANOPY_TRANSMITTANCE = 0.6  # The fraction of pulses in a crown that also return from the surface below it.
_FOLIAGE_REFLECTANCE = 0.4


def generate_airborne_scene(plots: int = 6, density: float = 8.0, seed: int = 0) -> Cloud:
    """Returns a scan of a random village in metres, with ASPRS codes, intensity and returns.

    Args:
        plots: The number of 24 m plots along each side.
        density: Pulses per square metre.
        seed: Seed of the scene and the scan.
    """
    generator = np.random.default_rng(seed)
    pulse_xy = generator.random((int(density * (plots * PLOT_SIZE) ** 2), 2)) * plots * PLOT_SIZE
    scene = generate_village(plots, generator)
    return simulate_returns(pulse_xy, scene.compute_profile(pulse_xy), generator)


def simulate_returns(pulse_xy: Array, profile: VerticalProfile, generator: np.random.Generator) -> Cloud:
    """Returns the points of pulses at `pulse_xy` (N, 2): from inside a crown of `profile`, its surface, or both."""
    pulse_count = len(pulse_xy)
    hits_canopy = profile.canopy_z > profile.surface_z
    hits_surface = ~hits_canopy | (generator.random(pulse_count) < _CANOPY_TRANSMITTANCE)
    penetration = generator.exponential(1.0, pulse_count)
    foliage_z = np.maximum(profile.canopy_z - penetration, (profile.canopy_z + profile.surface_z) / 2)

    pulse_indices = np.concatenate([np.flatnonzero(hits_canopy), np.flatnonzero(hits_surface)])
    is_foliage = np.arange(len(pulse_indices)) < hits_canopy.sum()
    return_counts = (1 + (hits_canopy & hits_surface))[pulse_indices]
    z = generator.normal(
        np.where(is_foliage, foliage_z[pulse_indices], profile.surface_z[pulse_indices]), _RANGE_STDDEV
    )
    reflectance = np.where(is_foliage, _FOLIAGE_REFLECTANCE, profile.reflectance[pulse_indices])
    intensity = reflectance / return_counts * generator.lognormal(0, 0.2, len(pulse_indices))
    return Cloud(
        np.column_stack([pulse_xy[pulse_indices], z]).round(3),
        labels=np.where(is_foliage, AsprsClass.HIGH_VEGETATION.value, profile.codes[pulse_indices]),
        intensity=(1000 * intensity).astype(np.uint16),
        returns=np.column_stack([np.where(is_foliage, 1, return_counts), return_counts]).astype(np.uint8),
    )
