"""The commands end to end on US3D's layout: preparation, training, evaluation and prediction."""

import dataclasses
import json
import shutil
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
from block_support import write_generated_us3d_tile
from support import (
    assert_cli_error,
    make_airborne_tile,
    read_directory_contents,
)

import pointseg
from pointseg.data_prep.datasets.reader import ReadOptions
from pointseg.models.spec import ModelSpec
from pointseg.training.checkpoint import Checkpoint
from pointseg.training.config import StoppingCriteria, TrainingConfig
from pointseg.training.launcher import train
from pointseg.utils.errors import InputError
from pointseg.utils.reporting.results import EvaluationResult


@pytest.fixture(scope="module")
def us3d_directory(tmp_path_factory):
    """The distributed layout: class files in a separate directory, and one tile without a class file."""
    directory = tmp_path_factory.mktemp("us3d")
    for seed in range(3):
        labels_path = directory / "Train-Track4-Truth" / "Track4-Truth" / f"JAX_00{seed}_CLS.txt"
        write_generated_us3d_tile(directory / "Train-Track4" / "Track4" / f"JAX_00{seed}_PC3.txt", labels_path, seed)
    write_generated_us3d_tile(directory / "Validate-Track4" / "Track4" / "OMA_009_PC3.txt", None, 9)
    return directory


@pytest.fixture(scope="module")
def work_directory(us3d_directory, command, tmp_path_factory):
    """A directory with the blocks of those tiles, and a keypoint network trained on them."""
    directory = tmp_path_factory.mktemp("work")
    flags = [
        "--dataset=us3d",
        f"--data_dir={us3d_directory}",
        "--output_dir=blocks",
        "--block_size=20",
        "--num_point=256",
    ]
    process = command("data_prep/gen_aerial_h5.py", *flags, cwd=directory)
    assert process.returncode == 0, process.stderr
    assert "1 of 4 files are skipped" in process.stderr
    (directory / "test.txt").write_text("JAX_002\n")
    flags = ["--model=keypoint", "--num_keypoints=32", "--batch_size=2", "--max_epoch=3", "--test_filelist=test.txt"]
    process = command("train.py", "--data_dir=blocks", *flags, cwd=directory)
    assert process.returncode == 0, process.stderr
    assert "WARNING" not in process.stderr
    return directory


def test_finished_block_directory_is_not_modified(us3d_directory, work_directory, command):
    before = read_directory_contents(work_directory / "blocks")
    flags = ["--dataset=us3d", f"--data_dir={us3d_directory}", "--output_dir=blocks"]
    same = command("data_prep/gen_aerial_h5.py", *flags, "--block_size=20", "--num_point=256", cwd=work_directory)
    other = command("data_prep/gen_aerial_h5.py", *flags, cwd=work_directory)
    assert (same.returncode, other.returncode) == (0, 1)
    assert "other rooms or settings" in other.stderr
    assert read_directory_contents(work_directory / "blocks") == before


def test_evaluate_and_predict_write_same_class_file(us3d_directory, work_directory, command):
    flags = [
        "--model_path=log",
        f"--data_dir={us3d_directory / 'Train-Track4'}",
        f"--truth_dir={us3d_directory}",
        "--held_out",
    ]
    process = command("evaluate.py", *flags, "--dump_dir=dump", cwd=work_directory)
    assert process.returncode == 0, process.stderr
    result = EvaluationResult.load(work_directory / "dump")
    assert (result.rooms, result.confusions.sum()) == (("JAX_002_PC3",), 3920)
    assert result.mean("mean_iou") > 0.8
    process = command("predict.py", "--model_path=log", f"--input={us3d_directory}", "--output=out", cwd=work_directory)
    assert process.returncode == 0, process.stderr
    assert (
        len(list(work_directory.glob("out/*/Track4/*_CLS.txt")))
        == len(read_directory_contents(work_directory / "out"))
        == 4
    )
    output_path = work_directory / "out" / "Train-Track4" / "Track4" / "JAX_002_CLS.txt"
    assert output_path.read_bytes() == (work_directory / "dump" / output_path.name).read_bytes()
    assert np.mean(np.loadtxt(output_path, int) == np.loadtxt(next(us3d_directory.rglob(output_path.name)), int)) > 0.85


def test_predict_does_not_overwrite_ground_truth(work_directory, command, tmp_path):
    write_generated_us3d_tile(tmp_path / "A_PC3.txt", tmp_path / "A_CLS.txt")
    flags = [f"--model_path={work_directory / 'log'}", "--input=A_PC3.txt", "--output=.", "--overwrite"]
    assert "is an input" in assert_cli_error(command("predict.py", *flags, cwd=tmp_path))


def test_dump_neither_overwrites_nor_serves_as_ground_truth(us3d_directory, work_directory, command, tmp_path):
    truth_directory = us3d_directory / "Train-Track4-Truth" / "Track4-Truth"
    flags = ["--model_path=log", f"--data_dir={us3d_directory}", f"--dump_dir={truth_directory}"]
    assert "holds an input" in assert_cli_error(command("evaluate.py", *flags, cwd=work_directory))
    write_generated_us3d_tile(tmp_path / "points" / "A_PC3.txt", tmp_path / "dump" / "A_CLS.txt")
    (tmp_path / "dump" / "log_evaluate.txt").touch()
    with pytest.raises(InputError, match="found no"):
        ReadOptions().with_default_truth_dir(tmp_path).read_labelled_cloud(tmp_path / "points" / "A_PC3.txt")


def test_keypoint_defaults_match_paper(work_directory):
    settings = pointseg.load(work_directory / "log").spec.training["settings"]
    assert (settings["learning_rate"], settings["augment"], settings["options"]["num_keypoints"]) == (0.001, True, 32)
    assert settings["options"]["keypoint_head"] == "offset"


def test_run_without_stored_head_resumes_with_global_head(work_directory, command, tmp_path):
    """Release 0.1.0 stored no head. With another seed the command stops after comparing the settings."""
    checkpoint = Checkpoint.load(work_directory / "log")
    del checkpoint.identity["options"]["keypoint_head"]
    dataclasses.replace(checkpoint, variables={}).save(tmp_path)
    flags = ["--model=keypoint", "--num_keypoints=32", "--batch_size=2", "--test_filelist=test.txt", "--seed=1"]
    process = command("train.py", "--data_dir=blocks", f"--log_dir={tmp_path}", *flags, cwd=work_directory)
    assert "contains a run with --seed=0, not 1; choose" in assert_cli_error(process)


def test_predict_accepts_tiny_clouds(work_directory):
    model = pointseg.load(work_directory / "log")
    for count in (0, 1, 2, 257):
        labels, confidence = model.predict(make_airborne_tile(count, 10).xyz, units="m", up_axis="z")
        assert len(labels) == count
        assert set(labels) <= set(model.classes)
        assert (confidence >= 0.2).all()


def test_weights_are_stored_by_name_and_load_in_keras(work_directory):
    with (
        zipfile.ZipFile(work_directory / "log" / "model.keras") as archive,
        h5py.File(archive.open("model.weights.h5")) as file,
    ):
        stored = file["dense_propagation1_3/vars/kernel"][:]
    assert np.array_equal(stored, Checkpoint.load(work_directory / "log").variables["propagation1_3/kernel"])
    assert np.array_equal(
        stored, keras.saving.load_model(work_directory / "log" / "model.keras").get_layer("propagation1_3").kernel
    )


@pytest.mark.parametrize("options", [{"name": "other"}, {"keypoint_head": ["offset"]}, {"num_keypoints": 10**9}])
def test_model_file_with_invalid_options_is_rejected(work_directory, tmp_path, options):
    shutil.copy(work_directory / "log" / "model.keras", tmp_path)
    with pytest.warns(UserWarning, match="Duplicate"), zipfile.ZipFile(tmp_path / "model.keras", "a") as archive:
        archive.writestr("pointseg.json", json.dumps(json.loads(archive.read("pointseg.json")) | {"options": options}))
    with pytest.raises(InputError, match=rf"invalid pointseg\.json.*{next(iter(options))}"):
        pointseg.load(tmp_path)


def test_flag_of_other_network_is_rejected(work_directory, command):
    assert "is for --model=keypoint" in assert_cli_error(
        command("train.py", "--data_dir=blocks", "--num_keypoints=8", cwd=work_directory)
    )


def test_pointnet_trains_on_airborne_blocks(work_directory, tmp_path):
    train(
        work_directory / "blocks",
        tmp_path,
        None,
        TrainingConfig(batch_size=2, precision="float32"),
        StoppingCriteria(1),
    )
    assert len(pointseg.load(tmp_path).spec.training["held_out_regions"]) == 3


def test_pointnet2_uses_paper_batch_size_on_s3dis(blocks, tmp_path):
    """The command prints the prepared run's specification instead of training it."""
    script = """
import json
from pointseg import train
from pointseg.training import launcher

launcher.execute_run = lambda run, *_: print(json.dumps(run.spec.to_json()))
train.run()
"""
    arguments = [sys.executable, "-c", script, "--model=pointnet2", f"--data_dir={blocks}"]
    spec = ModelSpec.from_json(json.loads(subprocess.check_output(arguments, cwd=tmp_path)))
    assert (spec.training["settings"]["batch_size"], spec.sampling.unit, len(spec.channels)) == (5, 1, 9)
