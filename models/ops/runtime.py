"""TensorFlow's log level, devices, threads and precision. Call `initialize_tensorflow` before importing it."""

import contextlib
import gc
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from pointseg.models.ops.cache_directory import get_cache_directory, remove_oldest_files
from pointseg.utils.errors import InputError
from pointseg.utils.system.parallel import get_cpu_count
from pointseg.utils.system.startup import import_without

PRECISIONS = ("auto", "float32", "bfloat16")
_NATIVE_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
_XLA_CACHE_FLAG = "--tf_xla_persistent_cache_directory"
_skipped_module_names: list[str] = []
_initialization_lock = threading.Lock()  # A Dask worker may initialise from several threads.


def initialize_tensorflow(
    gpu: int = 0, precision: str = "auto", devices: int = 1, concurrent_samples: int | None = None
) -> str:
    """Imports and configures TensorFlow. If it is already running, its devices and threads are left unchanged.

    Args:
        gpu: The index of the first GPU, or -1 for the CPU. 0 selects the CPU if no GPU is visible.
        precision: One of `PRECISIONS`. "auto" selects bfloat16 if the hardware supports it.
        devices: The number of consecutive GPUs, or of logical CPU devices.
        concurrent_samples: The number of samples that are computed at once, such as the batch size. If there are at
            least two cores for each, operations are split over the cores. None: at least one for each core.

    Returns:
        The name of the Keras dtype policy to compute in.

    Raises:
        InputError: A requested GPU is not visible.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # By default only some Intel processors get it.
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    with _initialization_lock, _capture_native_stderr(), _suspend_garbage_collection():
        if "tensorflow" not in sys.modules:
            _enable_machine_code_cache()
            import_without("tensorflow", *_skipped_module_names)
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
    tf.get_logger().setLevel(logging.ERROR)  # Hides retracing warnings, which each level of a network causes.
    selected_gpus = _select_gpus(gpus, gpu, devices)
    with contextlib.suppress(RuntimeError):  # Raised if TensorFlow is already running.
        tf.config.set_visible_devices(selected_gpus, "GPU")
        for device in selected_gpus:
            tf.config.experimental.set_memory_growth(device, True)  # The default reserves all of its memory.
        if not selected_gpus and devices > 1:
            logical_devices = [tf.config.LogicalDeviceConfiguration()] * devices
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical_devices)
        # One block per core stays in that core's cache, unlike an operation that is split over the cores.
        cpu_count = get_cpu_count()
        has_spare_cores = cpu_count >= 2 * (concurrent_samples or cpu_count)
        tf.config.threading.set_intra_op_parallelism_threads(cpu_count if has_spare_cores else 1)
        tf.config.threading.set_inter_op_parallelism_threads(cpu_count)
    if precision == "auto":
        if selected_gpus:
            details = tf.config.experimental.get_device_details(selected_gpus[0])
            has_bfloat16 = details.get("compute_capability", (0,)) >= (8, 0)
        else:
            has_bfloat16 = os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1" and has_native_bfloat16()
        precision = "bfloat16" if has_bfloat16 else "float32"
    return "mixed_bfloat16" if precision == "bfloat16" else "float32"


def skip_optional_imports() -> None:
    """Makes TensorFlow load a third faster, without Keras's plots and converters. Only commands call it."""
    _skipped_module_names[:] = "IPython", "jax", "matplotlib.pyplot", "pandas", "scipy.signal", "sklearn"


def describe_device() -> str:
    """Returns the devices that `initialize_tensorflow` selected, such as "CPU" or "GPU 0 (Tesla T4)"."""
    import tensorflow as tf

    descriptions = []
    for device in tf.config.get_visible_devices("GPU"):
        index = device.name.rpartition(":")[2]
        device_name = tf.config.experimental.get_device_details(device).get("device_name", "unknown model")
        descriptions.append(f"GPU {index} ({device_name})")
    return ", ".join(descriptions) or "CPU"


@contextlib.contextmanager
def disable_graph_optimizer() -> Iterator[None]:
    """Disables Grappler for the functions that are traced or called in the block."""
    import tensorflow as tf

    was_disabled = tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": was_disabled})


def has_native_bfloat16(cpuinfo: Path = Path("/proc/cpuinfo")) -> bool:
    """TensorFlow's builds use these instructions on Linux only; emulated, bfloat16 is slower than float32."""
    return cpuinfo.exists() and not _NATIVE_BFLOAT16_FLAGS.isdisjoint(cpuinfo.read_text().split())


def _enable_machine_code_cache() -> None:
    """Makes XLA keep what it compiles, unless the user or a parent process has chosen a directory for that."""
    xla_flags = os.environ.get("TF_XLA_FLAGS", "")
    if _XLA_CACHE_FLAG not in xla_flags and (directory := get_cache_directory()):
        remove_oldest_files(directory)
        os.environ["TF_XLA_FLAGS"] = f'{xla_flags} {_XLA_CACHE_FLAG}="{directory}"'.strip()


def _select_gpus(gpus: list[object], first_index: int, device_count: int) -> list[object]:
    if first_index < 0 or (first_index == 0 and not gpus):
        return []
    if not gpus:
        raise InputError(
            f"--gpu={first_index}: TensorFlow sees no GPU; install the gpu extra and a driver, or pass --gpu=-1"
        )
    last_index = first_index + device_count - 1
    if last_index >= len(gpus):
        raise InputError(f"--gpu={first_index}: needs GPU {last_index}, but the last visible GPU is {len(gpus) - 1}")
    return gpus[first_index : last_index + 1]


@contextlib.contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Garbage collection would take a fifth of TensorFlow's import time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _capture_native_stderr() -> Iterator[None]:
    """Hides the messages that TensorFlow's libraries write before any log level applies, unless loading fails."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as captured, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        except Exception:
            captured.seek(0)
            stderr.write(captured.read())
            raise
        finally:
            os.dup2(stderr.fileno(), 2)
