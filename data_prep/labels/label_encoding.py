"""Converts the codes in files to the labels of the loss. A label stands for the set of classes that count as right."""

import dataclasses
import functools
import math
from collections.abc import Iterable

import numpy as np

from pointseg.data_prep.labels.class_mapping import AmbiguousCode
from pointseg.data_prep.labels.class_schema import ClassSchema
from pointseg.utils.asprs import NOISE_CODES, VEGETATION_CODES, AsprsClass
from pointseg.utils.cloud import UNLABELLED, Array

type CodeSet = frozenset[int]

_LEVEL_CODES = frozenset({AsprsClass.GROUND, AsprsClass.WATER, AsprsClass.RAIL, AsprsClass.ROAD})
_LOW_OBJECT_CODES = frozenset({AsprsClass.OTHER, *VEGETATION_CODES})
# The classes that a producer who does not distinguish them leaves under these codes. Other codes may be any object.
_SUBSUMED_CODES: dict[int, set[int]] = {
    AsprsClass.GROUND: {*_LEVEL_CODES, AsprsClass.BRIDGE},
    AsprsClass.WATER: set(),
    AsprsClass.LOW_NOISE: set(),
    AsprsClass.HIGH_NOISE: set(),
}
# Heights above the labelled ground, in metres.
_MAX_LOW_NOISE_HEIGHT = -1.0
_MIN_VEGETATION_HEIGHT = 0.2  # Below it, producers disagree about what is ground.
_MIN_OBJECT_HEIGHT = 0.6
_MAX_VEHICLE_HEIGHT = 3.0
_MIN_HIGH_NOISE_HEIGHT = 60.0


@dataclasses.dataclass(frozen=True)
class LabelEncoding:
    """The labels are one for each class, one for each ambiguous code, and then any further sets of classes.

    Attributes:
        schema: The model's classes.
        ambiguous_codes: The codes that the user declared to mean one of several classes.
        ignored_codes: Codes that are unlabelled even if they are classes.
        inherited_codes: The classes that a fine-tuned model keeps from its parent; empty for any other model.
        absent_codes: Those of them that the files do not label. Their points may have another class's code.
    """

    schema: ClassSchema
    ambiguous_codes: tuple[AmbiguousCode, ...] = ()
    ignored_codes: CodeSet = frozenset()
    inherited_codes: CodeSet = frozenset()
    absent_codes: CodeSet = frozenset()

    @property
    def label_sets(self) -> Array:
        """The (labels, classes) mask of the classes that each label allows."""
        return np.array([[code in code_set for code in self.schema.codes] for code_set in self._code_sets])

    @property
    def uses_heights(self) -> bool:
        """Whether `encode_codes` reads heights: an inherited ASPRS class must not learn a producer's conventions."""
        return self.schema.asprs and bool(self.inherited_codes)

    @property
    def excluded_noise_codes(self) -> tuple[int, ...]:
        """The codes whose points take no part in any feature: ASPRS noise that the model does not learn."""
        learned_codes = {*self.schema.codes, *dict(self.schema.merged)} - self.ignored_codes
        learned_codes |= {entry.code for entry in self.ambiguous_codes}
        return tuple(code for code in NOISE_CODES if self.schema.asprs and code not in learned_codes)

    def encode_codes(
        self, codes: Array, ambiguous_codes: Iterable[AmbiguousCode] = (), heights: Array | None = None
    ) -> Array:
        """Returns the (N,) int32 labels of real points, or UNLABELLED.

        Args:
            codes: (N,) codes in the file.
            ambiguous_codes: The entries of `self.ambiguous_codes` that apply to the file.
            heights: (N,) metres above the labelled ground, if `uses_heights` and the file has ground.
        """
        labels = self.schema.to_indices(codes)
        if heights is not None:
            class_indices = labels.copy()
            for code, bands in self._height_bands.items():
                mask = class_indices == self.schema.codes.index(code)
                band_labels = np.array([self._find_label(code_set) for code_set in bands.values()])
                labels[mask] = band_labels[np.searchsorted(list(bands), heights[mask])]
        labels[np.isin(codes, list(self.ignored_codes))] = UNLABELLED
        for entry in ambiguous_codes:
            is_class_label = self.inherited_codes and entry.code in self._exact_codes
            offset_label = self.schema.num_classes + self.ambiguous_codes.index(entry)
            labels[codes == entry.code] = self.schema.codes.index(entry.code) if is_class_label else offset_label
        return labels

    def encode_simulated_codes(self, codes: Array) -> Array:
        """Returns the labels of simulated points with (N,) ASPRS `codes`, which no merge or ambiguity applies to."""
        labels = np.full(len(codes), UNLABELLED, np.int32)
        for code, code_set in self._simulated_sets.items():
            labels[codes == code] = self._find_label(code_set)
        return labels

    @functools.cached_property
    def _code_sets(self) -> list[CodeSet]:
        code_sets = [self._get_class_set(code) for code in self.schema.codes]
        code_sets += [frozenset(entry.class_codes) for entry in self.ambiguous_codes]
        band_sets = [code_set for bands in self._height_bands.values() for code_set in bands.values()]
        further_sets = dict.fromkeys([*band_sets, *self._simulated_sets.values()])
        return code_sets + [code_set for code_set in further_sets if code_set and code_set not in code_sets]

    @property
    def _exact_codes(self) -> set[int]:
        """The codes that the user declared to mean only their own class, as in `--ambiguous_codes=5:5`."""
        return {entry.code for entry in self.ambiguous_codes if not entry.scope and entry.class_codes == (entry.code,)}

    @property
    def _object_codes(self) -> CodeSet:
        return frozenset(self.schema.codes) - _LEVEL_CODES - set(NOISE_CODES)

    def _get_class_set(self, code: int) -> CodeSet:
        """Returns the classes that a real point with the class code `code` may have."""
        if code not in self.inherited_codes - self.absent_codes - self._exact_codes:
            return frozenset({code})
        subsumed_codes = _SUBSUMED_CODES.get(code, self._object_codes) if self.schema.asprs else self.absent_codes
        return self.absent_codes.intersection(subsumed_codes) | {code}

    @functools.cached_property
    def _height_bands(self) -> dict[int, dict[float, CodeSet]]:
        """For each class whose code is unreliable: the upper bound of each band of height, and the band's classes."""
        if not self.uses_heights:
            return {}
        other_codes = self._get_class_set(AsprsClass.OTHER)
        bands: dict[int, dict[float, Iterable[int]]] = {
            AsprsClass.OTHER: {
                _MAX_LOW_NOISE_HEIGHT: (),
                _MIN_OBJECT_HEIGHT: _LEVEL_CODES | _LOW_OBJECT_CODES,
                _MAX_VEHICLE_HEIGHT: other_codes | _LOW_OBJECT_CODES,
                _MIN_HIGH_NOISE_HEIGHT: self._object_codes,
                math.inf: (),
            }
        }
        for code in VEGETATION_CODES:
            bands[code] = {
                _MAX_LOW_NOISE_HEIGHT: (),
                _MIN_VEGETATION_HEIGHT: (AsprsClass.GROUND, code),
                math.inf: self._get_class_set(code),
            }
        for code in NOISE_CODES:  # Producers also give these codes to redundant points on real surfaces.
            bands[code] = {
                _MAX_LOW_NOISE_HEIGHT: (AsprsClass.LOW_NOISE,),
                _MIN_HIGH_NOISE_HEIGHT: (),
                math.inf: (AsprsClass.HIGH_NOISE,),
            }
        return {
            code: {bound: frozenset(self.schema.codes).intersection(codes) for bound, codes in code_bands.items()}
            for code, code_bands in bands.items()
            if code in self.inherited_codes
        }

    @functools.cached_property
    def _simulated_sets(self) -> dict[int, CodeSet]:
        """The simulations know no class for roads, so their ground may be one."""
        if not self.schema.asprs:
            return {}
        code_sets = {code: frozenset({code}) for code in self.schema.codes}
        if AsprsClass.GROUND in code_sets and AsprsClass.ROAD in code_sets:
            code_sets[AsprsClass.GROUND] |= {AsprsClass.ROAD}
        return code_sets

    def _find_label(self, code_set: CodeSet) -> int:
        return self._code_sets.index(code_set) if code_set else UNLABELLED
