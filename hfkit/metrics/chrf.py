"""chrF and chrF++, with the same scores and signature as sacrebleu."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sacrebleu.metrics import CHRF

from hfkit.metrics import ngrams
from hfkit.metrics.base import (
    Corpus,
    MetricOptions,
    MetricScores,
    SegmentValues,
    build_summed_metric,
    concatenate_values,
    vectorize_score,
)
from hfkit.metrics.bleu import format_sacrebleu_signature
from hfkit.stats import Metric

_VARIANTS = {"chrf": ("chrF", 0), "chrf++": ("chrF++", 2)}  # (label, maximum word n-gram order)


def compute_scores(names: list[str], corpus: Corpus, options: MetricOptions) -> MetricScores:
    """Compute each segment's score and sufficient statistics for the variants in `names`."""
    settings: dict[str, Any] = {"beta": options.chrf_beta, "lowercase": options.lowercase}
    variants = {name: CHRF(word_order=_VARIANTS[name][1], **settings) for name in names}
    signatures = [
        f"chrF{chrf.beta}{'+' * chrf.word_order} {format_sacrebleu_signature(chrf, corpus)}"
        for chrf in variants.values()
    ]
    values = concatenate_values(_score_chunk(variants, chunk) for chunk in corpus.iter_chunks())
    return MetricScores(settings, signatures, values)


def get_metrics(settings: dict[str, Any]) -> dict[str, Metric]:
    """Return corpus-level chrF and chrF++, with the beta in `settings`."""
    return {
        key: build_summed_metric(
            key, label, vectorize_score(CHRF(word_order=word_order, **settings)._compute_f_score)
        )
        for key, (label, word_order) in _VARIANTS.items()
    }


def _score_chunk(variants: dict[str, CHRF], corpus: Corpus) -> SegmentValues:
    values: SegmentValues = [{} for _ in corpus.systems]
    for name, chrf in variants.items():
        counts = _count_ngrams(corpus, chrf, lambda text: "".join(text.split()), chrf.char_order)
        if chrf.word_order:
            encode_words = partial(_encode_words, chrf, ngrams.build_word_encoder())
            counts = np.concatenate(
                [counts, _count_ngrams(corpus, chrf, encode_words, chrf.word_order)], axis=-1
            )
        for columns, segments in zip(values, counts.swapaxes(1, 2).tolist(), strict=True):
            # Each segment uses the statistics of its highest-scoring reference.
            statistics = [
                rows[0] if len(rows) == 1 else max(rows, key=chrf._compute_f_score)
                for rows in segments
            ]
            columns[name] = list(map(chrf._compute_f_score, statistics))
            columns[f"{name}_statistics"] = statistics
    return values


def _encode_words(chrf: CHRF, encode_word: ngrams.WordEncoder, text: str) -> list[int]:
    return list(map(encode_word, chrf._remove_punctuation(text)))


def _count_ngrams(
    corpus: Corpus, chrf: CHRF, tokenize: Callable[[str], Any], max_order: int
) -> np.ndarray:
    """Return [system, reference, segment, (hypothesis, reference, match) counts per order]."""
    systems, references = (
        [[tokenize(chrf._preprocess_segment(text)) for text in column] for column in columns]
        for columns in (corpus.systems, corpus.reference_columns)
    )
    matches = ngrams.count_matches(systems, references, max_order)
    reference_counts = ngrams.count_ngrams(references, max_order)[None]
    hypothesis_counts = ngrams.count_ngrams(systems, max_order)[:, None] * (reference_counts > 0)
    counts = np.stack(np.broadcast_arrays(hypothesis_counts, reference_counts, matches), axis=-1)
    return counts.reshape(*matches.shape[:3], -1)
