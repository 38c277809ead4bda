"""Exceptions for invalid user input, as distinct from bugs."""

from pathlib import Path


class InputError(Exception):
    """A file or argument is invalid. The message is one line that names it and the cause."""


class NoLabelsError(InputError):
    """A cloud is readable, but has no ground truth."""


def format_error(error: BaseException, source: Path | None = None) -> str:
    """Returns a one-line message for `error`. It names `source` if the error has no file name of its own."""
    if isinstance(error, InputError):
        return " ".join(str(error).splitlines())
    path = getattr(error, "filename", None) or source
    cause = "not enough memory" if isinstance(error, MemoryError) else getattr(error, "strerror", None) or error
    return f"{path}: {cause}" if path else str(cause)
