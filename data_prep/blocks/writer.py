"""Writes an HDF5 directory: one temporary part per input file, in any order, then the final HDF5 files.

A part is a zip archive of deflated blocks. ISA-L produces the stream of HDF5's gzip filter many times faster than
that filter does, and can run in parallel.
"""

import itertools
import json
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from pointseg.data_prep.blocks.reader import DATA_FILE_PATTERN, FILE_LIST, FORMAT_VERSION, MANIFEST, ROOM_LIST
from pointseg.utils.cloud import Array
from pointseg.utils.system.files import open_atomic_path, write_json, write_text

# One input file's entry under the manifest's "rooms". It has at least "crc32" and the number of "blocks".
type Summary = dict[str, Any]

BLOCKS_PER_FILE = 1000


def write_part(path: Path, summary: Summary, blocks: Iterable[tuple[Array, Array]]) -> None:
    """Writes `summary` and `blocks`: pairs of (N, C) float32 features and (N,) class indices, with -1 stored as 255."""
    with open_atomic_path(path) as partial_path, zipfile.ZipFile(partial_path, "w") as archive:
        archive.writestr("summary", json.dumps(summary))
        for index, (features, labels) in enumerate(blocks):
            archive.writestr(f"data/{index}", isal_zlib.compress(features.data, 1))
            archive.writestr(f"label/{index}", isal_zlib.compress(labels.astype(np.uint8).data, 1))


def read_summary(path: Path) -> Summary:
    """Returns the summary of the part at `path`."""
    with zipfile.ZipFile(path) as archive:
        summary: Summary = json.loads(archive.read("summary"))
    return summary


def assemble_parts(
    directory: Path, part_paths: dict[str, Path], block_shape: tuple[int, int], manifest: dict[str, Any]
) -> None:
    """Concatenates parts into HDF5 files, then writes the manifest and the original's two lists.

    Args:
        directory: The output directory.
        part_paths: Each input file's part by name, in the order of the output.
        block_shape: Points and channels of a block.
        manifest: The manifest without its format version.
    """
    for stale_path in directory.glob(DATA_FILE_PATTERN):  # From an interrupted run, possibly with other settings.
        stale_path.unlink()
    room_names = [name for name in part_paths for _ in range(manifest["rooms"][name]["blocks"])]
    blocks = itertools.chain.from_iterable(map(_read_compressed_blocks, part_paths.values()))
    file_names = []
    for file_index, start in enumerate(range(0, len(room_names), BLOCKS_PER_FILE)):
        file_names.append(DATA_FILE_PATTERN.replace("*", str(file_index)))
        _write_hdf5_file(directory / file_names[-1], blocks, min(BLOCKS_PER_FILE, len(room_names) - start), block_shape)
    write_json(directory / MANIFEST, {"format_version": FORMAT_VERSION, **manifest})
    write_text(directory / ROOM_LIST, "".join(f"{name}\n" for name in room_names))
    write_text(directory / FILE_LIST, "".join(f"{directory.absolute().name}/{name}\n" for name in file_names))


def _write_hdf5_file(
    path: Path, blocks: Iterator[tuple[bytes, bytes]], block_count: int, block_shape: tuple[int, int]
) -> None:
    """Writes the next `block_count` compressed `blocks`, one per chunk, so that training can read them in any order."""
    with open_atomic_path(path) as partial_path, h5py.File(partial_path, "w") as file:
        data, label = (
            file.create_dataset(key, (block_count, *shape), dtype, chunks=(1, *shape), compression="gzip")
            for key, shape, dtype in (("data", block_shape, np.float32), ("label", block_shape[:1], np.uint8))
        )
        for index, (features, labels) in enumerate(itertools.islice(blocks, block_count)):
            data.id.write_direct_chunk((index, 0, 0), features)
            label.id.write_direct_chunk((index, 0), labels)


def _read_compressed_blocks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    with zipfile.ZipFile(path) as archive:
        for index in range(json.loads(archive.read("summary"))["blocks"]):
            yield archive.read(f"data/{index}"), archive.read(f"label/{index}")
