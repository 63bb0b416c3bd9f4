"""Complete runs: their saved files, their results, and resuming them."""

import json
import os
import signal
import subprocess
import sys

import pandas
import pytest
import torch
import transformers
from filelock import FileLock
from sklearn.metrics import accuracy_score, f1_score
from tiny import save_tiny_model
from training_support import (
    FINETUNE_OPTIONS,
    assert_same_weights,
    build_learnable_rows,
    get_table,
    patch_interrupt,
)

import hfkit
from hfkit import HfkitError, InputError, Result
from hfkit.training import run_directory

RUN_OPTIONS = FINETUNE_OPTIONS | {"arguments": {"eval_steps": 5}}
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(save_tiny_model("bert", tmp_path_factory.mktemp("bert"), transformers.AutoModel))


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "rows.csv"
    build_learnable_rows().to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def completed_run(encoder, data_path, tmp_path_factory):
    """The directory and the result of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("run")
    return directory, hfkit.finetune("classify", data_path, encoder, out=directory, **RUN_OPTIONS)


def test_result_lists_trained_model_before_baselines(completed_run):
    directory, result = completed_run
    assert [system.name for system in result.systems] == [str(directory), "TF-IDF", "majority"]
    assert result.metrics["accuracy"].value > 0.9


def test_predictions_equal_transformers_pipeline(completed_run):
    directory, result = completed_run
    pipeline = transformers.pipeline("text-classification", str(directory))
    expected = pipeline([item["text"] for item in result.items])
    assert [item["prediction"] for item in result.items] == [row["label"] for row in expected]
    expected_scores = pytest.approx([row["score"] for row in expected], abs=1e-5)
    assert [item["confidence"] for item in result.items] == expected_scores


def test_metrics_equal_sklearn(completed_run):
    for system in completed_run[1].systems:
        columns = [[item[key] for item in system.items] for key in ("label", "prediction")]
        assert system.metrics["accuracy"].value == pytest.approx(accuracy_score(*columns))
        expected_f1 = f1_score(*columns, average="macro")
        assert system.metrics["macro_f1"].value == pytest.approx(expected_f1)


def test_public_files_contain_no_user_text(completed_run, data_path):
    directory, _ = completed_run
    for name in ("README.md", "result.json", "settings.json", "config.json"):
        assert "Kissa Kissa" not in (directory / name).read_text("utf-8")
    assert str(data_path.parent.parent) not in (directory / "README.md").read_text("utf-8")


def test_finalize_run_writes_reports_and_deletes_checkpoints(completed_run):
    directory, result = completed_run
    assert not (directory / "checkpoints").exists()
    assert Result.load(directory / "result.json").metrics == result.metrics
    assert (directory / "report/index.html").read_text("utf-8").count("<svg") >= 3


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({}, "finished run"), (FINETUNE_OPTIONS | {"resume": True}, "started with arguments")],
    ids=["without overwrite", "resumed with other arguments"],
)
def test_finished_run_is_not_replaced(completed_run, encoder, data_path, options, expected_message):
    directory, result = completed_run
    with pytest.raises(InputError, match=expected_message):
        hfkit.finetune("classify", data_path, encoder, out=directory, **options)
    assert Result.load(directory / "result.json").metrics == result.metrics


def test_overwrite_rejects_directory_with_other_files(encoder, data_path):
    with pytest.raises(InputError, match="other files"):
        hfkit.finetune("classify", data_path, encoder, out=data_path.parent, overwrite=True)


def test_run_rejects_locked_directory(encoder, data_path, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another run"):
        hfkit.finetune("classify", data_path, encoder, out=tmp_path, **FINETUNE_OPTIONS)


@pytest.mark.parametrize("fault", ["Ctrl-C", "checkpoint save", "final save"])
def test_resume_reaches_weights_of_uninterrupted_run(
    completed_run, encoder, data_path, tmp_path, monkeypatch, fault
):
    def save_or_fail(value, path, save=torch.save):
        if "checkpoint-15" in str(path):
            raise RuntimeError("file write failed")
        save(value, path)

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        if fault == "Ctrl-C":
            patch_interrupt(patch, step=13)
        elif fault == "checkpoint save":
            patch.setattr(torch, "save", save_or_fail)
        else:
            patch.setattr(run_directory, "install_model", raise_disk_full)
        with pytest.raises((KeyboardInterrupt, HfkitError)):
            hfkit.finetune("classify", data_path, encoder, out=tmp_path, **RUN_OPTIONS)

    actual = hfkit.finetune(
        "classify", data_path, encoder, out=tmp_path, resume=True, **RUN_OPTIONS
    )

    expected_directory, expected = completed_run
    assert actual.metrics == expected.metrics
    assert_same_weights(tmp_path, expected_directory)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_bert_base_resumes_after_sigkill(tmp_path, large_download):
    """Its checkpoint has LayerNorm.gamma and beta, which a plain Trainer skips on reloading."""

    def start_training(name, *extra_options):
        options = "finetune sentiment --data sample --limit 30 --batch-size 2 --max-length 16"
        options += " --model google-bert/bert-base-uncased --set max_steps=6 --set eval_steps=2"
        command = [sys.executable, "-m", "hfkit", *options.split(), "--out", tmp_path / name]
        return subprocess.Popen(
            [*command, *extra_options], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    with start_training("killed") as process:
        next(line for line in process.stderr if line.startswith("Step 2 "))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    for arguments in (("killed", "--resume"), ("uninterrupted",)):
        with start_training(*arguments) as process:
            assert ("Resuming" in process.stderr.read()) == ("--resume" in arguments)
        assert process.returncode == 0
    assert_same_weights(tmp_path / "killed", tmp_path / "uninterrupted")


def test_saved_model_has_best_validation_score(encoder, tmp_path):
    rows = build_learnable_rows()
    mislabeled = rows[:30].assign(label=["milk", "shop", "cat"] * 10)  # training lowers its score
    splits = {"train": rows[60:], "validation": mislabeled, "test": rows[30:60]}
    result = hfkit.finetune(
        "classify", splits, encoder, out=tmp_path, arguments={"eval_steps": 4}, **FINETUNE_OPTIONS
    )
    scores = [row[-1] for row in get_table(result, "Learning curve").rows]
    assert max(scores) > scores[-1]
    actual = hfkit.evaluate(tmp_path, mislabeled).metrics["macro_f1"].value
    assert actual == pytest.approx(max(scores), abs=1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="binds gloo to the interface lo")
def test_two_processes_reach_single_process_weights(data_path, tmp_path):
    model = save_tiny_model("bert", tmp_path / "model", transformers.AutoModel, **NO_DROPOUT)
    overrides = {"max_steps": 6, "optim": "sgd", "learning_rate": 0.05}
    expected = hfkit.finetune(
        "classify", data_path, model, out=tmp_path / "single", device="cpu", arguments=overrides
    )
    launcher = (
        "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29517"
    )
    command = f"-m hfkit finetune classify --data {data_path} --model {model} --device cpu --json"
    command += "".join(f" --set {name}={value}" for name, value in overrides.items())
    output = subprocess.check_output(
        [sys.executable, *launcher.split(), *command.split()],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        cwd=tmp_path,
    )
    assert len(json.loads(output)["systems"][0]["items"]) == len(expected.items)
    assert_same_weights(tmp_path / "runs/classify", tmp_path / "single", atol=1e-5)


def test_train_test_overlap_is_reported_and_not_removed(encoder, tmp_path):
    rows = build_learnable_rows()
    splits = {
        "train": rows[:100],
        "validation": rows[100:120],
        "test": pandas.concat([rows[:7], rows[150:]]),
    }
    result = hfkit.finetune("classify", splits, encoder, out=tmp_path, arguments={"max_steps": 2})
    assert len(result.items) == 37
    assert "On the 30 test rows" in result.tables[0].title
