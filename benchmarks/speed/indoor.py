"""Times preparation, PointNet and PPCAN beside python-pcl and PyTorch, on generated rooms of a million points."""

import functools
import statistics
import tempfile
from pathlib import Path

import h5py
import numpy as np
from absl import flags

from benchmarks.speed.block_networks import measure_inference, measure_training
from benchmarks.speed.measurement import (
    measure_median_seconds,
    measure_pointseg,
    print_table_header,
    print_table_row,
    run_peer,
)
from pointseg.data_prep.blocks.reader import FILE_LIST, ROOM_LIST, BlockStore
from pointseg.data_prep.synthetic.indoor import write_synthetic_room
from pointseg.models.ops import runtime
from pointseg.utils import cli
from pointseg.utils.geometry.normals import estimate_normals
from pointseg.utils.geometry.pcl_normals import DEFAULT_PYTHON

ROOM_COUNT = 6
BATCH_SIZE = 24
POINTS_PER_BLOCK = 4096
BLOCKS_PER_FILE = 1000


def define_flags() -> None:
    flags.DEFINE_string("pcl_python", DEFAULT_PYTHON, "An interpreter that can import python-pcl.")
    flags.DEFINE_list("parts", list(BENCHMARKS), "The benchmarks to run.")
    cli.register_validator(
        "parts", lambda parts: set(parts) <= set(BENCHMARKS), f"must be from {', '.join(BENCHMARKS)}"
    )


def print_comparison(title: str, duration: float, peer_duration: float, unit: str) -> None:
    print_table_row(title, f"{duration:.3g} {unit}", f"{peer_duration:.3g} {unit}", f"{peer_duration / duration:.2f}x")


def prepare_blocks(work_dir: Path, suffix: str = "") -> None:
    """Converts `work_dir`/raw to the directories rooms`suffix` and blocks`suffix`."""
    measure_pointseg(work_dir, "collect", "--data_dir=raw", f"--output_dir=rooms{suffix}")
    measure_pointseg(work_dir, "gen_indoor3d_h5", f"--data_dir=rooms{suffix}", f"--output_dir=blocks{suffix}")


def measure_pcl_seconds(points_path: Path) -> float:
    return float(run_peer("pcl_normals.py", f"--input={points_path}", python=flags.FLAGS.pcl_python)["seconds"])


def benchmark_preparation(work_dir: Path) -> None:
    room_paths = sorted((work_dir / "rooms").glob("*.npy"))
    shuffled_xyz = np.random.default_rng(0).permutation(np.load(room_paths[0])[:, :3])
    for xyz in (shuffled_xyz, shuffled_xyz[:50_000]):
        np.save(work_dir / "shuffled.npy", xyz)
        seconds = measure_median_seconds(functools.partial(estimate_normals, xyz), run_count=5)
        pcl_seconds = statistics.median(measure_pcl_seconds(work_dir / "shuffled.npy") for _ in range(3))
        print_comparison(f"Normals, {len(xyz):,} shuffled points", seconds, pcl_seconds, "s")
    seconds = measure_median_seconds(lambda: prepare_blocks(work_dir, "_timed"))
    pcl_seconds = sum(map(measure_pcl_seconds, room_paths))
    print_comparison(f"Raw text to HDF5, {ROOM_COUNT} rooms, against PCL's normals alone", seconds, pcl_seconds, "s")


def benchmark_networks(work_dir: Path) -> None:
    precision = "float32" if runtime.initialize_tensorflow(gpu=-1) == "float32" else "bfloat16"
    peer = run_peer("torch_pointnet.py", "--compile", f"--precision={precision}")
    # The peer has no test pass, so the test set is reduced to one block.
    room_list = work_dir / "blocks" / ROOM_LIST
    block_count = len(room_list.read_text().split())
    room_list.write_text("Area_1\n" * (block_count - 1) + "Area_6\n")
    for network in ("pointnet", "ppcan"):
        training_ms, _ = measure_training(work_dir, network, BATCH_SIZE)
        print_comparison(f"Training {network}, per block", training_ms, peer["train_ms_per_block"], "ms")

    features, _ = BlockStore(work_dir / "blocks").read(np.arange(48), POINTS_PER_BLOCK, 9)
    measure_pointseg(work_dir, "export", "--model_path=pointnet", "--output=int8.onnx", "--int8")
    for title, model_path in (("Inference", "pointnet"), ("Inference from ONNX in int8", "int8.onnx")):
        inference_ms = measure_inference(work_dir / model_path, features, run_count=5)
        print_comparison(f"{title}, per block", inference_ms, peer["infer_ms_per_block"], "ms")

    evaluate_flags = ["--model_path=ppcan", "--data_dir=rooms", "--dump_dir=dump", "--protocol=all_points", "--gpu=-1"]
    seconds = measure_pointseg(work_dir, "evaluate", *evaluate_flags).seconds
    point_count = sum(len(np.load(path, mmap_mode="r")) for path in (work_dir / "rooms").glob("*.npy"))
    evaluation_ms = 1000 * seconds * POINTS_PER_BLOCK / point_count
    print_table_row(f"All of evaluate.py with ppcan, per {POINTS_PER_BLOCK} points", f"{evaluation_ms:.3g} ms", "", "")


def benchmark_memory(work_dir: Path) -> None:
    store = BlockStore(work_dir / "blocks")
    features, labels = store.read(np.arange(len(store)), POINTS_PER_BLOCK, 12)
    # With chunks=True, h5py chooses the same chunk shape as in the original PointNet's files.
    for layout, chunks in (("pointseg's", (1, POINTS_PER_BLOCK, 12)), ("the original's", True)):
        data_dir = Path(tempfile.mkdtemp(dir=work_dir))
        with h5py.File(data_dir / "blocks.h5", "w") as file:
            data = np.resize(features, (BLOCKS_PER_FILE, POINTS_PER_BLOCK, 12))
            file.create_dataset("data", data=data, chunks=chunks, compression="gzip", compression_opts=1)
            file["label"] = np.resize(labels, (BLOCKS_PER_FILE, POINTS_PER_BLOCK)).astype(np.uint8)
        for file_count in (2, 20):
            block_count = file_count * BLOCKS_PER_FILE
            (data_dir / FILE_LIST).write_text("blocks.h5\n" * file_count)
            (data_dir / ROOM_LIST).write_text("Area_1\n" * (block_count - BATCH_SIZE) + "Area_6\n" * BATCH_SIZE)
            train_flags = ["--model=ppcan", "--data_dir=.", f"--log_dir=log{file_count}", "--max_minutes=0.6"]
            peak_gigabytes = measure_pointseg(data_dir, "train", *train_flags, "--gpu=-1").peak_gigabytes
            title = f"Peak memory of train.py, {block_count:,} blocks in {layout} layout"
            print_table_row(title, f"{peak_gigabytes:.2f} GB", "", "")


BENCHMARKS = {"preparation": benchmark_preparation, "networks": benchmark_networks, "memory": benchmark_memory}


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_dir = Path(temporary_directory)
        for area in range(1, ROOM_COUNT + 1):
            write_synthetic_room(work_dir / "raw", area, "office_1", 1_030_000)
        prepare_blocks(work_dir)  # Also fills Numba's cache, so that no timing includes compilation.
        print_table_header("Task", "pointseg", "Peer", "Speed-up")
        for name, run_benchmark in BENCHMARKS.items():
            if name in flags.FLAGS.parts:
                run_benchmark(work_dir)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
