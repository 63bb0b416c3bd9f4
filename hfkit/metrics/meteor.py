"""METEOR with exact and stem matches, equal to NLTK's. Synonyms would require a download.

The alignment is vectorized over segments, which is faster than calling NLTK on each.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hfkit.data.language import resolve_language
from hfkit.metrics.base import (
    Corpus,
    MetricOptions,
    MetricScores,
    SegmentValues,
    concatenate_values,
)
from hfkit.metrics.ngrams import WordEncoder, build_word_encoder
from hfkit.metrics.stemming import get_stemmer
from hfkit.metrics.tokenizers import build_bleu_tokenizer, tokenize_texts
from hfkit.results import format_signature
from hfkit.stats import Metric, build_mean_metric

_RECALL_WEIGHT, _MAX_PENALTY, _PENALTY_EXPONENT = 0.9, 0.5, 3  # from Lavie and Agarwal


def compute_scores(names: list[str], corpus: Corpus, options: MetricOptions) -> MetricScores:
    """Compute each segment's METEOR against its highest-scoring reference."""
    language, notes = resolve_language(options.stem or options.language, corpus.first_references)
    stemmer_name, stem_word = get_stemmer(language) or ("no", str)
    bleu = build_bleu_tokenizer(corpus, options)
    encoders = build_word_encoder(), build_word_encoder(stem_word)

    def score_chunk(chunk: Corpus) -> SegmentValues:
        systems, reference_columns = (
            [
                [" ".join(tokens).lower().split() for tokens in tokenize_texts(bleu, column)]
                for column in columns
            ]
            for columns in (chunk.systems, chunk.reference_columns)
        )
        scores = [
            [_compute_meteor(hypotheses, references, encoders) for references in reference_columns]
            for hypotheses in systems
        ]
        return [{"meteor": best_scores} for best_scores in np.max(scores, 1).tolist()]

    settings = {"tok": bleu.tokenizer_signature, "stem": stemmer_name, "synonyms": False}
    values = concatenate_values(map(score_chunk, corpus.iter_chunks()))
    return MetricScores(settings, [f"METEOR {format_signature(None, settings)}"], values, notes)


def get_metrics(settings: dict[str, Any]) -> dict[str, Metric]:
    """Return METEOR as the mean over segments."""
    return {"meteor": build_mean_metric("meteor", "METEOR")}


def _compute_meteor(
    hypotheses: list[list[str]], references: list[list[str]], encoders: Sequence[WordEncoder]
) -> np.ndarray:
    """Return the METEOR of each pair of tokenized segments.

    Each of `encoders` is a matching stage. It aligns the words that the previous stages left
    unaligned and to which it assigns equal ids.
    """
    segment_count, texts = len(hypotheses), hypotheses + references
    lengths = np.array(list(map(len, texts)))
    words = np.array([word for text in texts for word in text], dtype=object)
    # Column 0 is the hypotheses, and column 1 the references.
    column_ids, segment_ids = np.divmod(np.repeat(np.arange(len(texts)), lengths), segment_count)
    alignment = np.full(len(words), -1)
    for encode_word in encoders:
        unaligned = np.flatnonzero(alignment < 0)
        word_ids = np.fromiter(map(encode_word, words[unaligned]), int)
        keys = word_ids * segment_count + segment_ids[unaligned]
        is_reference = column_ids[unaligned] > 0
        hypothesis_indices, reference_indices = _align_keys(keys[~is_reference], keys[is_reference])
        hypothesis_indices = unaligned[~is_reference][hypothesis_indices]
        reference_indices = unaligned[is_reference][reference_indices]
        alignment[hypothesis_indices] = reference_indices
        alignment[reference_indices] = hypothesis_indices
    matched = np.flatnonzero((alignment >= 0) & (column_ids == 0))
    steps = np.diff([matched, alignment[matched], segment_ids[matched]], prepend=-2)
    is_chunk_start = (steps.T != [1, 1, 0]).any(1)
    match_counts, chunk_counts = (
        np.bincount(segment_ids[matched], weights, segment_count)
        for weights in (None, is_chunk_start)
    )
    weighted_lengths = [1 - _RECALL_WEIGHT, _RECALL_WEIGHT] @ lengths.reshape(2, -1)
    penalty = _MAX_PENALTY * (chunk_counts / np.maximum(match_counts, 1)) ** _PENALTY_EXPONENT
    return match_counts / np.maximum(weighted_lengths, 1) * (1 - penalty)


def _align_keys(
    hypothesis_keys: np.ndarray, reference_keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of equal keys in both arrays, paired from the last occurrence back."""
    hypothesis_order = hypothesis_keys.argsort(kind="stable")
    reference_order = reference_keys.argsort(kind="stable")
    keys, reference_keys = hypothesis_keys[hypothesis_order], reference_keys[reference_order]
    offsets_from_end = keys.searchsorted(keys, "right") - np.arange(len(keys))
    indices = reference_keys.searchsorted(keys, "right") - offsets_from_end
    is_matched = indices >= reference_keys.searchsorted(keys)
    return hypothesis_order[is_matched], reference_order[indices[is_matched]]
