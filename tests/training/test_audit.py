"""The audit that a dry run prints."""

import json

import pandas
import pytest

DRY_RUN = "finetune", "sentiment", "--data", "a.csv", "--test", "a.csv", "--dry-run", "--json"


@pytest.fixture(autouse=True)
def finnish_data(tmp_path, monkeypatch, large_download):
    """a.csv in the working directory, in which one text has two labels."""
    monkeypatch.chdir(tmp_path)
    rows = [(f"Tämä elokuva on mielestäni erittäin hyvä {index}", index % 2) for index in range(40)]
    dataframe = pandas.DataFrame([*rows, (rows[0][0], 1)])
    dataframe.to_csv("a.csv", header=["text", "label"], index=False)


def test_audit_reports_data_and_tokenizer_problems(hfkit_cli):
    cli_result = hfkit_cli(*DRY_RUN, "--model", "distilbert/distilbert-base-uncased")
    counts = {row[0]: row[1] for row in json.loads(cli_result.out)["tables"][1]["rows"]}
    assert counts["texts with conflicting labels"] == 1
    assert counts["test rows also in training"] > 30
    assert "does not match this Finnish text" in cli_result.stderr
    assert "accents from ä" in cli_result.stderr


def test_dry_run_accepts_default_multilingual_model_and_writes_nothing(hfkit_cli, tmp_path):
    cli_result = hfkit_cli(*DRY_RUN)
    assert "xlm-roberta-base" in cli_result.stderr
    assert "does not match" not in cli_result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]
