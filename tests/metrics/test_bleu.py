"""BLEU against sacrebleu and against textbook values."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from metrics_support import (
    CORPORA,
    assert_matches_sacrebleu,
    compute_score,
    get_wmt19_paths,
    get_wmt21_paths,
    match_exactly,
    score_files_with_sacrebleu,
)
from sacrebleu.metrics import BLEU

import hfkit
from hfkit import InputError

TEXTBOOK_REFERENCE = "I love to learn new things about AI."


@given(CORPORA, st.sampled_from(list(BLEU.SMOOTH_DEFAULTS)), st.booleans())
def test_bleu_matches_sacrebleu(corpus, smooth, lowercase):
    reference_metric = BLEU(lowercase=lowercase, smooth_method=smooth)
    assert_matches_sacrebleu(corpus, {"bleu": reference_metric}, smooth=smooth, lowercase=lowercase)


@given(CORPORA, st.sampled_from(["floor", "add-k"]), st.integers(1, 6))
def test_bleu_matches_sacrebleu_with_custom_order_and_smooth_value(corpus, smooth, max_order):
    reference_metric = BLEU(smooth_method=smooth, smooth_value=0.3, max_ngram_order=max_order)
    assert_matches_sacrebleu(
        corpus, {"bleu": reference_metric}, smooth=smooth, smooth_value=0.3, max_order=max_order
    )


def test_bleu_matches_sacrebleu_on_wmt19(data):
    hypothesis_path, reference_path = get_wmt19_paths(data)
    actual = compute_score(hypothesis_path, reference_path, "bleu")
    assert actual == pytest.approx(20.7662, abs=5e-5)
    assert actual == match_exactly(
        score_files_with_sacrebleu(BLEU(), hypothesis_path, [reference_path])
    )


def test_bleu_matches_sacrebleu_on_chinese_with_two_references(data):
    paths = get_wmt21_paths(data)
    [system] = hfkit.score(*paths, "bleu").systems
    assert "tok:zh" in system.signature
    expected = score_files_with_sacrebleu(BLEU(tokenize="zh"), *paths)
    assert system.metrics["bleu"].value == match_exactly(expected)


def test_bleu_without_smoothing_is_zero_if_an_order_has_no_match():
    assert compute_score("I love love new AI.", TEXTBOOK_REFERENCE, "bleu", smooth="none") == 0


def test_bleu_explanation_matches_textbook_values():
    result = hfkit.score(
        "I love to learn ride a bike .", TEXTBOOK_REFERENCE, "bleu", smooth="none", explain=True
    )
    assert result.metrics["bleu"].value == pytest.approx(32.26, abs=0.005)
    step_rows = result.tables[1].rows
    assert [row[1] for row in step_rows[:4]] == ["5/8", "3/7", "2/6", "1/5"]
    assert step_rows[4][2] == 0.882


def test_bleu_tokenizes_japanese_by_character():
    [system] = hfkit.score("私は猫がとても好きです", "私は犬がとても好きです", "bleu").systems
    assert "tok:char" in system.signature
    assert system.metrics["bleu"].value > 60


def test_bleu_ignores_blank_second_reference():
    hypotheses, references = ["a b", "c d e f"], [["a b c d e f", ""], ["c d e f", "c d"]]
    expected = BLEU().corpus_score(hypotheses, [["a b c d e f", "c d e f"], [None, "c d"]])
    assert compute_score(hypotheses, references, "bleu") == match_exactly(expected.score)


def test_bleu_rejects_floor_smooth_value_above_one():
    with pytest.raises(InputError, match="--smooth-value"):
        hfkit.score("a", "a", smooth="floor", smooth_value=50)
