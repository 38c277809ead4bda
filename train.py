"""Trains a network on labelled clouds or an HDF5 directory.

Examples:
  pointseg train --data_dir=labelled --log_dir=log --max_minutes=15
  pointseg train --data_dir=labelled_tile.laz --init_from=aerial --max_minutes=2

Repeating the command resumes the run, and a larger budget extends it. The defaults shown are PointNet's. Those of
pointnet2, pointsift and keypoint are --batch_size=5 --max_epoch=200 --augment, and those of leannet --batch_size=4
--max_epoch=20 --optimizer=muon --learning_rate=0.012; for all four the decay is fitted to the budget. A run that keeps
the classes of --init_from has a lower default --learning_rate."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from pointseg.models.options import DEFAULT_KEYPOINT_HEAD, KEYPOINT_HEADS, MAX_KEYPOINTS, KeypointOptions
from pointseg.models.presets import PRESETS
from pointseg.models.registry import ARCHITECTURES
from pointseg.training.config import ORIGINAL_MAX_EPOCH, StoppingCriteria, TrainingConfig
from pointseg.utils import cli
from pointseg.utils.errors import InputError

if TYPE_CHECKING:
    from pointseg.data_prep.planning.plan import CloudOptions

FLAGS = flags.FLAGS

_ORIGINAL_DATA_DIR = Path("indoor3d_sem_seg_hdf5_data")
_AMBIGUOUS_CODE_PATTERN = r"(?:([^/]+)/)?(\d+) *[:=] *(\d+(?: *\+ *\d+)*)"


def define_flags() -> None:
    _define_run_flags()
    _define_budget_flags()
    _define_cloud_flags()
    _define_optimization_flags()
    _define_keypoint_flags()
    _define_device_flags()


@cli.group_flags("Data and model")
def _define_run_flags() -> None:
    flags.DEFINE_enum(
        "model", None, list(ARCHITECTURES), "Default: that of --init_from; leannet for clouds, else pointnet."
    )
    flags.DEFINE_string(
        "data_dir", None, f"Labelled clouds, or an HDF5 directory. Default: [data/]{_ORIGINAL_DATA_DIR}."
    )
    flags.DEFINE_string("log_dir", "log", "Output directory of the model, the log and the checkpoint.")
    flags.DEFINE_integer(
        "test_area", None, "The area to hold out. Default: 6 in S3DIS's blocks; else val/, or a fifth.", lower_bound=0
    )
    flags.DEFINE_string("test_filelist", None, "Rooms or tiles to hold out instead, one per line, by name or path.")
    flags.DEFINE_string(
        "init_from",
        None,
        f"A model or preset ({', '.join(PRESETS)}) to fine-tune. It keeps its classes if the data use its codes.",
    )


@cli.group_flags("Budget")
def _define_budget_flags() -> None:
    flags.DEFINE_integer("max_epoch", ORIGINAL_MAX_EPOCH, "Budget in epochs.", lower_bound=1)
    cli.define_positive_flag(
        "max_minutes", None, "Wall-clock budget. Without --max_epoch and --decay_step, the decay is fitted to it."
    )
    flags.DEFINE_integer("max_steps", None, "Budget in steps, which otherwise works like --max_minutes.", lower_bound=1)


@cli.group_flags("Device")
def _define_device_flags() -> None:
    cli.define_device_flags()
    flags.DEFINE_integer("devices", 1, "GPUs to divide each batch among, from --gpu; without any, logical CPUs.", 1, 64)


@cli.group_flags("Optimisation")
def _define_optimization_flags() -> None:
    defaults = TrainingConfig()
    flags.DEFINE_integer("num_point", None, "Points per sample. Default: as stored, or fitted to the clouds.", 1, 2**17)
    flags.DEFINE_integer("batch_size", defaults.batch_size, "Samples per step.", 1, 256)
    cli.define_positive_flag("learning_rate", defaults.learning_rate, "The learning rate before any decay.")
    flags.DEFINE_float("momentum", defaults.momentum, "For --optimizer=momentum.", 0, 1)
    flags.DEFINE_enum("optimizer", defaults.optimizer, ["adam", "momentum", "muon"], "The optimiser.")
    flags.DEFINE_integer("decay_step", defaults.decay_step, "Samples between learning rate decays.", lower_bound=1)
    flags.DEFINE_float("decay_rate", defaults.decay_rate, "The learning rate's factor at each decay.", 0, 1)
    flags.DEFINE_integer("seed", defaults.seed, "Seed of the weights, the sample order and dropout.", 0, 2**31 - 1)
    flags.DEFINE_bool("augment", None, "Rotate and mirror samples. Default: off for S3DIS's blocks, otherwise on.")
    flags.DEFINE_float(
        "distillation_weight",
        None,
        "Weight of the predictions of --init_from in the targets. Default: up to 0.4.",
        0,
        1,
    )
    flags.DEFINE_bool("weight_rare_classes", False, "Weight the loss of a rare class by a factor of up to 10.")


@cli.group_flags("The keypoint network")
def _define_keypoint_flags() -> None:
    defaults = KeypointOptions()
    flags.DEFINE_bool("orientation_encoding", defaults.orientation_encoding, "keypoint: encode each point's octants.")
    flags.DEFINE_integer("num_keypoints", defaults.num_keypoints, "keypoint: 0 removes that branch.", 0, MAX_KEYPOINTS)
    flags.DEFINE_enum("keypoint_head", DEFAULT_KEYPOINT_HEAD, KEYPOINT_HEADS, "keypoint: how keypoints are located.")
    flags.DEFINE_float(
        "separation_distance", defaults.separation_distance, "keypoint: penalise keypoints closer than this.", 0, 2
    )
    flags.DEFINE_float(
        "closeness_distance", defaults.closeness_distance, "keypoint: penalise neighbours farther than this.", 0, 2
    )


@cli.group_flags("Labelled clouds")
def _define_cloud_flags() -> None:
    cli.define_read_flags(labelled=True)
    cli.define_positive_flag("block_size", None, "Side of a block in metres. Default: fitted to the clouds.")
    cli.define_positive_flag("voxel_size", None, "leannet: side of a voxel in metres. Default: fitted to the clouds.")
    flags.DEFINE_enum("dataset", None, ["s3dis", "us3d", "isprs"], "Use this data set's classes; ignore other codes.")
    flags.DEFINE_list("class_names", [], "Names for codes, such as 2:ground,6:building.")
    flags.DEFINE_list("merge_codes", [], "Codes to map to other codes, such as 3:5,4:5.")
    flags.DEFINE_list("ignore_codes", None, "Codes excluded from the loss. Default: ASPRS 0, 7, 12 and 18.")
    flags.DEFINE_list("ambiguous_codes", [], "leannet: codes that mean one of several classes, such as north/1:1+5.")
    for name, pattern, example in (
        ("ambiguous_codes", _AMBIGUOUS_CODE_PATTERN, "1:1+5, or north/1:1+5 for one directory or file"),
        ("class_names", r"\d+ *[:=].*\S", "2:ground,6:building"),
        ("merge_codes", r"\d+ *[:=] *\d+", "3:5,4:5"),
        ("ignore_codes", r"-?\d+", "0,65"),
    ):
        cli.register_validator(name, functools.partial(_matches_all, pattern), f"must be written like {example}")


def _matches_all(pattern: str, items: list[str] | None) -> bool:
    return all(re.fullmatch(pattern, item) for item in items or ())


def _parse_code_mapping(items: list[str]) -> dict[int, str]:
    """Parses items of the form `code:value`."""
    return {int(code): value.strip() for code, value in (re.split("[:=]", item, maxsplit=1) for item in items)}


def _build_config(data_dir: Path) -> TrainingConfig:
    """Selects the network, and makes its defaults those of the flags."""
    from pointseg.data_prep.blocks.reader import contains_blocks
    from pointseg.models.storage.model_file import read_network_name

    if FLAGS.init_from:
        network = FLAGS.model or read_network_name(Path(FLAGS.init_from))
    else:
        network = FLAGS.model or ("pointnet" if contains_blocks(data_dir) else "leannet")
        FLAGS.set_default("model", network)
    architecture = ARCHITECTURES[network]
    for name, value in architecture.defaults.items():
        FLAGS.set_default(name, value)
    options = {name: FLAGS[name].value for name in KeypointOptions.STORED_FIELDS if FLAGS[name].present}
    if unsupported_names := options.keys() - architecture.options.STORED_FIELDS.keys():
        raise InputError(f"--{min(unsupported_names)} is for --model=keypoint; received --model={network}")
    if network == "keypoint" and not FLAGS.init_from:
        options.setdefault("keypoint_head", _get_default_keypoint_head())
    has_default_rate = not FLAGS["learning_rate"].present
    return cli.build_from_flags(TrainingConfig, options=options, has_default_learning_rate=has_default_rate)


def _get_default_keypoint_head() -> str:
    """Returns the head of the run in --log_dir, so that a change of the default does not stop it from resuming."""
    from pointseg.training.checkpoint import read_network_options

    stored_options = read_network_options(Path(FLAGS.log_dir))
    if stored_options is None:
        return DEFAULT_KEYPOINT_HEAD
    return str(stored_options.get("keypoint_head", KeypointOptions.keypoint_head))


def _build_cloud_options() -> CloudOptions:
    from pointseg.data_prep.datasets.reader import ReadOptions
    from pointseg.data_prep.labels.class_mapping import AmbiguousCode, ClassMappingConfig
    from pointseg.data_prep.planning.plan import CloudOptions

    class_names = _parse_code_mapping(FLAGS.class_names)
    merge_codes = {code: int(target) for code, target in _parse_code_mapping(FLAGS.merge_codes).items()}
    ignore_codes = None if FLAGS.ignore_codes is None else tuple(map(int, FLAGS.ignore_codes))
    ambiguous_codes = tuple(
        AmbiguousCode(scope, int(code), tuple(map(int, class_codes.split("+"))))
        for item in FLAGS.ambiguous_codes
        for scope, code, class_codes in re.findall(_AMBIGUOUS_CODE_PATTERN, item)
    )
    classes = ClassMappingConfig(FLAGS.dataset, class_names, merge_codes, ignore_codes, ambiguous_codes)
    return CloudOptions(cli.build_from_flags(ReadOptions), classes, FLAGS.block_size, FLAGS.voxel_size)


def main() -> None:
    from pointseg.models.ops.runtime import skip_optional_imports
    from pointseg.training.launcher import train

    skip_optional_imports()
    default_data_dir = _ORIGINAL_DATA_DIR if _ORIGINAL_DATA_DIR.exists() else "data" / _ORIGINAL_DATA_DIR
    data_dir = Path(FLAGS.data_dir or default_data_dir)
    config = _build_config(data_dir)
    criteria = cli.build_from_flags(StoppingCriteria)
    if (FLAGS.max_minutes or FLAGS.max_steps) and not FLAGS["max_epoch"].present:
        criteria = dataclasses.replace(criteria, max_epoch=None)
        if not FLAGS["decay_step"].present:
            config = dataclasses.replace(config, decay_step=None)
    held_out = Path(FLAGS.test_filelist) if FLAGS.test_filelist else FLAGS.test_area
    train(data_dir, Path(FLAGS.log_dir), held_out, config, criteria, FLAGS.gpu, _build_cloud_options(), FLAGS.devices)


def run() -> None:
    cli.run_command(__doc__, define_flags, main)


if __name__ == "__main__":
    run()
