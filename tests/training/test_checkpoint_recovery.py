"""Resuming a run after SIGTERM, or from a damaged checkpoint."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from tiny_runs import ENCODER, FIXTURES, finetune_encoder, read_rows
from training_support import assert_same_weights

from hfkit import HfkitError
from hfkit.training import run_directory
from hfkit.training.checkpoint_recovery import recover_checkpoint

CHECKPOINT_FILES = [
    "model.safetensors", "optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json",
]  # fmt: skip


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)


def train_classifier(directory, **options):
    """Checkpoints are saved at steps 4, 8 and 12, and each has the lowest loss so far."""
    arguments = {
        "max_steps": 12, "eval_steps": 4, "save_total_limit": 3, "metric_for_best_model": "loss",
    }  # fmt: skip
    rows = read_rows("classifier")
    splits = {"train": rows[:50], "validation": rows[:50], "test": rows[50:]}
    return finetune_encoder("classify", splits, directory, arguments=arguments, **options)


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """A directory with a run interrupted after its last checkpoint, and the same run finished."""
    root = tmp_path_factory.mktemp("runs")

    def interrupt_run(_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run_directory, "install_model", interrupt_run)
        train_classifier(root / "unfinished")
    train_classifier(root / "finished")
    return root


@pytest.fixture
def checkpoints(reference_run, tmp_path):
    return shutil.copytree(reference_run / "unfinished", tmp_path / "run") / "checkpoints"


def assert_resumes_to_reference_weights(checkpoints, reference_run):
    train_classifier(checkpoints.parent, resume=True)
    assert_same_weights(checkpoints.parent, reference_run / "finished")


@pytest.mark.parametrize("damage_file", [truncate_file, os.unlink])
@pytest.mark.parametrize("name", CHECKPOINT_FILES)
def test_resume_skips_a_damaged_checkpoint(checkpoints, reference_run, name, damage_file):
    damage_file(checkpoints / "checkpoint-12" / name)
    assert recover_checkpoint(checkpoints, 1) == checkpoints / "checkpoint-8"
    assert_resumes_to_reference_weights(checkpoints, reference_run)


def test_recover_checkpoint_detects_zeroed_optimizer_bytes(checkpoints):
    with (checkpoints / "checkpoint-12/optimizer.pt").open("rb+") as file:
        file.seek(20_000)
        file.write(bytes(4096))
    assert recover_checkpoint(checkpoints, 1) == checkpoints / "checkpoint-8"


def test_resume_names_damaged_file_if_no_checkpoint_is_complete(checkpoints):
    for path in checkpoints.glob("*/optimizer.pt"):
        truncate_file(path)
    expected_files = sorted(checkpoints.rglob("*"))
    with pytest.raises(HfkitError, match=r"checkpoint-12.optimizer\.pt is damaged"):
        train_classifier(checkpoints.parent, resume=True)
    assert sorted(checkpoints.rglob("*")) == expected_files


def test_interrupted_first_save_restarts_from_step_0(checkpoints, reference_run):
    for step in (8, 12):
        shutil.rmtree(checkpoints / f"checkpoint-{step}")
    (checkpoints / "checkpoint-4/trainer_state.json").unlink()
    assert_resumes_to_reference_weights(checkpoints, reference_run)


def set_best_step(checkpoint, step):
    path = checkpoint / "trainer_state.json"
    best_fields = {"best_global_step": step, "best_model_checkpoint": f"moved/checkpoint-{step}"}
    path.write_text(json.dumps(json.loads(path.read_bytes()) | best_fields))


def test_recover_checkpoint_requires_weights_of_best_step(checkpoints):
    set_best_step(checkpoints / "checkpoint-12", 8)
    truncate_file(checkpoints / "checkpoint-8/model.safetensors")
    assert recover_checkpoint(checkpoints, 1) == checkpoints / "checkpoint-4"


def test_fallback_resumes_after_rotation_deleted_its_best_step(checkpoints, reference_run):
    set_best_step(checkpoints / "checkpoint-8", 4)
    shutil.rmtree(checkpoints / "checkpoint-4")
    truncate_file(checkpoints / "checkpoint-12/model.safetensors")
    assert recover_checkpoint(checkpoints, 1) == checkpoints / "checkpoint-8"
    assert_resumes_to_reference_weights(checkpoints, reference_run)


def test_recover_checkpoint_requires_rng_state_of_each_process(checkpoints):
    for path in list(checkpoints.glob("*/rng_state.pth")):
        shutil.copy(path, path.with_stem("rng_state_1"))
        path.rename(path.with_stem("rng_state_0"))
    assert recover_checkpoint(checkpoints, 2) == checkpoints / "checkpoint-12"
    (checkpoints / "checkpoint-12/rng_state_1.pth").unlink()
    assert recover_checkpoint(checkpoints, 2) == checkpoints / "checkpoint-8"


@pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX signals")
def test_sigterm_during_training_prints_the_resume_hint(tmp_path):
    options = "finetune classify --language en --set max_steps=100000 --set eval_steps=5"
    paths = ["--data", FIXTURES / "data/classifier.jsonl", "--model", ENCODER, "--out", tmp_path]
    command = [sys.executable, "-m", "hfkit", *options.split(), *paths]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Step 5 "))
        process.terminate()
        stderr = process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM
    assert "--resume" in stderr and "Traceback" not in stderr
