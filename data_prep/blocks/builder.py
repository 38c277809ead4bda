"""Builds an HDF5 directory from any source of blocks, resumably and in parallel."""

import functools
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.data_prep.blocks.writer import Summary, assemble_parts, read_summary, write_part
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.system.files import UNFINISHED, mark_unfinished
from pointseg.utils.system.workers import WorkerPool


class FileTask(Protocol):
    """Converts one input file to blocks. It is pickled for worker processes."""

    def compute_checksum(self) -> int:
        """Returns the CRC-32 of the input."""

    def generate_blocks(self, checksum: int) -> tuple[Summary, Iterable[tuple[Array, Array]]]:
        """Returns the file's manifest entry, with `checksum`, and each block's features and class indices."""


class BlockJob(Protocol):
    """The inputs and settings of one HDF5 directory."""

    @property
    def block_shape(self) -> tuple[int, int]:
        """Points and channels of a block."""

    def create_tasks(self) -> dict[str, FileTask]:
        """Returns the task of each input file by name, in the order of the output."""

    def serialize_settings(self) -> dict[str, Any]:
        """Returns the manifest's entries for everything that the blocks depend on, except the files."""

    def serialize_provenance(self) -> dict[str, Any]:
        """Returns the manifest's entries that only describe the input files."""

    def format_cache_key(self) -> str:
        """Returns the settings as the text that is hashed into part names. Interrupted directories depend on it."""

    def validate_summaries(self, summaries: Mapping[str, Summary]) -> None:
        """Raises InputError if the blocks that `summaries` count by file name are unusable."""


def build_block_directory(job: BlockJob, directory: Path, workers: WorkerPool) -> int:
    """Writes the blocks of `job` to `directory`, one file per job of `workers`, and returns their number.

    An interrupted directory is completed. A finished directory is never modified.

    Raises:
        InputError: `directory` is finished, but was built from other files or settings.
    """
    tasks = job.create_tasks()
    if not (directory / UNFINISHED).exists() and any(directory.glob("*.h5")):
        return _count_existing_blocks(directory, tasks, job.serialize_settings())

    with mark_unfinished(directory) as scratch_directory:
        ensure_part = functools.partial(_ensure_part, scratch_directory, job.format_cache_key())
        part_paths = dict(zip(tasks, workers.map(ensure_part, list(tasks.items()), "Cutting"), strict=True))
        summaries = {name: read_summary(path) for name, path in part_paths.items()}
        job.validate_summaries(summaries)
        manifest = {**job.serialize_settings(), "rooms": summaries, **job.serialize_provenance()}
        assemble_parts(directory, part_paths, job.block_shape, manifest)
    return sum(summary["blocks"] for summary in summaries.values())


def _ensure_part(scratch_directory: Path, cache_key: str, named_task: tuple[str, FileTask]) -> Path:
    """Writes one file's part unless it exists, and returns its path. The name hashes all that the part depends on."""
    name, task = named_task
    checksum = task.compute_checksum()
    digest = hashlib.sha256(f"({name!r}, {checksum}, {cache_key})".encode()).hexdigest()
    path = scratch_directory / f"{digest}.zip"
    if not path.exists():
        write_part(path, *task.generate_blocks(checksum))
    return path


def _count_existing_blocks(directory: Path, tasks: Mapping[str, FileTask], settings: dict[str, Any]) -> int:
    store = BlockStore(directory)
    stored_checksums = {name: summary["crc32"] for name, summary in store.manifest.get("rooms", {}).items()}
    differences = [key for key, value in settings.items() if (key, value) not in store.manifest.items()]
    if stored_checksums != {name: task.compute_checksum() for name, task in tasks.items()}:
        differences.append("input files")
    if differences:
        raise InputError(
            f"{store.directory}: holds blocks of other rooms or settings ({', '.join(differences)}); "
            "delete it or choose another --output_dir"
        )
    return len(store)
