"""The warning that `evaluate` gives for rows that the model was trained on."""

import shutil

import pytest
from result_support import find_notes
from tiny_runs import finetune_encoder, read_rows

import hfkit

DATASETS = {"classify": "classifier", "ner": "ner", "qa": "qa"}


@pytest.fixture(scope="module", params=DATASETS)
def trained_run(request, tmp_path_factory):
    """The run directory, and its data: rows 0 to 39 are the training split."""
    rows, directory = read_rows(DATASETS[request.param]), tmp_path_factory.mktemp("run")
    splits = {"train": rows[:40], "validation": rows[40:50], "test": rows[50:]}
    finetune_encoder(request.param, splits, directory)
    return directory, rows


@pytest.mark.parametrize(
    ("start", "stop", "expected"), [(5, 15, "10 of the 10"), (37, 60, "3 of the 23")]
)
def test_evaluate_counts_the_training_rows(trained_run, start, stop, expected):
    directory, rows = trained_run
    assert find_notes(hfkit.evaluate(directory, rows[start:stop]), f"{expected} rows are training")


def test_evaluate_does_not_warn_for_held_out_rows(trained_run):
    directory, rows = trained_run
    assert not find_notes(hfkit.evaluate(directory, rows[40:]), "training rows")


def test_evaluate_counts_the_training_rows_of_a_loaded_predictor(trained_run):
    directory, rows = trained_run
    assert find_notes(hfkit.evaluate(hfkit.load_predictor(directory), rows[:9]), "9 of the 9")


def test_evaluate_recognizes_the_training_split_without_the_report_directory(trained_run, tmp_path):
    directory, rows = trained_run
    copy = shutil.copytree(directory, tmp_path / "copy", ignore=shutil.ignore_patterns("report"))
    assert find_notes(hfkit.evaluate(copy, rows[:40]), "These are training rows")


def test_evaluate_counts_the_training_rows_of_an_earlier_run(trained_run, tmp_path):
    directory, rows = trained_run
    task = next(task for task, dataset in DATASETS.items() if read_rows(dataset) == rows)
    finetune_encoder(task, rows[40:], tmp_path, directory)
    assert find_notes(hfkit.evaluate(tmp_path, rows[:10]), "10 of the 10")
