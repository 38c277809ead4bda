import pytest

from pointseg.models.ops import runtime

runtime.initialize_tensorflow(gpu=-1)  # Before these test modules import TensorFlow.


@pytest.fixture
def eager_execution():
    """Runs the same operations and gradients without XLA, which takes up to half a minute per network."""
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)
