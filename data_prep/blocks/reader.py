"""Reads blocks on demand from an HDF5 directory that pointseg or the original PointNet wrote."""

import json
import re
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from pointseg.data_prep.features.groups import BASE_CHANNELS, get_s3dis_channels
from pointseg.data_prep.labels.class_schema import CLASS_SCHEMAS, ClassSchema
from pointseg.utils.cloud import UNLABELLED, Array
from pointseg.utils.errors import InputError
from pointseg.utils.filelists import read_entries
from pointseg.utils.system.files import UNFINISHED, find_files, require_finished, require_version, translate_read_errors

FORMAT_VERSION = 1
MANIFEST = "pointseg.json"
CONTENT_FINGERPRINTS_KEY = "content_fingerprints"  # In the manifest of clouds, except in release 0.1.0.
FILE_LIST = "all_files.txt"
ROOM_LIST = "room_filelist.txt"
DATA_FILE_PATTERN = "ply_data_all_*.h5"

# The settings of the original's generator, which writes no manifest. Fingerprints depend on the order of the keys.
_DEFAULT_MANIFEST = {"format_version": 0, "dataset": "s3dis", "block_size": 1.0, "normals_k": 10}


class BlockStore:
    """The one HDF5 directory at or below `data_dir`. Its length is the number of blocks.

    Attributes:
        folder: The HDF5 directory.
        manifest: The contents of its manifest, or the original's settings if it has none.
        dataset: The classes.
        is_of_clouds: Whether it was built from a dataset plan, and therefore defines its own split.
        rooms: The name of each block's input file.
        files: The HDF5 files, in order.
        num_point: Points per block.
        num_channels: Channels per point.
        channels: Their names.
        blocks_per_chunk: The largest number of blocks that one read decompresses.
    """

    def __init__(self, data_dir: Path) -> None:
        self.directory = _find_hdf5_directory(data_dir)
        self.manifest: dict[str, Any] = dict(_DEFAULT_MANIFEST)
        manifest_path = self.directory / MANIFEST
        with translate_read_errors(manifest_path if manifest_path.exists() else self.directory, "manifest"):
            if manifest_path.exists():
                self.manifest.update(json.loads(manifest_path.read_bytes()))
            require_version(manifest_path, self.manifest["format_version"], FORMAT_VERSION)
            schema = self.manifest["dataset"]
            self.dataset = CLASS_SCHEMAS[schema] if isinstance(schema, str) else ClassSchema.from_json(schema)
            self.has_own_split = "held_out_regions" in self.manifest
            # The manifest takes precedence, because ROOM_LIST cannot represent every name of a user's file.
            summaries = self.manifest["rooms"] if self.has_own_split else {}
            self.rooms: list[str] = [name for name, summary in summaries.items() for _ in range(summary["blocks"])]
        self.rooms = self.rooms or read_entries(self.directory / ROOM_LIST)
        self.files = _list_hdf5_files(self.directory)

        shapes, chunk_lengths = zip(*map(_read_layout, self.files), strict=True)
        for file, shape in zip(self.files, shapes, strict=True):
            if shape[1:] != shapes[0][1:]:
                raise InputError(f"{file}: its blocks are {shape[1:]}, but {self.files[0].name} has {shapes[0][1:]}")
        self.num_point: int = shapes[0][1]
        self.num_channels: int = shapes[0][2]
        has_normals = self.num_channels > len(BASE_CHANNELS)
        self.channels = tuple(self.manifest.get("channels") or get_s3dis_channels(has_normals))
        if self.num_channels != len(self.channels):
            raise InputError(f"{self.files[0]}: has {self.num_channels} channels; expected {len(self.channels)}")
        self.blocks_per_chunk: int = max(chunk_lengths)
        self._file_offsets = np.cumsum([0, *(shape[0] for shape in shapes)])
        if len(self) != len(self.rooms):
            raise InputError(
                f"{self.directory}: {ROOM_LIST} names {len(self.rooms)} blocks; the files hold {len(self)}"
            )

    def __len__(self) -> int:
        return int(self._file_offsets[-1])

    def read(self, block_indices: Array, num_point: int, num_channels: int) -> tuple[Array, Array]:
        """Reads blocks in any order.

        Args:
            block_indices: (B,) indices of the blocks.
            num_point: The number of points to take from each block, evenly spaced.
            num_channels: The number of leading channels to take. With 0, only the labels are read.

        Returns:
            (B, num_point, num_channels) float32 features and (B, num_point) int32 class indices or UNLABELLED.
        """
        features = np.empty((len(block_indices), num_point, num_channels), np.float32)
        labels = np.empty((len(block_indices), num_point), np.int32)
        # A sparse block is stored in object order, so a prefix of it would omit entire objects.
        points = slice(None) if num_point == self.num_point else np.arange(num_point) * self.num_point // num_point
        order = np.argsort(block_indices)
        for path, start, stop in zip(self.files, self._file_offsets, self._file_offsets[1:], strict=False):
            output_indices = order[(block_indices[order] >= start) & (block_indices[order] < stop)]
            if not len(output_indices):
                continue
            run_starts = np.flatnonzero(np.diff(block_indices[output_indices]) != 1) + 1
            with (
                translate_read_errors(path, "HDF5 file", isal_zlib.error, RuntimeError),  # type: ignore[arg-type]
                h5py.File(path, locking=False) as file,
            ):
                data, label = file["data"], file["label"]
                for run in np.split(output_indices, run_starts):  # Consecutive blocks need only one read.
                    first_block = block_indices[run[0]]
                    file_slice = slice(first_block - start, first_block - start + len(run))
                    if num_channels:
                        features[run] = _read_blocks(data, file_slice)[:, points, :num_channels]
                    labels[run] = label[file_slice][:, points]
                    if not np.isfinite(features[run]).all():
                        raise InputError(f"{path}: a block of {self.rooms[first_block]} holds NaN or infinity")
        labels[(labels < 0) | (labels >= self.dataset.num_classes)] = UNLABELLED
        return features, labels

    def get_held_out_mask(self) -> Array:
        """Returns the (blocks,) mask of the blocks that the dataset plan held out."""
        summaries = self.manifest["rooms"].values()
        return np.concatenate([np.arange(entry["blocks"])[::-1] < entry["held_out_blocks"] for entry in summaries])

    def fingerprint(self) -> str:
        """Returns 8 hexadecimal digits that identify the data, independent of its path. Checkpoints store them."""
        first_block, _ = self.read(np.arange(1), self.num_point, self.num_channels)
        manifest = {key: value for key, value in self.manifest.items() if key != CONTENT_FINGERPRINTS_KEY}
        stored_text = f"({self.rooms}, {manifest})"  # Both contain only JSON values.
        return f"{zlib.crc32(stored_text.encode() + first_block.tobytes()):08x}"


def contains_blocks(data_dir: Path) -> bool:
    """Returns whether HDF5 blocks exist at or below `data_dir`. Raises InputError if a preparation is unfinished."""
    if data_dir.is_file():
        return False
    require_finished(data_dir)
    paths = find_files(data_dir, "*")
    for directory in {path.parent for path in paths}:
        if directory.name == UNFINISHED:
            require_finished(directory.parent)
    return any(path.name == ROOM_LIST or path.match(DATA_FILE_PATTERN) for path in paths)


def _find_hdf5_directory(data_dir: Path) -> Path:
    require_finished(data_dir)
    if (data_dir / ROOM_LIST).exists():
        return data_dir
    directories = [path.parent for path in find_files(data_dir, ROOM_LIST)]
    if not directories:
        raise InputError(f"{data_dir}: found no HDF5 directory (one with {ROOM_LIST}); gen_indoor3d_h5.py creates one")
    if len(directories) > 1:
        raise InputError(
            f"{data_dir}: holds several HDF5 directories ({directories[0]}, {directories[1]}); name one of them"
        )
    require_finished(directories[0])
    return directories[0]


def _list_hdf5_files(directory: Path) -> list[Path]:
    """Returns the data files in order. The original's generator writes no FILE_LIST."""
    if (directory / FILE_LIST).exists():
        # An entry starts with the directory's name at the time of writing, which may have changed.
        return [directory / PurePosixPath(entry).name for entry in read_entries(directory / FILE_LIST)]
    paths = sorted(directory.glob(DATA_FILE_PATTERN), key=lambda path: list(map(int, re.findall(r"\d+", path.stem))))
    if not paths:
        raise InputError(f"{directory}: has neither {FILE_LIST} nor any {DATA_FILE_PATTERN}")
    return paths


def _read_blocks(data: Any, blocks: slice) -> Array:
    """Returns `data[blocks]`. ISA-L inflates pointseg's chunks faster than HDF5 does, and releases the GIL."""
    is_one_gzip_chunk_per_block = data.chunks == (1, *data.shape[1:]) and data.compression == "gzip"
    if not is_one_gzip_chunk_per_block or data.id.get_create_plist().get_nfilters() != 1:
        return np.asarray(data[blocks])
    chunks = (data.id.read_direct_chunk((index, 0, 0)) for index in range(blocks.start, blocks.stop))
    content = b"".join(chunk if is_unfiltered else isal_zlib.decompress(chunk) for is_unfiltered, chunk in chunks)
    return np.frombuffer(content, data.dtype).reshape(-1, *data.shape[1:])


def _read_layout(path: Path) -> tuple[tuple[int, ...], int]:
    """Returns the shape of the file's `data` and the number of blocks in one of its chunks."""
    with translate_read_errors(path, "HDF5 file"), h5py.File(path, locking=False) as file:
        data, label = file["data"], file["label"]
        if data.ndim != 3 or label.shape != data.shape[:2]:
            raise InputError(
                f"{path}: expected data (blocks, points, channels) and label (blocks, points); "
                f"received {data.shape} and {label.shape}"
            )
        return data.shape, data.chunks[0] if data.chunks else 1
