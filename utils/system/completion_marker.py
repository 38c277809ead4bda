"""Hidden files that record finished outputs, so that a rerun can skip them."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pointseg.utils.system.files import compute_checksum, shorten_file_name, write_text


@dataclasses.dataclass(frozen=True)
class CompletionMarker:
    """The file `.<output name>.receipt`, a JSON object with the keys `recipe` and `view`.

    Optional keys are `context`, and the `size` and `checksum` of the output when it was written.

    Attributes:
        output: The output file.
        fingerprint: Identifies everything that the output depends on. Stored as `recipe`.
        directory: The marker's directory. Default: that of `output`.
        context: Identifies the other files that were read as context for the output, if there can be any.
    """

    output: Path
    fingerprint: str
    directory: Path | None = None
    context: str | None = None

    @property
    def path(self) -> Path:
        return (self.directory or self.output.parent) / f".{shorten_file_name(self.output.name)}.receipt"

    def is_valid(self) -> bool:
        """Returns whether the output was written with this fingerprint, and is not empty."""
        return self._matches_fingerprint() and self.output.stat().st_size > 0

    def has_context_changed(self) -> bool:
        """Returns whether the output was written with another `context`. Release 0.1.0 recorded none."""
        return bool(self._load_fields().get("context", self.context) != self.context)

    def is_output_unmodified(self) -> bool:
        """Returns whether the output, which is not empty, is known to have the content that it was written with."""
        return self._load_fields().get("checksum") == compute_checksum(self.output)

    def has_output_shrunk(self) -> bool:
        """Returns whether the output is smaller than when it was written."""
        return bool(self.output.stat().st_size < self._load_fields().get("size", 0))

    def remove_empty_output(self) -> None:
        """Removes the output if it was written with this fingerprint, but has been truncated to 0 bytes."""
        if self._matches_fingerprint() and not self.output.stat().st_size:
            self.output.unlink()

    def load_summary(self) -> Any:
        """Returns the value passed to `save_summary`, or None."""
        return self._load_fields().get("view")

    def save_summary(self, summary: Any) -> None:
        """Adds the output's JSON-serialisable part of a report to the marker."""
        self._save_fields(self._load_fields() | {"view": summary})

    @contextlib.contextmanager
    def track_write(self) -> Iterator[None]:
        """Wraps an atomic write of the output. Even if the process is killed, the marker describes no other content."""
        fields: dict[str, Any] = {} if self.context is None else {"context": self.context}
        if self.output.exists():
            self.path.unlink(missing_ok=True)
        else:
            self._save_fields(fields)
        try:
            yield
        except BaseException as error:
            if isinstance(error, Exception) or not self.output.exists():
                self.path.unlink(missing_ok=True)
            raise
        fields["size"] = self.output.stat().st_size
        if self.context is not None and fields["size"]:
            fields["checksum"] = compute_checksum(self.output)
        self._save_fields(fields)

    def _matches_fingerprint(self) -> bool:
        return self.output.exists() and self._load_fields().get("recipe") == self.fingerprint

    def _save_fields(self, fields: dict[str, Any]) -> None:
        write_text(self.path, json.dumps({"recipe": self.fingerprint, "view": None} | fields))

    def _load_fields(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path.read_bytes()))
        except OSError, ValueError, TypeError:
            return {}


def has_completion_marker(path: Path) -> bool:
    """Returns whether `path` is the output of an earlier run, whatever its fingerprint."""
    return CompletionMarker(path, "").path.exists()
