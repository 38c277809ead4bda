"""Deferring SIGINT and SIGTERM until the work in progress can be saved."""

import signal
import threading
from types import FrameType
from typing import Any


class StopRequest:
    """A context manager that records the first signal and raises it again on exit. A second signal is not deferred.

    Attributes:
        requested: The number of the deferred signal, or None.
    """

    def __init__(self) -> None:
        self.requested: int | None = None
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[signal_number] = signal.signal(signal_number, self._record_signal)

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._restore_handlers()
        if self.requested and not exception_type:
            signal.raise_signal(self.requested)

    def _record_signal(self, signal_number: int, _: FrameType | None) -> None:
        self.requested = signal_number
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)
