"""Device selection, with mock GPUs."""

from types import SimpleNamespace
from unittest import mock

import pytest
import tensorflow as tf

from pointseg import InputError
from pointseg.models.ops import runtime

GPUS = [SimpleNamespace(name=f"/physical_device:GPU:{index}") for index in range(2)]


@pytest.fixture
def config(monkeypatch):
    """Replaces `tf.config` with that of a machine with two GPUs."""
    config = mock.Mock()
    config.list_physical_devices.return_value = GPUS
    config.get_visible_devices.side_effect = lambda _: config.set_visible_devices.call_args.args[0]
    config.experimental.get_device_details.return_value = {"device_name": "Mock", "compute_capability": (9, 0)}
    monkeypatch.setattr(tf, "config", config)
    return config


def test_selected_gpu_has_memory_growth_and_description(config):
    assert runtime.initialize_tensorflow(gpu=1) == "mixed_bfloat16"
    config.experimental.set_memory_growth.assert_called_once_with(GPUS[1], True)
    assert runtime.describe_device() == "GPU 1 (Mock)"


@pytest.mark.parametrize(("gpus", "index"), [([], 0), (GPUS, -1)])
def test_cpu_is_selected_without_gpu_or_by_request(config, gpus, index):
    config.list_physical_devices.return_value = gpus
    runtime.initialize_tensorflow(gpu=index)
    assert runtime.describe_device() == "CPU"


@pytest.mark.parametrize(
    ("gpus", "index", "device_count", "cause"),
    [([], 1, 1, "--gpu=1: TensorFlow sees no GPU"), (GPUS, 2, 1, "needs GPU 2"), (GPUS, 0, 3, "needs GPU 2")],
)
def test_missing_gpu_is_rejected(config, gpus, index, device_count, cause):
    config.list_physical_devices.return_value = gpus
    with pytest.raises(InputError, match=cause):
        runtime.initialize_tensorflow(gpu=index, devices=device_count)


@pytest.mark.parametrize(("batch_size", "expected_count"), [(5, 16), (8, 16), (9, 1), (None, 1)])
def test_operations_are_split_only_over_spare_cores(config, monkeypatch, batch_size, expected_count):
    monkeypatch.setattr(runtime, "get_cpu_count", lambda: 16)
    runtime.initialize_tensorflow(gpu=-1, concurrent_samples=batch_size)
    config.threading.set_intra_op_parallelism_threads.assert_called_once_with(expected_count)
