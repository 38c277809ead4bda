import numpy as np
import pytest
import tensorflow as tf

from pointseg.models.families import SampleLayout
from pointseg.models.ops.runtime import has_native_bfloat16
from pointseg.models.storage.model_file import load_model
from pointseg.training.config import TrainingConfig
from pointseg.training.data.sources import SOURCE_TYPES
from pointseg.training.losses import Loss
from pointseg.training.train_step import TRAINER_TYPES, Trainer

FEATURES = np.random.default_rng(0).random((2, 64, 12), np.float32)


def test_sample_layouts_have_source_and_trainer():
    assert set(SOURCE_TYPES) == set(TRAINER_TYPES) == set(SampleLayout)


def test_unlabeled_batch_has_zero_loss(trained):
    trainer = Trainer(load_model(trained).network, TrainingConfig())
    assert trainer.step(FEATURES, np.full((2, 64), -1, np.int32), 0.001, 0.5) == (0, 0)
    assert all(np.isfinite(values).all() for values in trainer.read_variables().values())


def test_loss_is_weighted_mean_of_cross_entropy(trained):
    label_weights = np.arange(1, 14, dtype=np.float32)
    labels = np.random.default_rng(0).integers(0, 13, (2, 64), np.int32)
    trainer = Trainer(load_model(trained).network, TrainingConfig(), Loss(label_weights))
    loss, _, logits = tf.function(trainer.compute_loss_and_gradients, autograph=False)(FEATURES, labels, 0.5)
    target_logits = np.take_along_axis(logits.numpy(), labels[..., None], 2)[..., 0]
    point_losses = np.log(np.exp(logits).sum(axis=2)) - target_logits
    assert float(loss) == pytest.approx(np.average(point_losses, weights=label_weights[labels]), rel=1e-4)


@pytest.mark.parametrize(
    ("cpu_flags", "expected"), [("avx2 avx512f", False), ("avx512f avx512_bf16", True), ("amx_bf16", True)]
)
def test_bfloat16_requires_native_instructions(tmp_path, cpu_flags, expected):
    (tmp_path / "cpuinfo").write_text(f"flags\t: {cpu_flags}\n")
    assert has_native_bfloat16(tmp_path / "cpuinfo") == expected
