"""Shared by all commands: flag definitions, `--help`, and one-line error messages."""

import contextlib
import gc
import inspect
import io
import logging
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from absl import app, flags
from tqdm.contrib.logging import logging_redirect_tqdm

from pointseg.utils.errors import InputError, format_error
from pointseg.utils.system.parallel import get_cpu_count
from pointseg.utils.system.workers import WorkerPool

EXIT_INTERRUPTED = 130
HELP_ARGUMENTS = frozenset({"--help", "-help", "--helpshort", "-h", "-?"})
_GC_THRESHOLD = 50_000  # Allocations between collections. Importing and tracing create millions of long-lived objects.
_MAX_HELP_WIDTH = 120
_REQUIRED_GROUP = "Required"
_DEFAULT_GROUP = "Options"

_group_titles: dict[str, str] = {}  # By flag name.


def run_command(docstring: str | None, define_flags: Callable[[], None], main: Callable[[], None]) -> None:
    """Parses the command line and runs a script.

    Args:
        docstring: The script's description for `--help`. An indented block under "Example:" is printed first.
        define_flags: Called only now, so that scripts which share flag names can be imported together.
        main: The script's body. An `InputError` or `OSError` from it becomes one line on stderr and status 1.
    """
    gc.set_threshold(_GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does, for file names that are not UTF-8.
    del flags.FLAGS.log_dir  # absl defines it for its own log files, which no command writes.
    with group_flags(_DEFAULT_GROUP):
        define_flags()
    required_names = [name for name in _group_titles if _is_required(name)]
    if HELP_ARGUMENTS.intersection(sys.argv[1:]):
        print_help(_format_help(docstring or "", required_names))
        return
    app.run(lambda _: _run_main(main), flags_parser=lambda argv: _parse_flags(argv, required_names))


@contextlib.contextmanager
def group_flags(title: str) -> Iterator[None]:
    """Lists the flags defined in the block under `title` in `--help`. The innermost block takes precedence."""
    existing_names = set(flags.FLAGS)
    yield
    for name in flags.FLAGS:
        if name not in existing_names:
            _group_titles.setdefault(name, title)


def print_help(text: str) -> None:
    """Prints `text`, tolerating a reader such as `head` that closes the pipe early."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # The interpreter flushes again on exit.


@group_flags("Workers")
def define_worker_flags(max_default_count: int = 8) -> None:
    """Defines the flags of `create_worker_pool`. The default is one worker per CPU, up to `max_default_count`."""
    default_count = min(get_cpu_count(), max_default_count)
    flags.DEFINE_integer("workers", default_count, "Number of processes; each handles one file.", lower_bound=1)
    flags.DEFINE_string("scheduler", None, "Address of a Dask scheduler, whose workers replace the local ones.")


def create_worker_pool(*path_flag_names: str) -> WorkerPool:
    """Returns the pool that the flags select.

    Args:
        *path_flag_names: Flags to make absolute for a Dask cluster, whose workers have other working directories.
    """
    flag_values = flags.FLAGS
    if flag_values.scheduler:
        for name in path_flag_names:
            if path := flag_values[name].value:
                flag_values[name].value = str(Path(path).absolute())
    return WorkerPool(flag_values.workers, True, flag_values.scheduler)


def define_positive_flag(name: str, default: float | None, help_text: str) -> None:
    """Defines a float flag whose value must be finite and positive."""
    flags.DEFINE_float(name, default, help_text)
    register_validator(name, lambda value: value is None or 0 < value < float("inf"), "must be above 0")


def register_validator(name: str, is_valid: Callable[[Any], bool], message: str) -> None:
    """A typed wrapper of `flags.register_validator`."""
    flags.register_validator(name, is_valid, message)  # type: ignore[no-untyped-call]


def build_from_flags[Config](config_class: type[Config], **overrides: Any) -> Config:
    """Builds a dataclass whose fields, except for `overrides`, are named after flags. Lists become tuples."""
    names = inspect.signature(config_class).parameters
    values = {name: flags.FLAGS[name].value for name in names if name not in overrides}
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
    return config_class(**values, **overrides)


@group_flags("Reading files")
def define_read_flags(labelled: bool = False) -> None:
    """Defines the flags of `ReadOptions`. `labelled` adds those that locate the ground truth."""
    flags.DEFINE_enum(
        "units", None, ["m", "cm", "mm", "ft", "us_ft"], "Unit of the coordinates. Default: the CRS's, or m."
    )
    flags.DEFINE_enum("up_axis", None, ["z", "y"], "Vertical axis. Default: z.")
    flags.DEFINE_list("columns", [], "Column names of a text or .npy table, such as x,y,z,intensity,r,g,b.")
    if labelled:
        flags.DEFINE_string("label_field", None, "Field that holds the ground truth. Default: detected by its name.")
        flags.DEFINE_string(
            "truth_dir", None, "Directory of US3D's _CLS.txt files. Default: beside each tile, or in --data_dir."
        )


def define_vote_flag() -> None:
    flags.DEFINE_integer(
        "votes",
        None,
        "leannet: number of rotated passes to average. Default: the model's, or 1 to 6 by the cloud's size.",
    )


@group_flags("Device")
def define_device_flags() -> None:
    flags.DEFINE_integer("gpu", 0, "Index of the GPU to use, if there is one; -1 for the CPU.", lower_bound=-1)
    flags.DEFINE_enum(
        "precision", "auto", ["auto", "float32", "bfloat16"], "auto is bfloat16 where the hardware supports it."
    )


def _is_required(name: str) -> bool:
    """Returns whether a flag's validators reject its default. absl implements `required=True` as a validator."""
    try:
        for validator in flags.FLAGS[name].validators:
            validator.verify(flags.FLAGS)
    except flags.ValidationError:
        return True
    return False


def _format_help(docstring: str, required_names: list[str]) -> str:
    """Returns the docstring's example or a usage line, then the rest of the docstring, then the flags by group."""
    description = inspect.cleandoc(docstring)
    if match := re.search(r"^Examples?:(\n +\S.*)+\n*", description, re.MULTILINE):
        sections = [match[0], description.replace(match[0], "")]
    else:
        arguments = [f"--{name}={name.upper()}" for name in required_names]
        sections = [" ".join(["Usage:", sys.argv[0], *arguments, "[--flag=value ...]"]), description]
    groups: dict[str, list[str]] = {_REQUIRED_GROUP: [], _DEFAULT_GROUP: []}
    for name, title in _group_titles.items():
        groups.setdefault(_REQUIRED_GROUP if name in required_names else title, []).append(_format_flag(name))
    sections += ["\n".join([f"{title}:", *entries]) for title, entries in groups.items() if entries]
    return "\n\n".join(section.strip() for section in sections)


def _format_flag(name: str) -> str:
    flag = flags.FLAGS[name]
    text = f"--{'[no]' if flag.boolean else ''}{name}: {flag.help}"
    if flag.default not in (None, []):
        text += f" (default: {flag.default_as_str})".replace("'", "")
    width = min(shutil.get_terminal_size().columns, _MAX_HELP_WIDTH)
    return textwrap.fill(text, width, initial_indent="  ", subsequent_indent="      ", break_on_hyphens=False)


def _parse_flags(argv: list[str], required_names: list[str]) -> list[str]:
    try:
        positional_arguments: list[str] = flags.FLAGS(argv)
    except flags.Error as error:
        message = " ".join(str(error).split())
        for name in required_names:
            if f"--{name}=None" in message:
                sys.exit(f"error: {format_missing_flag(name)}")
        sys.exit(f"error: {message} (see --help)")
    if positional_arguments[1:]:
        sys.exit(f"error: unexpected argument {positional_arguments[1]}; flags are written --name=value (see --help)")
    return positional_arguments


def format_missing_flag(name: str) -> str:
    """Returns the error message for the absent flag `name`, including its help text."""
    return f"--{name} is required. {flags.FLAGS[name].help} (see --help)"


def _run_main(main: Callable[[], None]) -> None:
    logger = logging.getLogger("pointseg")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger.addHandler(handler)
    logger.propagate = False
    try:
        with logging_redirect_tqdm([logger]):
            main()
    except (InputError, OSError, MemoryError) as error:
        sys.exit(f"error: {format_error(error)}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(EXIT_INTERRUPTED)
    finally:
        gc.freeze()  # Otherwise collecting TensorFlow's objects delays the exit by up to two seconds.
