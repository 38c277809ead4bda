import numpy as np
import pytest

from pointseg.data_prep.datasets.discovery import find_rooms_in_directory
from pointseg.evaluation.config import EvaluationConfig
from pointseg.evaluation.cross_validation import pool_folds
from pointseg.evaluation.evaluator import evaluate
from pointseg.utils.errors import InputError


def test_pooled_folds_equal_single_evaluation(trained, rooms, tmp_path, caplog):
    config = EvaluationConfig(views=False, precision="float32")
    expected = evaluate(trained, find_rooms_in_directory(rooms), tmp_path / "all", config)
    assert "was trained on 2 of these files" in caplog.text
    dump_dirs = [tmp_path / str(area) for area in (1, 6, 10)]
    filelists = [dump_dir.with_suffix(".txt") for dump_dir in dump_dirs]
    for dump_dir, filelist in zip(dump_dirs, filelists, strict=True):
        evaluate(trained, find_rooms_in_directory(rooms, int(dump_dir.name)), dump_dir, config, filelist)
    for fold_paths in (dump_dirs, filelists):
        assert np.array_equal(pool_folds(fold_paths, tmp_path / "pooled").confusions, expected.confusions)
    with pytest.raises(InputError, match="twice"):
        pool_folds([dump_dirs[0], tmp_path / "all"], tmp_path / "pooled")
    with pytest.raises(InputError, match="protocol"):
        pool_folds([dump_dirs[0], filelists[1]], tmp_path / "pooled")
    with pytest.raises(InputError, match="own scores"):
        pool_folds(dump_dirs, dump_dirs[0])
