"""Scores a model, or files that are classified already, against labelled clouds. --pool combines several scores.

Examples:
  pointseg evaluate --model_path=log --data_dir=tiles --held_out --dump_dir=dump
  pointseg evaluate --predicted_dir=classified --data_dir=reference --dump_dir=dump --disagreements
  pointseg evaluate --pool=dump1,dump2,dump3 --dump_dir=pooled
"""

import re
from pathlib import Path

from absl import flags

from pointseg.models.presets import PRESETS
from pointseg.utils import cli
from pointseg.utils.errors import InputError

_MERGE_PATTERN = re.compile(r"(\d{1,9}) *[:=] *(\d{1,9})")
_COMPARISON_FLAGS = ("predicted_field", "asprs")
_MODEL_FLAGS = (
    *("num_point", "no_clutter", "votes", "room_data_filelist", "test_area", "held_out"),
    *("protocol", "repeats", "output_filelist", "visu"),
)


def define_flags() -> None:
    flags.DEFINE_string("dump_dir", None, "Directory for dumps, views, report.html and metrics.json.", required=True)
    with cli.group_flags("Model"):
        flags.DEFINE_string(
            "model_path",
            None,
            f"A preset ({', '.join(PRESETS)}), a model.keras, an original checkpoint, their directory, or an ONNX "
            "export. Omit it only with --predicted_dir or --pool.",
        )
        flags.DEFINE_list("pool", None, "Dump directories, or lists of _pred.txt files, to pool without a model.")
        flags.DEFINE_integer("num_point", None, "Points per sample. Default: as in training.", 1, 2**17)
        flags.DEFINE_integer("batch_size", 1, "Samples queued per core. It does not affect labels.", 1, 256)
        flags.DEFINE_bool("no_clutter", False, "Never predict clutter; its points still count, as errors.")
        cli.define_vote_flag()
    with cli.group_flags("Classified files"):
        flags.DEFINE_string(
            "predicted_dir", None, "A directory of classified clouds, or one, to score without a model."
        )
        flags.DEFINE_string("predicted_field", None, "Field that holds their classes. Default: detected by its name.")
        flags.DEFINE_bool("asprs", None, "Whether the codes are those of the LAS specification. Default: detected.")
    with cli.group_flags("Data"):
        flags.DEFINE_string("data_dir", None, "A directory of labelled clouds, or one such file.")
        flags.DEFINE_string("room_data_filelist", None, "A list of labelled clouds, one per line; replaces --data_dir.")
        flags.DEFINE_integer("test_area", None, "With --data_dir: only the rooms of this area.", lower_bound=0)
        flags.DEFINE_bool("held_out", False, "Score only the files and regions that the model was not trained on.")
    with cli.group_flags("Protocol"):
        flags.DEFINE_enum("protocol", "all_points", ["all_points", "sampled"], "sampled is the original PointNet's.")
        flags.DEFINE_integer("repeats", 1, "Number of draws to score, with --protocol=sampled.", 1, 1000)
        flags.DEFINE_integer("seed", 0, "Seed of those draws.", lower_bound=0)
        flags.DEFINE_list("merge_codes", [], "Codes to replace in both the truth and the prediction, such as 3:5,4:5.")
        cli.register_validator(
            "merge_codes", lambda items: all(map(_MERGE_PATTERN.fullmatch, items)), "must be written like 3:5,4:5"
        )
    with cli.group_flags("Output"):
        flags.DEFINE_bool("disagreements", False, "Write each cloud's wrong points to <name>_disagreements.laz.")
        flags.DEFINE_string("output_filelist", None, "A file in which to list the _pred.txt files.")
        flags.DEFINE_bool("visu", False, "Also write _pred.obj and _gt.obj.")
        flags.DEFINE_bool("views", True, "Write a PNG of each cloud: colour, ground truth and prediction.")
    cli.define_read_flags(labelled=True)
    cli.define_device_flags()


def _find_cloud_paths() -> dict[str, Path]:
    """Returns the files that the flags select, by cloud name."""
    from pointseg.data_prep.datasets.discovery import read_room_list
    from pointseg.data_prep.datasets.reader import discover_clouds

    flag_values = flags.FLAGS
    if bool(flag_values.room_data_filelist) == bool(flag_values.data_dir):
        raise InputError("give either --room_data_filelist or --data_dir")
    if flag_values.data_dir:
        return discover_clouds(Path(flag_values.data_dir), flag_values.test_area, [Path(flag_values.dump_dir)])
    if flag_values.test_area is not None:
        raise InputError(
            f"--test_area={flag_values.test_area} needs --data_dir; a --room_data_filelist is not filtered"
        )
    return read_room_list(Path(flag_values.room_data_filelist))


def _parse_merge_codes() -> dict[int, int]:
    return {int(code): int(target) for item in flags.FLAGS.merge_codes for code, target in _MERGE_PATTERN.findall(item)}


def _require_default_values(flag_names: tuple[str, ...], mode_flag_name: str) -> None:
    for name in flag_names:
        if flags.FLAGS[name].value != flags.FLAGS[name].default:
            raise InputError(f"--{name} has no effect with --{mode_flag_name}; received {flags.FLAGS[name].value}")


def _compare_files() -> None:
    from pointseg.evaluation.comparison import compare_classifications
    from pointseg.utils.reporting.report import REPORT_NAME

    flag_values = flags.FLAGS
    if not flag_values.data_dir:
        raise InputError("--predicted_dir needs --data_dir, the reference files")
    result = compare_classifications(
        flag_values.predicted_dir,
        flag_values.data_dir,
        flag_values.dump_dir,
        merge_codes=_parse_merge_codes(),
        disagreements=flag_values.disagreements,
        asprs=flag_values.asprs,
        predicted_field=flag_values.predicted_field,
        label_field=flag_values.label_field,
        units=flag_values.units,
        up_axis=flag_values.up_axis,
        columns=flag_values.columns,
        truth_dir=flag_values.truth_dir,
    )
    print(result.format_table())
    print(f"Report: {Path(flag_values.dump_dir, REPORT_NAME)}")


def _evaluate_model() -> None:
    from pointseg.data_prep.datasets.reader import ReadOptions
    from pointseg.evaluation.config import EvaluationConfig
    from pointseg.evaluation.evaluator import evaluate
    from pointseg.models.ops.runtime import skip_optional_imports
    from pointseg.utils.reporting.report import REPORT_NAME

    skip_optional_imports()
    flag_values = flags.FLAGS
    model_path, dump_dir = Path(flag_values.model_path), Path(flag_values.dump_dir)
    cloud_paths = _find_cloud_paths()
    output_filelist = Path(flag_values.output_filelist) if flag_values.output_filelist else None
    input_paths = Path(flag_values.room_data_filelist or flag_values.data_dir), model_path, *cloud_paths.values()
    if output_filelist and output_filelist.resolve() in {path.resolve() for path in input_paths}:
        raise InputError(f"{output_filelist}: is an input; --output_filelist would overwrite it")
    config = cli.build_from_flags(EvaluationConfig, merge_codes=tuple(_parse_merge_codes().items()))
    read_options = cli.build_from_flags(ReadOptions)
    if flag_values.data_dir:
        read_options = read_options.with_default_truth_dir(Path(flag_values.data_dir))
    print(evaluate(model_path, cloud_paths, dump_dir, config, output_filelist, read_options).format_table())
    print(f"Report: {dump_dir / REPORT_NAME}")


def main() -> None:
    flag_values = flags.FLAGS
    modes = [f"--{name}" for name in ("model_path", "predicted_dir", "pool") if flag_values[name].value]
    if len(modes) > 1:
        raise InputError(f"give either {modes[0]} or {modes[1]}; received both")
    if flag_values.predicted_dir:
        _require_default_values(_MODEL_FLAGS, "predicted_dir")
        _compare_files()
    elif flag_values.pool:
        _require_default_values((*_COMPARISON_FLAGS, "merge_codes", "disagreements"), "pool")
        from pointseg.evaluation.cross_validation import pool_folds

        print(pool_folds([Path(path) for path in flag_values.pool], Path(flag_values.dump_dir)).format_table())
    elif flag_values.model_path:
        _require_default_values(_COMPARISON_FLAGS, "model_path")
        _evaluate_model()
    else:
        raise InputError(cli.format_missing_flag("model_path"))


def run() -> None:
    cli.run_command(__doc__, define_flags, main)


if __name__ == "__main__":
    run()
