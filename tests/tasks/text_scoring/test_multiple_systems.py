"""Paired tests and output formats of `hfkit score` with several systems."""

import json

import pandas
import pytest
from metrics_support import match_exactly, write_score_files

COMMAND = ["score", "--hyp", "good", "--hyp", "bad_&1", "--hyp", "good", "--ref", "ref"]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_score_files(tmp_path)


def test_score_tests_each_system_against_the_first(hfkit_cli):
    output = json.loads(hfkit_cli(*COMMAND, "--json", "--html", "report.html").out)
    comparisons = {(test["b"], test["metric"]): test for test in output["comparisons"]}
    assert {test["a"] for test in comparisons.values()} == {"good (1)"}
    assert comparisons["good (2)", "bleu"]["p_value"] == 1
    assert comparisons["bad_&1", "bleu"]["difference"] > 0
    assert comparisons["bad_&1", "bleu"]["p_value"] < 0.01


def test_score_writes_segment_scores(hfkit_cli):
    hfkit_cli(*COMMAND, "--segments", "segments.csv")
    assert pandas.read_csv("segments.csv")["rouge1"][:2].tolist() == match_exactly([1, 8 / 9])


def test_score_escapes_system_names_in_markdown(hfkit_cli):
    assert r"| bad\_\&1 | " in hfkit_cli(*COMMAND, "--format", "markdown").out


def test_score_formats_names_and_significance_markers_in_latex(hfkit_cli):
    latex = hfkit_cli(*COMMAND, "--format", "latex").out
    assert r"bad\_\&1 & " in latex
    assert latex.count("$^*$") == 6
