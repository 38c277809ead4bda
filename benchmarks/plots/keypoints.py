"""Plots a keypoint network's keypoints on some blocks, and prints their distance from the held-out blocks' surfaces."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from benchmarks.accuracy.keypoint_distance import measure_keypoint_distance
from pointseg.data_prep.blocks.reader import BlockStore
from pointseg.models.ops import runtime
from pointseg.models.storage.model_file import load_model
from pointseg.training.data.block_source import select_test_blocks
from pointseg.utils import cli
from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError


def define_flags() -> None:
    flags.DEFINE_string("model_path", None, "A keypoint network: a model file or a log directory.", required=True)
    flags.DEFINE_string("data_dir", None, "An HDF5 directory with its channels.", required=True)
    flags.DEFINE_string("test_filelist", None, "Tiles that are held out instead of the directory's own.")
    flags.DEFINE_multi_integer("block", [], "A block's index; repeat for several. Default: three held out.", 0)
    flags.DEFINE_string("output", "keypoints.png", "The image to write.")


def plot_keypoints(blocks: Mapping[str, tuple[Array, Array]]) -> Figure:
    """Plots each of `blocks`, by title: its (N, 3) points and (K, 3) keypoints, from above and in a vertical slice."""
    figure = Figure(figsize=(4.4 * len(blocks), 7), dpi=80, layout="constrained")
    panels = figure.subplots(2, len(blocks), squeeze=False, sharex=True, sharey="row", height_ratios=(2, 1))
    for (top_view, side_view), (title, (xyz, keypoints)) in zip(panels.T, blocks.items(), strict=True):
        half_width = np.ptp(xyz[:, 1]) / 8
        distance = measure_keypoint_distance(xyz, keypoints)
        top_view.scatter(*xyz.T[:2], 4, xyz[:, 2], cmap="viridis", linewidths=0)
        top_view.scatter(*keypoints.T[:2], 20, "red", edgecolors="white", linewidths=0.5)
        top_view.axhspan(-half_width, half_width, color="black", alpha=0.1, linewidth=0)
        top_view.set(title=f"{title}\nmedian distance: {distance:.2f} point spacings", aspect="equal")
        for points, marker_size, color in ((xyz, 4, "grey"), (keypoints, 20, "red")):
            side_view.scatter(*points[np.abs(points[:, 1]) < half_width].T[::2], marker_size, color, linewidths=0)
        side_view.set(title="The shaded strip from the side", aspect="equal")
    return figure


def main() -> None:
    values = flags.FLAGS
    store = BlockStore(Path(values.data_dir))
    if max(values.block, default=0) >= len(store):
        raise InputError(f"--block must be in [0, {len(store) - 1}]; received {max(values.block)}")
    test_indices = np.flatnonzero(
        select_test_blocks(store, values.test_filelist and Path(values.test_filelist))
    ).tolist()
    dtype_policy = runtime.initialize_tensorflow(gpu=-1, precision="float32")
    from pointseg.models.keypoint import KeypointNetwork  # These import TensorFlow, which must be configured first.
    from pointseg.models.ops.blockwise import compile_with_xla

    model = load_model(Path(values.model_path), dtype_policy)
    if not isinstance(model.network, KeypointNetwork) or not model.network.options.num_keypoints:
        raise InputError(f"{values.model_path}: expected a network with keypoints; this {model.spec.network} has none")
    predict_keypoints = compile_with_xla(model.network.predict_keypoints)

    def locate_keypoints(block_index: int) -> tuple[Array, Array]:
        (features,), _ = store.read(np.array([block_index]), store.num_point, len(model.spec.channels))
        points, keypoints = predict_keypoints(model.spec.build_inputs(features))
        return np.asarray(points), np.asarray(keypoints)

    distances = [measure_keypoint_distance(*locate_keypoints(index)) for index in test_indices]
    print(
        f"Median distance from a keypoint to the nearest point, in point spacings: {np.median(distances):.2f} in the "
        f"median of {len(distances)} held-out blocks, and {max(distances):.2f} in the worst"
    )
    plotted_indices = values.block or [test_indices[len(test_indices) * quarter // 4] for quarter in (1, 2, 3)]
    blocks = {f"{store.rooms[index]}, block {index}": locate_keypoints(index) for index in plotted_indices}
    plot_keypoints(blocks).savefig(values.output)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
