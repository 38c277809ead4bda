"""Writing a LAS or LAZ file that differs from its source only in its classes and the added dimensions."""

import logging
import os
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.las.building import count_points_by_return, upgrade_metadata, upgrade_records
from pointseg.utils.formats.las.compression import CopcEncoder, LazEncoder, PointEncoder
from pointseg.utils.formats.las.copc import INDEX_KEYS, update_hierarchy
from pointseg.utils.formats.las.extra_bytes import (
    MAX_NAME_LENGTH,
    ExtraDimension,
    convert_to_storable_type,
    create_dimension,
    make_unique_name,
    store_dimensions,
)
from pointseg.utils.formats.las.header import COMPRESSED_BIT, FIRST_EXTENDED_FORMAT
from pointseg.utils.formats.las.reader import LASZIP_KEY, LasMetadata
from pointseg.utils.formats.records import Columns, append_fields

# Confidence is stored as one byte, in multiples of this. Finer steps are mostly noise, which LAZ cannot compress.
CONFIDENCE_STEP = 0.05
# These descriptions are stored in files. They distinguish the dimensions that pointseg added from a vendor's.
_CONFIDENCE_DESCRIPTION = "Probability of the class"
_ADDED_DESCRIPTION = "Added by pointseg"
_ALTERNATIVE_NAME_PREFIX = "pointseg_"

_MAX_CODE = 255
_MAX_LEGACY_CODE = 31  # Also the mask of the class within its byte, whose other bits are flags.
_EXTENDED_WAVEFORM_FORMATS = (9, 10)
# Bounds the copy of the records, and still gives 40 LAZ chunks to compress in parallel.
_BATCH_POINT_COUNT = 2_000_000

_logger = logging.getLogger(__name__)


class LasWriter:
    """Writes the points of one source file, in one or more consecutive parts.

    Args:
        file: The seekable output, at offset 0.
        source: The metadata of the source.
        path: The name of the source in messages.
        added: The columns added to the first part. All parts must have the same names and types.
        max_code: The highest label of all parts. It determines whether the point format must be upgraded.
        compress: Whether to write LAZ. A compressed COPC source stays COPC.
    """

    def __init__(
        self, file: BinaryIO, source: LasMetadata, path: Path, added: Columns, max_code: int, compress: bool
    ) -> None:
        if max_code > _MAX_CODE:
            raise InputError(f"{path}: LAS cannot hold class {max_code}, above {_MAX_CODE}; write .ply or .txt")
        self._file = file
        self._path = path
        self._source = self._target = source
        if max_code > _MAX_LEGACY_CODE and source.header.point_format_id < FIRST_EXTENDED_FORMAT:
            self._target = upgrade_metadata(source, path)
            format_id = self._target.header.point_format_id
            _logger.warning("%s: written as LAS 1.4, point format %d, to hold class %d", path, format_id, max_code)
        self._header = self._target.header.copy()
        self._counts_by_return = np.zeros_like(self._header.fields["counts_by_return"])
        self._scanner_channels: set[int] = set()
        self._has_wave_packets = False

        self._dropped_names = _find_outdated_dimensions(self._target, added)
        dimensions = [item for item in self._target.extra_dimensions.values() if item.name not in self._dropped_names]
        self._added_dimensions = _create_added_dimensions(self._target, dimensions, added, path)
        dimensions += self._added_dimensions.values()
        store_dimensions(self._header, dimensions, path)
        self._encoder = self._start_point_data(sum(item.dtype.itemsize for item in dimensions), compress)

    def write_points(self, records: Array, added: Columns) -> None:
        """Appends `records` (N,) of the source, with the (N,) `added` columns. Neither is modified."""
        if self._header.is_compressed and self._source.header.point_format_id in _EXTENDED_WAVEFORM_FORMATS:
            self._require_lossless_compression(records)
        for start in range(0, len(records), _BATCH_POINT_COUNT):
            batch = slice(start, start + _BATCH_POINT_COUNT)
            self._encoder.write(self._build_records(records[batch], {name: added[name][batch] for name in added}))

    def finish_file(self) -> None:
        """Writes what follows the points, then rewrites the header with its final counts and offsets."""
        self._encoder.finish_point_data()
        self._update_point_counts()
        end_offset = self._file.seek(0, os.SEEK_END)
        if self._header.evlrs or self._source.header.evlrs:
            self._header.fields["evlr_offset"] = end_offset if self._header.evlrs else 0
        if isinstance(self._encoder, CopcEncoder) and self._source.octree:
            update_hierarchy(self._header, self._source.octree, self._encoder.chunk_table)
        self._file.write(self._header.encode_evlrs())
        self._file.seek(0)
        self._file.write(self._header.encode_preamble())

    def _start_point_data(self, extra_byte_count: int, compress: bool) -> PointEncoder:
        """Writes a provisional header of the final size, and returns the encoder of the points that follow it."""
        header = self._header
        format_id = header.point_format_id
        header.fields["record_size"] = self._target.point_format.size + extra_byte_count
        header.fields["point_format"] = format_id | (COMPRESSED_BIT if compress else 0)
        octree = self._target.octree if compress else None
        if octree is None:
            header.remove_records(*INDEX_KEYS)
        if not compress:
            header.remove_records(LASZIP_KEY)
            self._file.write(header.encode_preamble())
            return PointEncoder(self._file)
        laszip_vlr = lazrs.LazVlr.new_for_compression(format_id, extra_byte_count, octree is not None)
        header.set_vlr(LASZIP_KEY, laszip_vlr.record_data(), b"http://laszip.org")
        self._file.write(header.encode_preamble())
        if octree is None:
            return LazEncoder(self._file, laszip_vlr)
        return CopcEncoder(self._file, laszip_vlr, octree.point_counts)

    def _require_lossless_compression(self, records: Array) -> None:
        """Refuses wave packets from several scanner channels, which lazrs 0.8 compresses to wrong values."""
        points = laspy.PackedPointRecord(records, self._source.point_format)
        self._scanner_channels.update(np.unique(np.asarray(points["scanner_channel"])).tolist())
        self._has_wave_packets |= bool(records["wavepacket_index"].any() or records["wavepacket_size"].any())
        if self._has_wave_packets and len(self._scanner_channels) > 1:
            raise InputError(
                f"{self._path}: has wave packets from {len(self._scanner_channels)} scanner channels, which LAZ "
                "compression would corrupt; write .las instead"
            )

    def _build_records(self, records: Array, added: Columns) -> Array:
        if self._target is not self._source:
            records = upgrade_records(records, self._source, self._target)
            self._counts_by_return += count_points_by_return(records, self._target)
        columns = {item.name: _encode_values(name, added[name]) for name, item in self._added_dimensions.items()}
        output = append_fields(records, columns, self._dropped_names)
        if "label" in added:
            codes = np.maximum(added["label"], 0).astype(np.uint8)
            if self._header.point_format_id >= FIRST_EXTENDED_FORMAT:
                output["classification"] = codes
            else:
                output["raw_classification"] = output["raw_classification"] & ~np.uint8(_MAX_LEGACY_CODE) | codes
        return output

    def _update_point_counts(self) -> None:
        """Fills in the 64-bit counts where the source lacks them. Counts that were correct do not change."""
        fields = self._header.fields
        point_count = self._source.point_count
        if self._target is not self._source:
            fields["counts_by_return"] = self._counts_by_return
        elif fields["point_count"] != point_count and not fields["counts_by_return"].any():
            fields["counts_by_return"][:5] = fields["legacy_counts_by_return"]
        fields["point_count"] = point_count
        if fields["legacy_point_count"]:
            fields["legacy_point_count"] = point_count if point_count < 2**32 else 0


def is_confidence_dimension(dimension: ExtraDimension) -> bool:
    """Returns whether pointseg wrote `dimension` as its confidence, whatever its name and type."""
    return dimension.description == _CONFIDENCE_DESCRIPTION


def _find_outdated_dimensions(metadata: LasMetadata, added: Columns) -> list[str]:
    """Returns the names of the dimensions from an earlier run of pointseg that `added` supersedes."""
    replaces_confidence = "confidence" in added or "label" in added  # It describes the labels of its own run.
    added_names = {*added, *((_ALTERNATIVE_NAME_PREFIX + name)[:MAX_NAME_LENGTH] for name in added)}
    return [
        name
        for name, dimension in metadata.extra_dimensions.items()
        if (replaces_confidence and is_confidence_dimension(dimension))
        or (dimension.description == _ADDED_DESCRIPTION and name in added_names)
    ]


def _create_added_dimensions(
    metadata: LasMetadata, kept_dimensions: list[ExtraDimension], added: Columns, path: Path
) -> dict[str, ExtraDimension]:
    """Returns a dimension for each column of `added` except the label. A name that is in use gets a prefix."""
    standard_names = (*metadata.point_format.dimension_names, *metadata.point_format.dtype().names)
    existing_names = {*standard_names, *(dimension.name for dimension in kept_dimensions)}
    dimensions = {}
    for name, values in added.items():
        if name == "label":
            continue
        stored_name = name
        if name.lower() in map(str.lower, existing_names):  # PDAL's dimension names are case-insensitive.
            stored_name = make_unique_name(_ALTERNATIVE_NAME_PREFIX + name, existing_names)
            _logger.warning("%s: its own %s is kept; the new one is named %s", path, name, stored_name)
        existing_names.add(stored_name)
        dtype = _encode_values(name, values[:0]).dtype
        if name == "confidence":
            dimensions[name] = create_dimension(stored_name, dtype, _CONFIDENCE_DESCRIPTION, CONFIDENCE_STEP)
        else:
            dimensions[name] = create_dimension(stored_name, dtype, _ADDED_DESCRIPTION)
    return dimensions


def _encode_values(name: str, values: Array) -> Array:
    """Returns the stored form of the added column `name`. NaN confidence is stored as 0."""
    if name != "confidence":
        return convert_to_storable_type(values)
    steps = np.fmax(values, 0, dtype=np.float32)
    np.minimum(steps, 1, out=steps)
    steps *= 1 / CONFIDENCE_STEP
    encoded: Array = np.rint(steps, out=steps).astype(np.uint8)
    return encoded
