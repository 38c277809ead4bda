import resource

import pytest
import tensorflow as tf

from pointseg.training.callbacks.tensorboard import SummaryWriter
from pointseg.utils.errors import InputError
from pointseg.utils.reporting.logs import read_training_log


def read_scalars(directory, tag):
    (path,) = directory.iterdir()
    events = tf.compat.v1.train.summary_iterator(str(path))
    return {
        event.step: float(tf.make_ndarray(value.tensor))
        for event in events
        for value in event.summary.value
        if value.tag == tag
    }


def test_events_record_steps_and_validations(trained):
    assert read_scalars(trained / "train", "learning_rate") == pytest.approx(dict.fromkeys(range(1, 51), 0.001))
    epochs = read_training_log(trained / "log_train.txt")
    expected = {2 * (epoch + 1): values["eval accuracy"] for epoch, values in epochs.items()}
    assert read_scalars(trained / "test", "accuracy") == pytest.approx(expected, abs=1e-5)


def test_full_disk_raises_input_error(tmp_path):
    writer = SummaryWriter(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        with pytest.raises(InputError, match="the disk may be full"):
            for step in range(100):
                writer.write_scalars(step, loss=0.5)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
