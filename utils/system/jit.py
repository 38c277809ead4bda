"""Just-in-time compilation with Numba."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numba


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles `function` on its first call, and caches the machine code on disk if any cache directory is writable.

    The kernel assumes that no value is NaN. It releases the GIL, so threads run it in parallel.
    """
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", fastmath={"nnan", "nsz"})
    with contextlib.suppress(RuntimeError):  # Raised for a read-only installation without a writable home directory.
        dispatcher.enable_caching()
    return cast(Function, dispatcher)
