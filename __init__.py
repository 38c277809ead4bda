"""Semantic segmentation of point clouds.

Example:
    scan = pointseg.read("scan.laz")
    labels, confidence = pointseg.load("aerial").predict(scan)
    pointseg.write("labelled.laz", scan, labels, confidence)
"""

import importlib
from typing import TYPE_CHECKING

# The module that defines each public name.
_MODULES = {
    "Cloud": "utils.cloud",
    "InputError": "utils.errors",
    "Labelling": "inference.segmenter",
    "Scan": "utils.formats.scan",
    "Segmenter": "inference.segmenter",
    "compare_classifications": "evaluation.comparison",
    "derive_products": "products.derivation",
    "label_files": "inference.files.batch_prediction",
    "load": "inference.segmenter",
    "read": "utils.formats.registry",
    "write": "utils.formats.registry",
}
__all__ = [
    "Cloud",
    "InputError",
    "Labelling",
    "Scan",
    "Segmenter",
    "compare_classifications",
    "derive_products",
    "label_files",
    "load",
    "read",
    "write",
]

if TYPE_CHECKING:
    from pointseg.evaluation.comparison import compare_classifications
    from pointseg.inference.files.batch_prediction import label_files
    from pointseg.inference.segmenter import Labelling, Segmenter, load
    from pointseg.products.derivation import derive_products
    from pointseg.utils.cloud import Cloud
    from pointseg.utils.errors import InputError
    from pointseg.utils.formats.registry import read, write
    from pointseg.utils.formats.scan import Scan
else:

    def __getattr__(name: str) -> object:
        """Imports the interface on first use, so that `--help` starts quickly."""
        if name in _MODULES:
            return getattr(importlib.import_module(f"pointseg.{_MODULES[name]}"), name)
        raise AttributeError(f"module 'pointseg' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
