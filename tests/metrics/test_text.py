"""Behaviour that all text metrics share: normalization, chunking, imports and the callback."""

import subprocess
import sys
import tracemalloc
import unicodedata
from types import SimpleNamespace

import numpy as np
import pytest
from metrics_support import compute_score, match_exactly
from tiny import build_tiny_tokenizer

import hfkit
from hfkit.metrics.base import Corpus

FINNISH_TEXT = "hyvää päivää kaikille teille"


def test_score_normalizes_decomposed_letters():
    [system] = hfkit.score(unicodedata.normalize("NFD", FINNISH_TEXT), FINNISH_TEXT).systems
    actual = [system.metrics[key].value for key in ("bleu", "chrf", "rouge1")]
    assert actual == match_exactly([100, 100, 1])
    assert "NFC" in system.signature


def test_score_signature_omits_normalization_that_changed_nothing():
    assert "NFC" not in hfkit.score(FINNISH_TEXT, FINNISH_TEXT).systems[0].signature


def test_score_removes_direction_marks():
    text = "ذهب الولد إلى المدرسة"
    assert compute_score(f"\u200f{text}", text, "bleu") == match_exactly(100)


def test_score_notes_option_of_unselected_metric():
    assert "--stem had no effect" in str(hfkit.score("a", "a", "bleu", stem="fi").notes)


def test_score_is_independent_of_chunk_size(monkeypatch):
    hypotheses, references = ["a b a b", "", "c c c", "a b c"], ["b a b", "x", "c c", ["a", "b c"]]
    metrics = ["bleu", "chrf++", "ter", "rouge", "rougeS", "meteor"]
    expected, iter_chunks = hfkit.score(hypotheses, references, metrics), Corpus.iter_chunks
    monkeypatch.setattr(Corpus, "iter_chunks", lambda corpus, _=0: iter_chunks(corpus, 1))
    assert hfkit.score(hypotheses, references, metrics).items == expected.items


@pytest.mark.parametrize("metric", ["bleu", "chrf", "rouge"])
def test_score_temporary_memory_does_not_grow_with_token_count(metric):
    def measure_temporary_bytes(segment_count):
        texts = [" ".join(f"w{(i + j) % 50}" for j in range(300)) for i in range(segment_count)]
        tracemalloc.start()
        result = hfkit.score(texts, texts[::-1], metric)
        retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(result.items) == segment_count
        return peak_bytes - retained_bytes

    assert measure_temporary_bytes(1000) < 1.3 * measure_temporary_bytes(300)


def test_score_with_default_metrics_imports_no_torch_hub_or_nltk():
    code = "import sys, hfkit; hfkit.score('a', 'a')\n"
    code += "print(*{'torch', 'huggingface_hub', 'nltk'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_compute_metrics_decodes_padded_ids():
    tokenizer = build_tiny_tokenizer()
    hypotheses, references = ["Kissa istuu matolla", "a"], ["Kissa istuu", "a"]

    def encode_texts(texts):
        ids = tokenizer(texts, padding=True, return_tensors="np").input_ids
        return np.where(ids == tokenizer.pad_token_id, -100, ids)

    actual = hfkit.compute_metrics(tokenizer)(
        SimpleNamespace(predictions=encode_texts(hypotheses), label_ids=encode_texts(references))
    )
    estimates = hfkit.score(hypotheses, references).metrics
    assert actual == {key: estimate.value for key, estimate in estimates.items()}
