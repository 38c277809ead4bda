"""Plots mIoU on Auckland against training time, from the stored runs of every network."""

from pathlib import Path

from absl import flags
from matplotlib.figure import Figure

from pointseg.utils import cli
from pointseg.utils.reporting.results import EvaluationResult

NETWORK_TITLES = {
    "leannet": "LeanNet",
    "pointnet2": "PointNet++",
    "keypoint": "Keypoint network",
    "pointsift": "PointSIFT",
    "ppcan": "PPCAN",
    "pointnet": "PointNet",
}


def define_flags() -> None:
    flags.DEFINE_string("results_dir", "notebooks/results", "The directory that contains leannet/ and auckland/.")
    flags.DEFINE_string("output", "docs/images/training_time.png", "The image to write.")


def load_miou_by_minutes(results_dir: Path, network: str) -> dict[int, float]:
    """Returns the mIoU in percent of each `<network>_<minutes>min` run under `results_dir`, ordered by minutes."""
    miou_by_minutes = {}
    for group in ("leannet", "auckland"):
        for run_dir in (results_dir / group).glob(f"{network}_*min"):
            minutes = int(run_dir.name.removeprefix(f"{network}_").removesuffix("min"))
            miou_by_minutes[minutes] = 100 * float(EvaluationResult.load(run_dir / "all_points").mean("mean_iou"))
    return dict(sorted(miou_by_minutes.items()))


def main() -> None:
    figure = Figure(figsize=(8, 4.4), dpi=100, layout="constrained")
    axes = figure.subplots()
    for network, title in NETWORK_TITLES.items():
        miou_by_minutes = load_miou_by_minutes(Path(flags.FLAGS.results_dir), network)
        axes.plot(list(miou_by_minutes), list(miou_by_minutes.values()), "o-", label=title)
    axes.set(xscale="log", xlabel="minutes of training on two cores", ylabel="mIoU (%)", ylim=(40, 85))
    axes.set_title("Auckland, five classes: seven tiles train, every point of three others is scored", fontsize=10)
    axes.set_xticks([1, 2, 4, 8, 15, 20], ["1", "2", "4", "8", "15", "20"])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(flags.FLAGS.output)


if __name__ == "__main__":
    cli.run_command(__doc__, define_flags, main)
