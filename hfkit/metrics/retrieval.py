"""nDCG, recall, MRR and MAP of a ranking, as trec_eval defines them."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from hfkit.stats import build_mean_metric

METRICS = {
    "ndcg@10": build_mean_metric("ndcg@10", "nDCG@10"),
    "recall@10": build_mean_metric("recall@10", "recall@10"),
    "recall@100": build_mean_metric("recall@100", "recall@100"),
    "mrr@10": build_mean_metric("mrr@10", "MRR@10"),
    "map": build_mean_metric("map", "MAP"),
}


def rank_documents(scores: Mapping[str, float]) -> list[str]:
    """Return the document ids of `scores` in trec_eval's order.

    That is by descending float32 score, and then by descending id, so the order of `scores` has
    no effect.
    """
    with np.errstate(over="ignore"):
        values = np.array(list(scores.values()), np.float32).tolist()
    return [name for _, name in sorted(zip(values, scores, strict=True), reverse=True)]


def score_ranking(ranking: Sequence[str], grades: Mapping[str, int]) -> dict[str, float]:
    """Return the value of each key of METRICS for one query.

    `ranking` has the retrieved document ids, best first. `grades` has the relevance of the judged
    documents: a grade above 0 is relevant, and is also the gain in nDCG.
    """
    gains = {name: grade for name, grade in grades.items() if grade > 0}
    ranks = [rank for rank, name in enumerate(ranking, 1) if name in gains]
    if not ranks:
        return dict.fromkeys(METRICS, 0.0)
    ideal_dcg = _compute_dcg(sorted(gains.values(), reverse=True)[:10])
    return {
        "ndcg@10": _compute_dcg(gains.get(name, 0) for name in ranking[:10]) / ideal_dcg,
        "recall@10": sum(rank <= 10 for rank in ranks) / len(gains),
        "recall@100": sum(rank <= 100 for rank in ranks) / len(gains),
        "mrr@10": 1 / ranks[0] if ranks[0] <= 10 else 0.0,
        "map": sum(count / rank for count, rank in enumerate(ranks, 1)) / len(gains),
    }


def _compute_dcg(gains: Iterable[int]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
