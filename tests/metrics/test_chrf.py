"""chrF and chrF++ against sacrebleu."""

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
from sacrebleu.metrics import CHRF


@given(CORPORA, st.booleans())
def test_chrf_variants_match_sacrebleu(corpus, lowercase):
    reference_metrics = {
        "chrf": CHRF(lowercase=lowercase),
        "chrf++": CHRF(lowercase=lowercase, word_order=2),
    }
    assert_matches_sacrebleu(corpus, reference_metrics, lowercase=lowercase)


def test_chrf_matches_sacrebleu_on_wmt19(data):
    hypothesis_path, reference_path = get_wmt19_paths(data)
    actual = compute_score(hypothesis_path, reference_path, "chrf")
    assert actual == pytest.approx(52.9443, abs=5e-5)
    assert actual == match_exactly(
        score_files_with_sacrebleu(CHRF(), hypothesis_path, [reference_path])
    )


def test_chrf_plus_plus_matches_sacrebleu_on_chinese_with_two_references(data):
    paths = get_wmt21_paths(data)
    expected = score_files_with_sacrebleu(CHRF(word_order=2), *paths)
    assert compute_score(*paths, "chrf++") == match_exactly(expected)
