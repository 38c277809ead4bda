"""The classes, labels, settings and loss of a fine-tuned model. None of these tests trains."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import make_airborne_tile

from pointseg import write
from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.data_prep.features.groups import AttributeFlags, VoxelPosition
from pointseg.data_prep.features.terrain_context import TerrainContext
from pointseg.data_prep.labels.class_mapping import AmbiguousCode, ClassMappingConfig, CodeSummary
from pointseg.data_prep.labels.class_schema import ASPRS, ClassSchema
from pointseg.data_prep.labels.inheritance import inherit_classes, is_same_scheme
from pointseg.data_prep.planning.plan import LEGACY_PLAN_VERSION, CloudOptions
from pointseg.data_prep.planning.training_files import find_training_overlap
from pointseg.data_prep.sampling import SamplingConfig
from pointseg.models.spec import ModelSpec
from pointseg.training.config import TrainingConfig
from pointseg.training.fine_tuning import GENERATED_DATA_KEY
from pointseg.training.losses import Loss
from pointseg.training.preparation import InitialModel, prepare_run

PARENT_CODES = (1, 2, 5, 6, 7, 9, 14, 18)
PARENT_SCHEMA = dataclasses.replace(
    ClassSchema.from_table("asprs", {code: (ASPRS.names[code], (code, 0, 0)) for code in PARENT_CODES}, asprs=True),
    merged=((3, 5), (4, 5)),
)
PARENT = ModelSpec(
    "leannet",
    PARENT_SCHEMA,
    (*VoxelPosition.channels, *TerrainContext.channels, *AttributeFlags.channels),
    SamplingConfig(20.0, 512),
    training={"height_range": [0.0, 20.0], "points_per_m2": 5.0},
    inference={"votes": 1, "vegetation_heights": [0.5, 1.5]},
)
ROOM_SCHEMA = ClassSchema.from_table("own", {1: ("floor", (0, 0, 0)), 2: ("wall", (1, 1, 1)), 3: ("pipe", (2, 2, 2))})
CONFIG = TrainingConfig("leannet", learning_rate=0.012, optimizer="muon", augment=False, has_default_learning_rate=True)


def create_summary(codes, from_las=True, has_asprs_ground=True):
    return CodeSummary(dict.fromkeys(codes, 1000), from_las, has_asprs_ground)


def get_run(directory, code_mapping, config=CONFIG, parent=PARENT, version=None, **class_flags):
    tile = make_airborne_tile(3000, 30)
    write(directory / "tile.laz", tile, np.vectorize(code_mapping.get)(tile.labels), overwrite=True)
    options = CloudOptions(classes=ClassMappingConfig(**class_flags))
    arguments = [InitialModel(Path("parent.keras"), parent), *([version] if version else [])]
    with prepare_run(directory / "tile.laz", directory / "log", None, config, options, *arguments) as run:
        return run


def test_run_keeps_parent_classes_merges_and_defaults(tmp_path):
    run = get_run(tmp_path, {2: 2, 5: 4, 6: 64})
    spec = ModelSpec.from_json(run.spec.to_json())
    assert spec.dataset.codes == (*PARENT_CODES, 64)
    assert (spec.dataset.merged, spec.inference) == (PARENT_SCHEMA.merged, PARENT.inference)
    assert spec.expected == PARENT.expected
    assert (run.identity["learning_rate"], run.identity["distillation_weight"], run.label_smoothing) == (3e-4, 0.4, 0)


def test_explicit_learning_rate_is_kept(tmp_path):
    config = dataclasses.replace(CONFIG, has_default_learning_rate=False)
    assert get_run(tmp_path, {2: 2, 5: 5, 6: 6}, config).config.learning_rate == 0.012


def test_run_on_parent_training_files_has_usual_defaults(tmp_path):
    code_mapping = {2: 2, 5: 5, 6: 6}
    config = get_run(tmp_path, code_mapping, parent=get_run(tmp_path, code_mapping).spec).config
    assert (config.learning_rate, config.distillation_weight) == (0.012, 0)


def test_other_scheme_and_legacy_run_get_only_own_classes(tmp_path):
    other_scheme_run = get_run(tmp_path, {2: 1, 5: 2, 6: 3})
    legacy_run = get_run(tmp_path, {2: 2, 5: 5, 6: 5}, version=LEGACY_PLAN_VERSION)
    for run, expected_codes in ((other_scheme_run, (1, 2, 3)), (legacy_run, (2, 5))):
        assert (run.spec.dataset.codes, run.spec.inference) == (expected_codes, {})
        assert (run.config.learning_rate, run.keeps_parent_classes) == (0.012, False)


def test_named_vegetation_code_disables_height_split(tmp_path):
    spec = get_run(tmp_path, {2: 2, 5: 5, 6: 3}, class_names={3: "hedge"}).spec
    assert (spec.dataset.names[3], spec.dataset.merged, spec.inference) == ("hedge", ((4, 5),), {"votes": 1})


def test_simulation_supplies_absent_classes(tmp_path):
    run = get_run(tmp_path, {2: 2, 5: 5, 6: 5}, dataclasses.replace(CONFIG, augment=True))
    counts = dict(zip(PARENT_CODES, run.training_loader.count_labels(), strict=False))
    assert min(counts[code] for code in (6, 7, 18)) > 0


def test_record_covers_parent_training_files(tmp_path):
    parent = get_run(tmp_path, {2: 2, 5: 5, 6: 6}).spec
    write(tmp_path / "other" / "new.laz", make_airborne_tile(3000, 30, seed=1))
    initial_model = InitialModel(Path("parent.keras"), parent)
    with prepare_run(tmp_path / "other", tmp_path / "log", None, CONFIG, CloudOptions(), initial_model) as run:
        overlap = find_training_overlap(run.spec.training, {"renamed": tmp_path / "tile.laz"}, ReadOptions())
    assert overlap.training_names == ["renamed"]
    assert overlap.held_out_regions["renamed"].to_json() == parent.training["held_out_regions"]["tile"]


@pytest.mark.parametrize(
    ("parent", "summary", "class_names", "expected"),
    [
        (PARENT_SCHEMA, create_summary([2, 5]), {5: "trees"}, True),
        (PARENT_SCHEMA, create_summary([2, 5], from_las=False), {}, True),
        (PARENT_SCHEMA, create_summary([2, 5], from_las=False), {5: "pipe"}, False),
        (PARENT_SCHEMA, create_summary([1, 2, 3], has_asprs_ground=False), {}, False),
        (ROOM_SCHEMA, create_summary([1, 2, 4], False, False), {4: "valve"}, True),
        (ROOM_SCHEMA, create_summary([1, 2], False, False), {1: "soil"}, False),
        (ROOM_SCHEMA, create_summary([1, 2]), {}, False),
    ],
)
def test_scheme_compatibility(parent, summary, class_names, expected):
    assert is_same_scheme(parent, ClassMappingConfig(class_names=class_names), summary) == expected


@pytest.mark.parametrize(
    ("code", "height", "expected"),
    [
        (2, 0, {2, 9}),
        (5, 10, {5, 6, 14}),
        (3, 0.1, {2, 5}),
        (1, 0.1, {1, 2, 5, 9}),
        (1, 10, {1, 5, 6, 14, 64}),
        (7, -5, {7}),
        (7, 0, None),
        (7, 200, {18}),
        (64, 0, {64}),
    ],
)
def test_label_allows_classes_that_code_may_stand_for(code, height, expected):
    encoding = inherit_classes(PARENT_SCHEMA, ClassMappingConfig(), create_summary([1, 2, 3, 5, 7, 64]), "data")
    (label,) = encoding.encode_codes(np.array([code]), heights=np.array([height]))
    assert (set(np.array(encoding.schema.codes)[encoding.label_sets[label]]) if label >= 0 else None) == expected
    assert encoding.excluded_noise_codes == ()


def test_exact_code_allows_only_its_class():
    config = ClassMappingConfig(ambiguous_codes=(AmbiguousCode("", 5, (5,)),))
    encoding = inherit_classes(PARENT_SCHEMA, config, create_summary([2, 5]), "data")
    (label,) = encoding.encode_codes(np.array([5]), config.ambiguous_codes)
    assert label == PARENT_CODES.index(5)
    assert encoding.label_sets[label].sum() == 1


def test_simulated_points_ignore_merges_and_missing_classes():
    config = ClassMappingConfig(merge_codes={7: 1}, ignore_codes=(18,))
    encoding = inherit_classes(PARENT_SCHEMA, config, create_summary([1, 2, 5, 7]), "data")
    labels = encoding.encode_simulated_codes(np.array([7, 15, 2]))
    assert labels[:2].tolist() == [-1, -1]
    assert np.array(encoding.schema.codes)[encoding.label_sets[labels[2]]].tolist() == [2]
    assert encoding.excluded_noise_codes == (18,)


def test_accuracy_counts_every_allowed_class():
    loss = Loss(label_sets=np.array([(1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)], bool))
    logits = np.eye(3, dtype=np.float32)[[1, 2, 0, 2, 0, 0]]
    assert int(loss.count_correct(logits, np.array([0, 0, 1, 2, 3, -1], np.int32))) == 2


@pytest.mark.parametrize(("teacher_weight", "expected"), [(0, [0.25, 0.75, 0, 0]), (0.4, [0.19, 0.57, 0.24, 0])])
def test_loss_targets_teacher_distribution_within_label_set(teacher_weight, expected):
    label_sets = np.array([(1, 1, 0, 0), (1, 0, 0, 1)], bool)
    loss = Loss(
        label_sets=label_sets, teacher_class_mask=np.array([True, True, True, False]), teacher_weight=teacher_weight
    )
    logits = tf.Variable(np.log([[0.4, 0.1, 0.1, 0.4]] * 2), dtype="float32")
    teacher_logits = np.log([[0.1, 0.3, 0.6, 1]] * 2, dtype=np.float32)
    with tf.GradientTape() as tape:
        total = loss.compute_weighted_sum(logits, np.array([0, 1]), np.ones(2, np.float32), teacher_logits)
    targets = np.exp(logits.numpy()) - tape.gradient(total, logits)
    np.testing.assert_allclose(targets, [expected, [0.5, 0, 0, 0.5]], atol=1e-5)


def test_generated_parent_has_higher_rate_and_lower_distillation_weight(tmp_path):
    parent = dataclasses.replace(PARENT, training=PARENT.training | {GENERATED_DATA_KEY: True})
    run = get_run(tmp_path, {2: 2, 5: 5, 6: 6}, parent=parent)
    assert (run.config.learning_rate, run.config.distillation_weight) == (pytest.approx(1.5e-3), 0.25)
    assert GENERATED_DATA_KEY not in run.spec.training
