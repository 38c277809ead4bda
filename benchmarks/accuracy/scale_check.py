"""Measures how often the check of units and up axis refuses correct clouds, and how often it catches altered ones.

Example:
  python -m benchmarks.accuracy.scale_check --data_dir=../shared/data --cache_dir=/tmp/scale_samples
"""

import collections
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from absl import flags

from pointseg.data_prep.features.scale_validation import TrainingDataStatistics, validate_scale
from pointseg.data_prep.features.scan_kind import draw_sample
from pointseg.utils import cli
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.registry import read
from pointseg.utils.geometry.cloud_statistics import compute_cloud_statistics, sample_point_indices
from pointseg.utils.units import METRES_PER_UNIT

AIRBORNE_MODEL = TrainingDataStatistics(height=20.0, density=5.0, block_size=20.0)
INDOOR_MODEL = TrainingDataStatistics(height=3.0, density=4096.0, block_size=1.0)
OUTDOOR_DIRECTORIES = ("aerial", "surveys", "isprs_filter_test", "drone")
INDOOR_DIRECTORIES = ("s3dis", "indoor")
CROP_COUNT = 3
CROP_SIZE = 50.0  # Metres.
THINNED_DENSITY = 0.5  # Points per square metre.

# The name of a variant, its sample, its point count, the model, and text of the right refusal (None: no refusal).
type Variant = tuple[str, Array, int, TrainingDataStatistics, str | None]


def define_flags() -> None:
    flags.DEFINE_string("data_dir", None, "The parent of aerial/, surveys/, s3dis/ and the others.", required=True)
    flags.DEFINE_string("cache_dir", None, "Directory in which to keep each cloud's samples.", required=True)
    flags.DEFINE_enum("split", "all", ["all", "tuning"], "tuning omits val/, isprs_filter_test/ and indoor/.")
    flags.DEFINE_bool("list_errors", False, "Also print each cloud that is wrongly refused or accepted.")


def load_samples(path: Path, cache_path: Path, crop_count: int) -> list[tuple[Array, int]]:
    """Returns the sample and point count of the cloud at `path`, then those of `crop_count` random crops."""
    names = ["whole", *(f"crop{index}" for index in range(crop_count))]
    if not cache_path.exists():
        xyz = np.load(path)["millimetres"] / 1000 if path.suffix == ".npz" else read(path).xyz()
        generator = np.random.default_rng(0)
        centers = [xyz[generator.integers(len(xyz)), :2] for _ in range(crop_count)]
        parts = [xyz, *(xyz[np.abs(xyz[:, :2] - center).max(axis=1) < CROP_SIZE / 2] for center in centers)]
        arrays = {name: part[sample_point_indices(len(part))] for name, part in zip(names, parts, strict=True)}
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cache_path, allow_pickle=False, point_counts=list(map(len, parts)), **arrays)
    with np.load(cache_path) as cache:
        return [(cache[name], int(count)) for name, count in zip(names, cache["point_counts"], strict=True)]


def rotate_to_y_up(xyz: Array) -> Array:
    return xyz[:, [0, 2, 1]] * (1, 1, -1)


def rotate_about_z(xyz: Array, degrees: float) -> Array:
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotated: Array = xyz @ np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
    return rotated


def generate_tile_variants(samples: list[tuple[Array, int]]) -> Iterator[Variant]:
    for index, (xyz, count) in enumerate(samples):
        kind = "crop" if index else "tile"
        local_xyz = xyz - xyz.min(axis=0)
        for origin, points in (("georeferenced", xyz), ("local", local_xyz)):
            yield f"{kind}, {origin}: correct", points, count, AIRBORNE_MODEL, None
            yield f"{kind}, {origin}: feet", points / METRES_PER_UNIT["ft"], count, AIRBORNE_MODEL, "--units=ft"
            yield f"{kind}, {origin}: y up", rotate_to_y_up(points), count, AIRBORNE_MODEL, "--up_axis=y"
        yield f"{kind}, local, turned 90°: correct", rotate_about_z(local_xyz, 90), count, AIRBORNE_MODEL, None
        yield f"{kind}: given to an indoor model", xyz, count, INDOOR_MODEL, "airborne scan"
        if not index:
            yield "tile, local: centimetres", local_xyz * 100, count, AIRBORNE_MODEL, "--units=cm"
            thinned_count = min(int(compute_cloud_statistics(xyz, count).area * THINNED_DENSITY), count)
            thinned_xyz = np.random.default_rng(0).permutation(local_xyz)[:thinned_count]
            yield "tile, local, thinned: correct", thinned_xyz, thinned_count, AIRBORNE_MODEL, None


def generate_room_variants(samples: list[tuple[Array, int]]) -> Iterator[Variant]:
    ((xyz, count),) = samples
    for degrees in (0, 90, 180, 270, 30):
        points = rotate_about_z(xyz, degrees)
        yield "room: correct", points, count, INDOOR_MODEL, None
        yield "room: y up", rotate_to_y_up(points), count, INDOOR_MODEL, "--up_axis=y"
        for mask in (points[:, 0] < np.median(points[:, 0]), points[:, 2] < np.percentile(points[:, 2], 1) + 2):
            yield "room, half or without ceiling: correct", points[mask], int(count * mask.mean()), INDOOR_MODEL, None
    for unit in ("ft", "cm", "mm"):
        yield f"room: {unit}", xyz / METRES_PER_UNIT[unit], count, INDOOR_MODEL, f"--units={unit}"
    yield "room, 16 times as dense: ft", xyz / METRES_PER_UNIT["ft"], 16 * count, INDOOR_MODEL, "--units=ft"
    yield "room: given to an airborne model", xyz, count, AIRBORNE_MODEL, "indoor scan"


def main() -> None:
    flag_values = flags.FLAGS
    data_dir = Path(flag_values.data_dir)
    outcomes = collections.defaultdict[tuple[str, bool], list[bool]](list)  # By variant and whether it is held out.
    durations = []
    for directory in (*OUTDOOR_DIRECTORIES, *INDOOR_DIRECTORIES):
        is_indoor = directory in INDOOR_DIRECTORIES
        for path in sorted((data_dir / directory).rglob("*.[ln][ap]z")):
            parts = path.relative_to(data_dir).with_suffix("").parts
            is_held_out = "val" in parts or directory in ("isprs_filter_test", "indoor")
            if is_held_out and flag_values.split == "tuning":
                continue
            cache_path = Path(flag_values.cache_dir, "~".join(parts) + ".npz")
            samples = load_samples(path, cache_path, 0 if is_indoor else CROP_COUNT)
            generate_variants = generate_room_variants if is_indoor else generate_tile_variants
            for name, xyz, count, model, expected_text in generate_variants(samples):
                start_time = time.thread_time()
                message = None
                try:
                    validate_scale(draw_sample(xyz, count), model, "/".join(parts), True, True)
                except InputError as error:
                    message = str(error)
                durations.append(time.thread_time() - start_time)
                is_right = expected_text in (message or "") if expected_text else message is None
                outcomes[name, is_held_out].append(is_right)
                if flag_values.list_errors and not is_right:
                    print(f"{name}: {message or '/'.join(parts) + ': accepted'}")

    print("| Variant | Right, tuning clouds | Right, held-out clouds |\n|---|---|---|")
    for name in sorted({name for name, _ in outcomes}):
        cells = [f"{sum(outcomes[name, split])} of {len(outcomes[name, split])}" for split in (False, True)]
        print(f"| {name} | {' | '.join(cells)} |")
    median, high = 1000 * np.percentile(durations, [50, 99])
    print(f"CPU time of a check: median {median:.0f} ms, 99th percentile {high:.0f} ms")


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
