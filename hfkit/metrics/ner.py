"""Entity-level precision, recall and F1. As in conlleval, both the span and the type must match."""

from functools import partial

import numpy as np

from hfkit.results import Item
from hfkit.stats import Metric


def count_entity_outcomes(item: Item) -> tuple[int, int, int]:
    """Return the item's counts of true positives, gold entities and predicted entities."""
    gold, predicted = (set(map(tuple, item[key])) for key in ("label", "prediction"))
    return len(gold & predicted), len(gold), len(predicted)


def _compute_fraction(denominator_columns: list[int], sums: np.ndarray) -> np.ndarray:
    """Divide the true positives by the mean of `denominator_columns`; 0 if that mean is 0."""
    return sums[:, 0] / np.maximum(sums[:, denominator_columns].mean(1), 1e-9)


METRICS = {
    "f1": Metric("F1", count_entity_outcomes, partial(_compute_fraction, [1, 2])),
    "precision": Metric("precision", count_entity_outcomes, partial(_compute_fraction, [2])),
    "recall": Metric("recall", count_entity_outcomes, partial(_compute_fraction, [1])),
}
