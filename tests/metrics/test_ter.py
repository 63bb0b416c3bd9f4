"""TER and its shift search against sacrebleu."""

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
from sacrebleu.metrics import TER
from sacrebleu.metrics.lib_ter import translation_edit_rate

from hfkit.metrics import ter
from hfkit.metrics.ter_search import count_edits

TOKEN_LISTS = st.lists(st.sampled_from("abcde"), max_size=26)


@given(CORPORA, st.booleans())
def test_ter_matches_sacrebleu(corpus, enabled):
    reference_metrics = {"ter": TER(normalized=enabled, case_sensitive=enabled)}
    assert_matches_sacrebleu(
        corpus, reference_metrics, ter_normalized=enabled, ter_case_sensitive=enabled
    )


@given(TOKEN_LISTS, TOKEN_LISTS)
def test_count_edits_matches_sacrebleu(hypothesis, reference):
    assert count_edits(hypothesis, reference) == translation_edit_rate(hypothesis, reference)[0]


def test_ter_in_worker_processes_matches_sacrebleu_on_wmt19(data, monkeypatch):
    monkeypatch.setattr(ter, "_MIN_PARALLEL_CELLS", 0)
    hypothesis_path, reference_path = get_wmt19_paths(data)
    actual = compute_score(hypothesis_path, reference_path, "ter")
    assert actual == pytest.approx(69.1400, abs=5e-5)
    assert actual == match_exactly(
        score_files_with_sacrebleu(TER(), hypothesis_path, [reference_path])
    )


def test_ter_matches_sacrebleu_on_chinese_with_two_references(data):
    paths = get_wmt21_paths(data)
    expected = score_files_with_sacrebleu(TER(normalized=True, asian_support=True), *paths, limit=4)
    assert compute_score(*paths, "ter", limit=4) == match_exactly(expected)
