"""Accuracy and F1 for classification; correlation and RMSE for regression."""

from typing import Any

import numpy as np

from hfkit.data.labels import MULTI_LABEL, REGRESSION
from hfkit.metrics import correlation
from hfkit.results import Item
from hfkit.stats import Metric, compute_ratio


def to_label_set(label: Any) -> set[str]:
    """Return the class names of a single-label or multi-label value."""
    return {label} if isinstance(label, str) else set(label)


def count_class_outcomes(item: Item, classes: list[str]) -> list[bool]:
    """Return three concatenated indicator vectors over `classes`.

    They mark the item's true positives, its gold labels and its predicted labels.
    """
    gold, predicted = to_label_set(item["label"]), to_label_set(item["prediction"])
    return [name in labels for labels in (gold & predicted, gold, predicted) for name in classes]


def get_metrics(settings: dict[str, Any]) -> dict[str, Metric]:
    """Return the metrics of `settings["problem"]`. F1 is computed over `settings["classes"]`."""
    if settings["problem"] == REGRESSION:
        rmse = Metric(
            "RMSE",
            _compute_squared_error,
            lambda sums: np.sqrt(compute_ratio(sums)),
            greater_is_better=False,
        )
        return correlation.get_metrics("label", "prediction") | {"rmse": rmse}

    def count_outcomes(item: Item) -> list[bool]:
        return count_class_outcomes(item, settings["classes"])

    metrics = {
        "accuracy": Metric("accuracy", _count_correct, compute_ratio),
        "macro_f1": Metric("macro-F1", count_outcomes, _compute_macro_f1),
    }
    if settings["problem"] == MULTI_LABEL:
        metrics["f1"] = Metric("micro-F1", count_outcomes, _compute_micro_f1)
    return metrics


def _count_correct(item: Item) -> tuple[bool, int]:
    return to_label_set(item["label"]) == to_label_set(item["prediction"]), 1


def _compute_squared_error(item: Item) -> tuple[float, int]:
    return (item["label"] - item["prediction"]) ** 2, 1


def _compute_macro_f1(sums: np.ndarray) -> np.ndarray:
    """Return the mean F1 of the classes that occur as a gold label or as a prediction."""
    true_positives, support, predicted = np.split(sums, 3, axis=1)
    class_f1 = 2 * true_positives / (support + predicted)
    return np.nansum(class_f1, axis=1) / (support + predicted > 0).sum(1)


def _compute_micro_f1(sums: np.ndarray) -> np.ndarray:
    true_positives, support, predicted = (counts.sum(1) for counts in np.split(sums, 3, axis=1))
    return 2 * true_positives / (support + predicted)
