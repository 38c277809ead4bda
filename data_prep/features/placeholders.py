"""Removes the attributes that a converter filled in because its format requires them."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from pointseg.utils.cloud import Cloud

if TYPE_CHECKING:  # The scale check imports this module, and must not load Numba and SciPy.
    from pointseg.data_prep.features.prepared_cloud import PreparedCloud

_MAX_FLAG_VALUE_COUNT = 2


def find_placeholders(cloud: Cloud) -> list[str]:
    """Returns the attributes of `cloud` that no sensor measured: returns all 1 of 1, and a flag kept as intensity.

    A network would read the former as evidence that there is no vegetation.
    """
    names = []
    if cloud.returns is not None and cloud.returns.max(initial=0) <= 1:
        names.append("returns")
    # The first points settle it for a real intensity, without sorting the others.
    if (intensity := cloud.intensity) is not None and all(
        len(np.unique(values)) <= _MAX_FLAG_VALUE_COUNT for values in (intensity[:1000], intensity)
    ):
        names.append("intensity")
    return names


def remove_placeholders(cloud: PreparedCloud) -> PreparedCloud:
    """Returns `cloud` without such attributes. For a region of a file, the file's global sample decides."""
    global_sample = cloud.global_sample
    changes: dict[str, Any] = dict.fromkeys(find_placeholders(global_sample.sample if global_sample else cloud.source))
    if global_sample:
        global_sample = dataclasses.replace(global_sample, sample=dataclasses.replace(global_sample.sample, **changes))
    return dataclasses.replace(cloud, source=dataclasses.replace(cloud.source, **changes), global_sample=global_sample)
