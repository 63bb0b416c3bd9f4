"""Semantic textual similarity: correlation with the gold scores, and top-1 retrieval accuracy."""

from dataclasses import replace

from hfkit.metrics import correlation
from hfkit.stats import Metric, build_mean_metric, compute_ratio

_CORRELATIONS = correlation.get_metrics("score", "similarity")

COMPARED_METRICS = {
    "spearman": _CORRELATIONS["spearman"],
    "pearson": _CORRELATIONS["pearson"],
    # item["found"] is None for a pair that is not a retrieval query.
    "top1": Metric(
        "top-1", lambda item: (bool(item["found"]), item["found"] is not None), compute_ratio, 3
    ),
}
METRICS = COMPARED_METRICS | {
    "unrelated": replace(build_mean_metric("unrelated", "unrelated"), digits=3)
}
