"""Loss, perplexity and bits per unit: the total negative log-likelihood over different counts."""

import math
from functools import partial

import numpy as np

from hfkit.stats import Metric, compute_ratio

_build_metric = partial(Metric, greater_is_better=False)

LOSS = _build_metric("loss", lambda item: (item["nll"], item["tokens"]), compute_ratio, 3)


def get_metrics(masked: bool) -> dict[str, Metric]:
    """Return the perplexities per token and word, and the bits per byte and character.

    A `masked` LM conditions on both sides of each token, so its metrics have the prefix "pseudo".
    """
    key_prefix, label_prefix = ("pseudo_", "pseudo-") if masked else ("", "")
    return {
        f"{key_prefix}perplexity": _build_perplexity(f"{label_prefix}perplexity", "tokens"),
        f"{key_prefix}word_perplexity": _build_perplexity(
            f"word {label_prefix}perplexity", "words"
        ),
        f"{key_prefix}bits_per_byte": _build_bits_per_unit(f"{label_prefix}bits/byte", "bytes"),
        f"{key_prefix}bits_per_char": _build_bits_per_unit(f"{label_prefix}bits/char", "chars"),
    }


def _build_perplexity(label: str, unit: str) -> Metric:
    return _build_metric(
        label, lambda item: (item["nll"], item[unit]), lambda sums: np.exp(compute_ratio(sums)), 2
    )


def _build_bits_per_unit(label: str, unit: str) -> Metric:
    return _build_metric(
        label, lambda item: (item["nll"] / math.log(2), item[unit]), compute_ratio, 3
    )
