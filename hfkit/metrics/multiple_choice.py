"""Multiple-choice accuracy, by total log-likelihood and by log-likelihood per character."""

from hfkit.stats import build_mean_metric

METRICS = {
    "accuracy": build_mean_metric("right", "accuracy"),
    "normalized_accuracy": build_mean_metric("right_normalized", "length-normalised"),
}
