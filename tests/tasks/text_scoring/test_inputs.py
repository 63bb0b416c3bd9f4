"""Reading and aligning the inputs of `hfkit score`."""

import pytest
from metrics_support import write_score_files

import hfkit
from hfkit import InputError


def test_score_reports_both_line_counts_of_unequal_files(hfkit_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_score_files(tmp_path)
    cli_result = hfkit_cli("score", "--hyp", "short", "--ref", "ref")
    assert cli_result.exit_code == 2
    assert "11 lines in short but 12 in ref" in cli_result.stderr


def test_score_rejects_transposed_references():
    with pytest.raises(InputError, match="3 items in the hypotheses but 1 in the references"):
        hfkit.score(["a", "b", "c"], [["a", "b", "c"]])


@pytest.mark.parametrize(("suffix", "header"), [("txt", ""), ("csv", "text\n")])
def test_score_keeps_blank_lines_aligned(tmp_path, suffix, header):
    (hypothesis_path := tmp_path / f"hyp.{suffix}").write_text(header + "a\n\nc\nd\n")
    (reference_path := tmp_path / f"ref.{suffix}").write_text(header + "a\nb\n\nd\n\n")
    items = hfkit.score(hypothesis_path, reference_path, "rouge1").items
    assert [item["rouge1"] for item in items] == [1, 0, 0, 1]


def test_score_rejects_segment_past_length_limit():
    with pytest.raises(hfkit.InputError, match="Segment 2 has 1,000,001 characters"):
        hfkit.score(["a", "b"], ["a", "b" * 1_000_001])


def test_score_rejects_revision_without_model():
    with pytest.raises(hfkit.InputError, match="--revision requires exactly one --model"):
        hfkit.score(["a"], ["a"], revision="main")
