"""ROUGE against rouge-score and published values, and on non-ASCII text."""

import random
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metrics_support import CORPORA, compute_score, match_exactly, read_lines, split_corpus
from rouge_score.rouge_scorer import RougeScorer

import hfkit
from hfkit.metrics import lcs

VARIANTS = ["rouge1", "rouge2", "rougeL", "rougeLsum"]


@given(CORPORA, st.booleans(), st.sampled_from(["unicode", "rouge-score"]))
def test_rouge_matches_rouge_score(corpus, use_stemmer, tokenizer):
    corpus = [
        (text.replace(",", "\n") + "\n", [ref.replace(",", "x\n") + "\n" for ref in references])
        for text, references in corpus
    ]
    options = {"stem": "en" if use_stemmer else None, "rouge_tokenizer": tokenizer}
    result = hfkit.score(*split_corpus(corpus), "rouge", **options)
    scorer = RougeScorer(VARIANTS, use_stemmer=use_stemmer)
    for item, (hypothesis, references) in zip(result.items, corpus, strict=True):
        for key, expected in scorer.score_multi(references, hypothesis).items():
            actual = item[f"{key}_precision"], item[f"{key}_recall"], item[key]
            assert actual == match_exactly(expected)
    expected_mean = np.mean([item["rougeL"] for item in result.items])
    assert result.metrics["rougeL"].value == match_exactly(expected_mean)


@given(
    st.text("abc", max_size=9),
    st.text("abc", min_size=1, max_size=9),
    st.none() | st.integers(0, 3),
)
def test_rouge_s_counts_ordered_word_pairs(hypothesis, reference, skip):
    hypothesis_pairs, reference_pairs = (
        [
            words[i] + words[j]
            for i, j in combinations(range(len(words)), 2)
            if skip is None or j - i - 1 <= skip
        ]
        for words in (hypothesis, reference)
    )
    match_count = sum(
        min(hypothesis_pairs.count(pair), reference_pairs.count(pair))
        for pair in set(hypothesis_pairs)
    )
    expected = 2 * match_count / len(hypothesis_pairs + reference_pairs) if match_count else 0
    actual = compute_score(" ".join(hypothesis), " ".join(reference), "rougeS", skip=skip)
    assert actual == match_exactly(expected)


def test_rouge_score_tokenizer_drops_non_ascii_letters():
    hypothesis, reference = "Tämä İsø K-kauppa_2", "t m i s k kauppa 2 on"
    expected = RougeScorer(["rouge2"]).score(reference, hypothesis)["rouge2"].fmeasure
    assert expected > 0
    actual = compute_score(hypothesis, reference, "rouge2", rouge_tokenizer="rouge-score")
    assert actual == match_exactly(expected)


def test_rouge_explanation_matches_textbook_values():
    result = hfkit.score(
        "OS falls in love with an artificially intelligent man",
        "a solitary man builds an intimate relationship with artificially intelligent OS",
        "rouge1",
        explain=True,
    )
    actual = [estimate.value for estimate in result.metrics.values()]
    assert actual == match_exactly([6 / 9, 6 / 11, 0.6])
    assert result.tables[1].rows[0][2:] == ["6/9", "6/11"]


def test_rouge_matches_expected_scores_on_xsum(data):
    directory = data / "summaries/xsum-brio"
    paths = directory / "xsum.test.ours.out.tokenized", directory / "xsum.test.reference"
    estimates = hfkit.score(*paths, "rouge", stem="en", rouge_tokenizer="rouge-score").metrics
    expected = [0.488343, 0.255204, 0.402758]
    assert [estimates[key].value for key in VARIANTS[:3]] == pytest.approx(expected, abs=5e-7)


def test_rouge_treats_sentence_tags_as_boundaries(data):
    paths = [data / f"summaries/cnndm-realsumm/bart/{name}.txt" for name in ("out", "ref")]
    result = hfkit.score(*paths, "rouge", stem="en", rouge_tokenizer="rouge-score")
    assert "sentence-marks:<t>" in result.systems[0].signature
    hypotheses, references = (
        [line.replace("<t>", "").replace("</t>", "\n") for line in read_lines(path)]
        for path in paths
    )
    scorer = RougeScorer(VARIANTS, use_stemmer=True)
    segment_scores = [scorer.score(*pair) for pair in zip(references, hypotheses, strict=True)]
    for key in VARIANTS:
        expected = np.mean([scores[key].fmeasure for scores in segment_scores])
        assert result.metrics[key].value == match_exactly(expected)


@pytest.mark.parametrize(
    ("hypothesis", "reference", "expected"),
    [
        ("ذهبت إلى السوق", "ذهبت إلى السوق", 1),
        ("tämä", "tömö", 0),
        ("मैं किताब पढ़ता हूँ", "मैं किताब लिखता हूँ", 0.75),
        ("我喜欢猫", "我喜欢狗", 0.75),
        ("ÄITI – ”hyvä”", "äiti hyvä", 1),
    ],
)
def test_rouge_counts_words_in_any_script(hypothesis, reference, expected):
    assert compute_score(hypothesis, reference, "rouge1") == expected


@pytest.mark.parametrize(
    ("language", "hypothesis", "reference"),
    [("fi", "talossa", "talon"), ("Swedish", "bilarna", "bilar"), ("ar", "الكتاب", "كتاب")],
)
def test_rouge_matches_inflected_forms_only_with_stemming(language, hypothesis, reference):
    assert compute_score(hypothesis, reference, "rouge1") == 0
    assert compute_score(hypothesis, reference, "rouge1", stem=language) == 1


def test_rouge_lsum_splits_sentences_at_punctuation():
    estimates = hfkit.score("Dogs bark. Cats purr.", "Cats purr. Dogs bark.", "rouge").metrics
    assert estimates["rougeL"].value == 0.5
    assert estimates["rougeLsum"].value == 1


@pytest.mark.parametrize("block_tokens", [7, 16_384])
def test_rouge_lsum_matches_rouge_score_on_many_sentences(monkeypatch, block_tokens):
    monkeypatch.setattr(lcs, "_BLOCK_TOKENS", block_tokens)
    rng = random.Random(0)
    hypotheses, references = (
        [
            "\n".join(
                " ".join(rng.choices("abcdefghijkl", k=rng.randrange(9))) for _ in range(size)
            )
            + "\na"
            for size in [2, 3, 5, 20] * 15
        ]
        for _ in range(2)
    )
    scorer = RougeScorer(["rougeLsum"])
    for item in hfkit.score(hypotheses, references, "rougeLsum").items:
        expected = scorer.score(item["references"][0], item["text"])["rougeLsum"].fmeasure
        assert item["rougeLsum"] == match_exactly(expected)


def test_rouge_l_rejects_segment_past_word_limit():
    with pytest.raises(hfkit.InputError, match="100,001 words"):
        hfkit.score(["a " * 100_001], ["a"], "rougeL")
