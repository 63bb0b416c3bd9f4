"""Top-1 retrieval, correlations and paired tests on sentence pairs."""

import numpy as np
import pytest
from sts_samples import SAMPLE

import hfkit
from hfkit import stats
from hfkit.data.examples import Example
from hfkit.metrics.similarity import COMPARED_METRICS
from hfkit.results import System
from hfkit.tasks.similarity.scoring import build_items, list_distinct_sentences


def build_system(gold_scores, similarities):
    items = [
        {"score": score, "similarity": similarity}
        for score, similarity in zip(gold_scores, similarities, strict=True)
    ]
    return System("", None, {}, "", {}, items)


@pytest.mark.parametrize("positives_per_anchor", [1, 3])
@pytest.mark.parametrize("error_count", [0, 2])
def test_top1_is_fraction_of_anchors_that_retrieve_a_positive(positives_per_anchor, error_count):
    anchor_count = 20
    pairs = [
        Example(
            (f"anchor {index}", f"positive{variant} {(index + offset) % anchor_count}"), label, 0
        )
        for index in range(anchor_count)
        for variant in range(positives_per_anchor)
        for offset, label in ((0, 1.0), (1, 0.0))
    ]
    texts = list_distinct_sentences(pairs)
    matrix = np.eye(anchor_count)[[int(text.split()[1]) for text in texts]]
    for index in range(error_count):
        matrix[texts.index(f"anchor {index}")] = np.eye(anchor_count)[-1]
    actual = stats.compute_metric_values(COMPARED_METRICS, build_items(pairs, matrix, 0))["top1"]
    assert actual == pytest.approx(1 - error_count / anchor_count)


def test_build_items_breaks_ties_by_file_order_and_accepts_duplicate_sentence():
    vectors = dict.fromkeys(["a", "A1", "b", "B1", "c"], (1, 0)) | {"d": (0, 1), "D1": (0, 1)}
    rows = [("a", "A1"), ("b", "B1"), ("c", "A1"), ("d", "D1")]
    pairs = [Example(texts, float(index), index) for index, texts in enumerate(rows)]
    items = build_items(pairs, np.array(list(vectors.values())), 0)
    assert [item["found"] for item in items] == [True, False, True, True]


def test_paired_test_keeps_false_positive_rate_when_similarity_scales_differ():
    rng, rejection_count = np.random.default_rng(0), 0
    metrics = {"spearman": COMPARED_METRICS["spearman"]}
    for _ in range(100):
        gold_scores = rng.normal(size=60)
        unscaled = build_system(gold_scores, gold_scores + rng.normal(size=60))
        rescaled = build_system(gold_scores, 0.9 + 0.01 * (gold_scores + rng.normal(size=60)))
        [comparison] = stats.run_paired_tests(metrics, unscaled, rescaled)
        rejection_count += comparison.p_value < 0.05
    assert 1 <= rejection_count <= 11


def test_sts_reports_undefined_correlation_for_constant_similarity():
    result = hfkit.sts(SAMPLE.assign(sentence2=SAMPLE["sentence1"]), "overlap tfidf")
    assert result.metrics["spearman"].value is None
    assert "same similarity" in str(result.notes)
    assert "<svg" in result.to_html()
