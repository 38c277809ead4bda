"""Writing a Cloud Optimized GeoTIFF (COG) from tiles, in time proportional to the tiles that hold data.

GDAL encodes the georeferencing. The tiles are laid out here, because GDAL's COG driver visits every cell of the extent
(13 ns each), which takes minutes for tiles that are 100 km apart.
"""

import math
import struct
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
import rasterio
from isal import isal_zlib

from pointseg.products.raster import Grid, Raster
from pointseg.utils.cloud import Array

if TYPE_CHECKING:
    import pyproj

NODATA = -9999.0
# Readers without GDAL do not accept omitted tiles, so a raster with up to this many tiles stores the empty ones too.
_MAX_DENSE_TILE_COUNT = 1024
_MAX_CLASSIC_BYTES = 2**32  # A larger file is a BigTIFF.
_SHORT, _LONG, _LONG8 = 3, 4, 16
_DTYPE_BY_FIELD_TYPE = {2: "u1", _SHORT: "<u2", _LONG: "<u4", 12: "<f8", _LONG8: "<u8"}
_FIRST_GEOTIFF_TAG = 33550  # It and all later tags hold georeferencing and GDAL's metadata.
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_STRUCTURAL_METADATA = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%b" % (len(_LAYOUT), _LAYOUT)


class _Field(NamedTuple):
    field_type: int
    values: Array | list[int]


class _Level:
    """The tiles of the full-resolution image or of one overview."""

    def __init__(self, shape: tuple[int, int], tile_size: int) -> None:
        self.shape = shape
        tile_shape = (math.ceil(shape[0] / tile_size), math.ceil(shape[1] / tile_size))
        self.scratch_offsets = np.zeros(tile_shape, np.int64)
        self.byte_counts = np.zeros(tile_shape, np.int64)
        self.pending_position: tuple[int, int] | None = None  # The overview tile that is being assembled.
        self.pending_values = np.full((tile_size, tile_size), np.nan, np.float32)


class CogWriter:
    """Collects the compressed tiles of a float32 raster and of its overviews in `scratch_file`."""

    def __init__(self, scratch_file: IO[bytes], grid: Grid, tile_size: int) -> None:
        """Starts a raster on `grid`, with tiles of `tile_size` cells, a multiple of 16."""
        self._scratch_file = scratch_file
        self._grid = grid
        self._tile_size = tile_size
        self._levels = [_Level(grid.shape, tile_size)]
        while self._levels[-1].byte_counts.size > 1:
            height, width = self._levels[-1].shape
            self._levels.append(_Level((math.ceil(height / 2), math.ceil(width / 2)), tile_size))

    def add_tile(self, tile: Raster) -> None:
        """Adds a block of `Grid.get_block`. Tiles arrive in Morton order, and those without data may be left out."""
        values = np.full((self._tile_size, self._tile_size), np.nan, np.float32)
        values[: tile.grid.height, : tile.grid.width] = tile.values
        rows, columns = self._grid.get_slices(tile.grid)
        self._add_level_tile(0, rows.start // self._tile_size, columns.start // self._tile_size, values)

    def write_file(self, path: Path, crs: pyproj.CRS | None, unit_name: str) -> None:
        """Writes the raster to `path`, declaring `crs` and `unit_name`, the unit of its values."""
        for level_index in range(1, len(self._levels)):
            self._flush_pending_tile(level_index)
        if self._levels[0].byte_counts.size <= _MAX_DENSE_TILE_COUNT:
            offset, byte_count = self._store_tile(np.full((self._tile_size, self._tile_size), np.nan, np.float32))
            for level in self._levels:
                level.scratch_offsets[level.byte_counts == 0] = offset
                level.byte_counts[level.byte_counts == 0] = byte_count

        georeferencing = _encode_georeferencing(self._grid, crs, unit_name)
        max_size = sum(level.byte_counts.sum() + 24 * level.byte_counts.size for level in self._levels) + 2**20
        is_bigtiff = bool(max_size >= _MAX_CLASSIC_BYTES)
        header_size = len(self._encode_header(georeferencing, 0, is_bigtiff))
        with path.open("wb") as file:
            file.write(self._encode_header(georeferencing, header_size, is_bigtiff))
            for level in reversed(self._levels):
                is_stored = level.byte_counts > 0
                for offset, byte_count in zip(
                    level.scratch_offsets[is_stored], level.byte_counts[is_stored], strict=True
                ):
                    self._scratch_file.seek(offset)
                    content = self._scratch_file.read(byte_count)
                    file.write(struct.pack("<I", byte_count) + content + content[-4:])

    def _add_level_tile(self, level_index: int, row: int, column: int, values: Array) -> None:
        level = self._levels[level_index]
        level.scratch_offsets[row, column], level.byte_counts[row, column] = self._store_tile(values)
        if level is self._levels[-1]:
            return
        parent = self._levels[level_index + 1]
        if parent.pending_position != (row // 2, column // 2):
            self._flush_pending_tile(level_index + 1)
            parent.pending_position = (row // 2, column // 2)
        half = self._tile_size // 2
        parent.pending_values.reshape(2, half, 2, half)[row % 2, :, column % 2] = _downsample_tile(values)

    def _flush_pending_tile(self, level_index: int) -> None:
        level = self._levels[level_index]
        if level.pending_position is not None:
            self._add_level_tile(level_index, *level.pending_position, level.pending_values)
            level.pending_values.fill(np.nan)

    def _store_tile(self, values: Array) -> tuple[int, int]:
        """Compresses a tile with TIFF's floating-point predictor and Deflate. Returns its offset and byte count."""
        cell_bytes = np.where(np.isnan(values), NODATA, values).astype(">f4").view(np.uint8)
        planes = cell_bytes.reshape(*values.shape, 4).transpose(0, 2, 1).reshape(len(values), -1)
        differences = np.diff(planes, axis=1, prepend=np.uint8(0))
        return self._scratch_file.tell(), self._scratch_file.write(isal_zlib.compress(differences.data))

    def _encode_header(self, georeferencing: dict[int, _Field], data_offset: int, is_bigtiff: bool) -> bytes:
        """Returns all that precedes the tiles, which start at `data_offset` with those of the smallest overview."""
        directories: list[dict[int, _Field]] = []
        for level in reversed(self._levels):
            byte_counts = level.byte_counts.ravel()
            framed_counts = np.where(byte_counts, byte_counts + 8, 0)
            offsets = np.where(byte_counts, data_offset + framed_counts.cumsum() - framed_counts + 4, 0)
            data_offset += framed_counts.sum()
            is_overview = level is not self._levels[0]
            fields = {
                254: _Field(_LONG, [is_overview]),  # NewSubfileType
                256: _Field(_LONG, [level.shape[1]]),  # ImageWidth
                257: _Field(_LONG, [level.shape[0]]),  # ImageLength
                258: _Field(_SHORT, [32]),  # BitsPerSample
                259: _Field(_SHORT, [8]),  # Compression: Deflate
                262: _Field(_SHORT, [1]),  # PhotometricInterpretation: black is zero
                277: _Field(_SHORT, [1]),  # SamplesPerPixel
                284: _Field(_SHORT, [1]),  # PlanarConfiguration
                317: _Field(_SHORT, [3]),  # Predictor: floating point
                322: _Field(_SHORT, [self._tile_size]),  # TileWidth
                323: _Field(_SHORT, [self._tile_size]),  # TileLength
                324: _Field(_LONG8 if is_bigtiff else _LONG, offsets),  # TileOffsets
                325: _Field(_LONG, byte_counts),  # TileByteCounts
                339: _Field(_SHORT, [3]),  # SampleFormat: floating point
                42113: georeferencing[42113],  # GDAL_NODATA
            }
            directories.insert(0, fields if is_overview else fields | georeferencing)
        return _encode_directories(directories, is_bigtiff)


def _downsample_tile(values: Array) -> Array:
    """Returns the mean of each 2 x 2 cells of `values`, ignoring NaN."""
    is_valid = ~np.isnan(values)
    sums, counts = np.where(is_valid, values, 0), is_valid.astype(np.float32)
    sums, counts = (image[::2] + image[1::2] for image in (sums, counts))
    with np.errstate(invalid="ignore"):
        return np.asarray((sums[:, ::2] + sums[:, 1::2]) / (counts[:, ::2] + counts[:, 1::2]))


def _encode_georeferencing(grid: Grid, crs: pyproj.CRS | None, unit_name: str) -> dict[int, _Field]:
    """Returns the GeoTIFF fields by tag, from a one-cell file that GDAL writes."""
    profile = {"driver": "GTiff", "width": 1, "height": 1, "count": 1, "dtype": "float32", "endianness": "little"}
    transform = rasterio.Affine(*grid.transform)
    with rasterio.MemoryFile() as file:
        with file.open(**profile, crs=crs and crs.to_wkt(), transform=transform, nodata=NODATA) as dataset:
            dataset.units = [unit_name]
        content = file.read()
    (directory_offset,) = struct.unpack_from("<I", content, 4)
    fields = {}
    for index in range(struct.unpack_from("<H", content, directory_offset)[0]):
        entry_offset = directory_offset + 2 + 12 * index
        tag, field_type, count, offset = struct.unpack_from("<HHII", content, entry_offset)
        if tag >= _FIRST_GEOTIFF_TAG:
            dtype = np.dtype(_DTYPE_BY_FIELD_TYPE[field_type])
            offset = offset if count * dtype.itemsize > 4 else entry_offset + 8
            fields[tag] = _Field(field_type, np.frombuffer(content, dtype, count, offset))
    return fields


def _encode_directories(directories: list[dict[int, _Field]], is_bigtiff: bool) -> bytes:
    """Returns the TIFF header, the image file `directories`, and then the values that do not fit in their entries."""
    signature, count_format, offset_format = (b"II+\0\x08\0\0\0", "<Q", "<Q") if is_bigtiff else (b"II*\0", "<H", "<I")
    offset_size = struct.calcsize(offset_format)
    first_offset = len(signature) + offset_size + len(_STRUCTURAL_METADATA)
    first_offset += first_offset % 2
    header = (signature + struct.pack(offset_format, first_offset) + _STRUCTURAL_METADATA).ljust(first_offset, b"\0")
    entry_size = 4 + 2 * offset_size
    values_offset = first_offset + sum(
        struct.calcsize(count_format) + len(fields) * entry_size + offset_size for fields in directories
    )
    values = bytearray()
    for fields in directories:
        header += struct.pack(count_format, len(fields))
        for tag in sorted(fields):
            field = fields[tag]
            content = np.asarray(field.values).astype(_DTYPE_BY_FIELD_TYPE[field.field_type]).tobytes()
            header += struct.pack("<HH", tag, field.field_type) + struct.pack(offset_format, len(field.values))
            if len(content) <= offset_size:
                header += content.ljust(offset_size, b"\0")
            else:
                header += struct.pack(offset_format, values_offset + len(values))
                values += content + b"\0" * (len(content) % 2)
        header += struct.pack(offset_format, 0 if fields is directories[-1] else len(header) + offset_size)
    return header + values
