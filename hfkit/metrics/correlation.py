"""Pearson and Spearman correlation between two fields of the items."""

from operator import itemgetter

import numpy as np

from hfkit.stats import Metric


def get_metrics(x_key: str, y_key: str) -> dict[str, Metric]:
    """Return the correlations between `item[x_key]` and `item[y_key]`."""
    get_pair = itemgetter(x_key, y_key)
    return {
        "pearson": Metric(
            "Pearson",
            get_pair,
            lambda rows: _compute_pearson_terms(rows).mean(-1),
            terms=_compute_pearson_terms,
        ),
        "spearman": Metric(
            "Spearman",
            get_pair,
            lambda rows: _compute_spearman_terms(rows).mean(-1),
            terms=_compute_spearman_terms,
        ),
    }


def _compute_pearson_terms(rows: np.ndarray) -> np.ndarray:
    """Map [..., rows, 2] to the products of the z-scores, whose mean is the correlation."""
    variables = np.ascontiguousarray(np.moveaxis(rows, -1, 0))
    std = np.where(np.ptp(variables, axis=-1) == 0, np.nan, variables.std(-1))
    return ((variables - variables.mean(-1, keepdims=True)) / std[..., None]).prod(0)


def _compute_spearman_terms(rows: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    return _compute_pearson_terms(rankdata(rows, axis=-2))
