"""Correlation of the text metrics with human scores."""

import csv
import json
from pathlib import Path

import pytest
import scipy.stats
from metrics_support import write_score_files

import hfkit

FILE_ARGUMENTS = ["--hyp", "good", "--ref", "ref", "--human", "human"]


@pytest.fixture
def lines_by_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_score_files(tmp_path)


def test_build_agreement_table_matches_scipy(hfkit_cli, lines_by_file):
    output = json.loads(hfkit_cli("score", *FILE_ARGUMENTS, "--json").out)
    chrf_scores = [item["chrf"] for item in output["systems"][0]["items"]]
    human_scores = [float(line.replace(",", ".")) for line in lines_by_file["human"]]
    label, pearson, _, _, spearman, _, _ = output["tables"][0]["rows"][1]
    assert label == "chrF"
    assert pearson == pytest.approx(scipy.stats.pearsonr(chrf_scores, human_scores)[0], abs=1e-4)
    assert spearman == pytest.approx(scipy.stats.spearmanr(chrf_scores, human_scores)[0], abs=1e-4)


def test_read_human_scores_from_column_equals_file(hfkit_cli, lines_by_file):
    with Path("table.csv").open("w", encoding="cp1252", newline="") as file:
        rows = zip(*(lines_by_file[name] for name in ("good", "ref", "human")), strict=True)
        csv.writer(file, delimiter=";").writerows([("Käännös", "Viite", "Arvio"), *rows])
    actual = json.loads(hfkit_cli("score", "--file", "table.csv", "--human", "arvio", "--json").out)
    expected = json.loads(hfkit_cli("score", *FILE_ARGUMENTS, "--json").out)
    assert actual["tables"][0] == expected["tables"][0]


def test_read_human_scores_aligns_sorted_rows_by_id(lines_by_file, tmp_path):
    rows = sorted(enumerate(lines_by_file["human"], 1), key=lambda row: row[1])
    lines = [f"{row_id};{score}\n" for row_id, score in rows]
    (tmp_path / "sorted.csv").write_text("id;arvio\n" + "".join(lines))
    paths = tmp_path / "good", tmp_path / "ref"
    expected = hfkit.score(*paths, human="human").tables
    assert hfkit.score(*paths, human="sorted.csv").tables == expected


def test_read_human_scores_matches_system_level_scores_to_file_names(data):
    directory = data / "mt-outputs/wmt19-en-fi"
    paths = sorted(directory.glob("*.en-fi")), directory / "newstest2019-enfi-ref.fi"
    table = hfkit.score(*paths, "chrf", human=directory / "DA-syslevel.csv", limit=200).tables[0]
    assert "3 systems" in table.title
    assert table.rows[0][4] == 1


def test_decimal_separator_of_human_scores_is_decided_per_column():
    table = {"hypothesis": ["a", "a b", "a b c"], "reference": ["a b c"] * 3}
    correlations = [
        hfkit.score(file=table | {"rating": ratings}, metrics="rouge1", human="rating").tables[0]
        for ratings in (["800.5", "950", "1,200"], [800.5, 950, 1200])
    ]
    assert correlations[0] == correlations[1]
