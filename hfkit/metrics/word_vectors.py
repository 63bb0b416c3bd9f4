"""Word-vector metrics: analogy accuracy, and correlation with the gold scores of word pairs."""

from operator import itemgetter

from hfkit.metrics.similarity import COMPARED_METRICS
from hfkit.stats import Metric, compute_ratio

ANALOGY_METRICS = {"accuracy": Metric("accuracy", itemgetter("right", "known"), compute_ratio)}
PAIR_METRICS = {key: COMPARED_METRICS[key] for key in ("spearman", "pearson")}
