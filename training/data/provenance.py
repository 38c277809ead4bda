"""The description of the training data in a model's `training` record.

Evaluation reads the split from it, and prediction validates a scan's scale against its statistics.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.features.groups import BASE_CHANNELS
from pointseg.data_prep.planning.training_files import TRAINING_FILES_KEY
from pointseg.utils.cloud import Array

_HEIGHT_SAMPLE_BLOCK_COUNT = 16


def describe_clouds(
    names: list[str],
    plan_json: dict[str, Any],
    held_out_regions: dict[str, Any],
    fingerprints: Mapping[str, list[float]],
) -> dict[str, Any]:
    """Describes the training files `names`.

    Args:
        plan_json: A serialized `DatasetPlan`, or a manifest that contains one.
        held_out_regions: Serialized, by file name.
        fingerprints: Each file's serialized `ContentFingerprint`, or none for data of release 0.1.0.
    """
    record = {
        "rooms": names,
        "held_out_regions": held_out_regions,
        "label_field": plan_json["reading"]["label_field"],
        "height_range": [0.0, plan_json["height"]],
        "points_per_m2": plan_json["points_per_m2"],
    }
    if fingerprints:
        record[TRAINING_FILES_KEY] = [
            {"fingerprint": fingerprints[name], "held_out_region": held_out_regions.get(name)} for name in names
        ]
    return record


def describe_rooms(names: list[str], store: BlockStore, block_indices: Array) -> dict[str, Any]:
    """Describes the S3DIS training rooms `names`, whose blocks in `store` are `block_indices`."""
    positions = np.unique(np.linspace(0, len(block_indices) - 1, _HEIGHT_SAMPLE_BLOCK_COUNT).astype(int))
    features, _ = store.read(block_indices[positions], store.num_point, len(BASE_CHANNELS))
    heights = features[..., BASE_CHANNELS.index("z")]
    summaries = store.manifest.get("rooms", {})
    densities = [summaries[name]["points_per_m2"] for name in names if name in summaries]
    return {
        "rooms": names,
        "height_range": [round(float(heights.min()), 3), round(float(np.percentile(heights.max(axis=1), 75)), 3)],
        "points_per_m2": float(np.median(densities)) if densities else None,
    }
