"""Labels every point of a scan, or of each scan in a directory, and writes a copy with all other data unchanged.

Examples:
  pointseg predict --model_path=aerial --input=scan.laz --output=labelled.laz
  pointseg predict --model_path=log --input=scans --output=labelled --report
  pointseg predict --model_path=aerial --input=tiles --output=labelled --preserve_classes=2 --output_classes=6
"""

from collections.abc import Callable

from absl import flags

from pointseg.models.presets import PRESETS
from pointseg.utils import cli
from pointseg.utils.errors import InputError
from pointseg.utils.system.startup import import_without, retain_freed_memory


def define_flags() -> None:
    flags.DEFINE_string(
        "model_path",
        None,
        f"A preset ({', '.join(PRESETS)}), a model.keras, an original checkpoint, their directory, or an ONNX export.",
        required=True,
    )
    flags.DEFINE_string("input", None, "A LAS, LAZ, PLY, PCD, E57, .npy or text file, or a directory.", required=True)
    flags.DEFINE_string("output", None, "A file, whose suffix selects the format, or a directory.", required=True)
    flags.DEFINE_bool("overwrite", False, "Replace existing outputs. An input is never replaced.")
    flags.DEFINE_bool("report", False, "Also write an HTML page with a 3D view.")
    flags.DEFINE_float(
        "buffer", None, "Metres of context from adjoining LAS and LAZ files; 0 for none. Default: what the model needs."
    )
    cli.define_vote_flag()
    with cli.group_flags("Classes and dimensions"):
        flags.DEFINE_list(
            "preserve_classes",
            None,
            "Input codes to keep besides noise, such as 2,9; none keeps only withheld points. "
            "Default, under ASPRS codes: every code but 0 and 1 that the model cannot output.",
        )
        flags.DEFINE_list("output_classes", None, "Codes to write, such as 5,6; other points keep their input code.")
        flags.DEFINE_list(
            "vegetation_heights",
            None,
            "Metres above the ground that separate classes 3, 4 and 5, such as 0.5,1.5. Default: the model's.",
        )
        flags.DEFINE_bool("height_above_ground", False, "Add HeightAboveGround, in the file's vertical unit.")
        flags.DEFINE_bool("confidence", True, "Add the probability of each point's class.")
    cli.define_read_flags()
    cli.define_device_flags()
    cli.define_worker_flags(max_default_count=1)  # One process uses every core, and overlaps files in threads.


def main() -> None:
    flag_values = flags.FLAGS
    preserves_none = flag_values.preserve_classes == ["none"]
    preserve_classes = [] if preserves_none else _parse_numbers("preserve_classes", int, "class codes, or none")
    output_classes = _parse_numbers("output_classes", int, "class codes")
    vegetation_heights = _parse_numbers("vegetation_heights", float, "two heights")

    retain_freed_memory()
    # These optional imports would take a third of the start-up time. No kernel calls BLAS, and no input is a URL.
    import_without("numba.np.arraymath", "scipy", "scipy.linalg.cython_blas")
    import_without("laspy", "requests")
    from pointseg.inference.files.batch_prediction import label_files
    from pointseg.inference.segmenter import load

    label_files(
        load(flag_values.model_path, gpu=flag_values.gpu, precision=flag_values.precision, votes=flag_values.votes),
        flag_values.input,
        flag_values.output,
        overwrite=flag_values.overwrite,
        report=flag_values.report,
        confidence=flag_values.confidence,
        buffer=flag_values.buffer,
        preserve_classes=preserve_classes,
        output_classes=output_classes,
        vegetation_heights=vegetation_heights,
        height_above_ground=flag_values.height_above_ground,
        units=flag_values.units,
        up_axis=flag_values.up_axis,
        columns=flag_values.columns,
        workers=flag_values.workers,
        scheduler=flag_values.scheduler,
    )


def _parse_numbers[Number](name: str, convert: Callable[[str], Number], description: str) -> list[Number] | None:
    """Returns the values of the list flag `name`, or None if it is absent. An empty value is invalid."""
    items = flags.FLAGS[name].value
    try:
        return None if items is None else [convert(item) for item in items or [""]]
    except ValueError:
        raise InputError(
            f"--{name} must be comma-separated {description}; received {','.join(items or ())!r}"
        ) from None


def run() -> None:
    cli.run_command(__doc__, define_flags, main)


if __name__ == "__main__":
    run()
