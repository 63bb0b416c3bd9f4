"""Retrieval metrics, with pytrec_eval as the reference."""

import random

import pytest
from retrieval_support import assert_items_match, compute_reference_metrics

from hfkit.metrics.retrieval import rank_documents, score_ranking


@pytest.mark.parametrize("score_count", [1, 4, 1000])
def test_metrics_equal_pytrec_eval_with_ties_and_grades(score_count):
    generator, ids = random.Random(score_count), [*map(str, range(150)), "ä", "Z", "z"]
    qrels, run = {}, {}
    for query_id in map(str, range(100)):
        judged, retrieved = (generator.sample(ids, generator.randint(1, n)) for n in (40, 150))
        qrels[query_id] = {name: generator.randint(0, 3) for name in judged}
        run[query_id] = {name: generator.randrange(score_count) / 7 for name in retrieved}

    items = [score_ranking(rank_documents(run[name]), qrels[name]) for name in qrels]

    assert_items_match(items, compute_reference_metrics(qrels, run))


def test_scores_that_are_equal_in_float32_tie_as_in_pytrec_eval():
    qrels, run = {"q": {"a": 1, "c": -1}}, {"q": {"a": 1 + 1e-10, "b": 1.0, "c": 2.0}}

    item = score_ranking(rank_documents(run["q"]), qrels["q"])

    assert_items_match([item], compute_reference_metrics(qrels, run))


def test_constant_scores_do_not_keep_insertion_order():
    scores = dict.fromkeys(["relevant", "x", "y", "z"], 1.0)

    assert score_ranking(rank_documents(scores), {"relevant": 1})["mrr@10"] == 0.25
