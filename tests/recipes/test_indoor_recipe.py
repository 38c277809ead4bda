"""The crops that the recipe of `indoor` trains on."""

import importlib.util
import itertools

import numpy as np
from support import require_dependency

from pointseg.models.spec import ModelSpec
from recipes.indoor import design, scan_pool


def test_pool_reuses_scans_and_yields_crops_for_the_specification(monkeypatch):
    require_dependency(importlib.util.find_spec("embreex"), "needs the recipes extra")
    scans, generate_scan = [], scan_pool.generate_storey_scan
    monkeypatch.setattr(scan_pool, "generate_storey_scan", lambda *args: scans.append(args) or generate_scan(*args))
    spec = ModelSpec.from_json(design.create_spec().to_json())
    crops = list(itertools.islice(scan_pool.ScanPool({}, spec, crops_per_scan=9)(np.random.default_rng(0)), 7))
    features, labels = map(np.stack, zip(*crops, strict=True))
    assert len(scans) == 5
    assert features.shape == (7, design.CROP_VOXEL_COUNT, len(spec.channels) + 3)
    assert np.isfinite(features).all()
    heights = design.VOXEL_SIZE * features[..., spec.channels.index("floor_level_4")]
    assert abs(np.median(heights[labels == spec.dataset.classes.index("floor")])) < 0.05
    assert np.median(heights[labels == spec.dataset.classes.index("ceiling")]) > 2
