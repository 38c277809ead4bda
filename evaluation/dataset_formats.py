"""The file conventions of benchmark data sets that affect evaluation."""

from pathlib import Path

from pointseg.utils.cloud import Array
from pointseg.utils.formats.registry import get_output_path, write
from pointseg.utils.formats.scan import Scan
from pointseg.utils.formats.text.contests import is_us3d_tile


def get_format_up_axis(scan: Scan) -> str | None:
    """Returns "z" for the original PointNet's (N, 7) room format, which defines its up axis; otherwise None."""
    return "z" if scan.path.suffix.lower() == ".npy" and len(scan.names) == 7 else None


def write_submission(directory: Path, name: str, scan: Scan, codes: Array) -> None:
    """If `scan` is a US3D tile, writes its (N,) predicted `codes` to `directory` as the contest's class file."""
    if is_us3d_tile(scan.path):
        tile_path = directory / f"{name.removesuffix(scan.path.suffix)}.txt"
        write(get_output_path(tile_path), scan, codes, overwrite=True)
