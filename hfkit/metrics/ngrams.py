"""Clipped n-gram match counts for BLEU, chrF and ROUGE, vectorized over segments."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain, count
from typing import Any

import numpy as np

# [segment][token]. The tokens of a string are its characters.
TokenColumn = Sequence[Sequence[int]] | Sequence[str]
WordEncoder = Callable[[str], int]


def build_word_encoder(key: Callable[[str], str] | None = None) -> WordEncoder:
    """Return a function that maps a word to an id. Words with equal `key(word)` share an id."""
    get_id = defaultdict[str, int](count().__next__).__getitem__
    return cache(lambda word: get_id(key(word))) if key else get_id


def count_matches(
    systems: Sequence[TokenColumn],
    references: Sequence[TokenColumn],
    max_order: int,
    pool_references: bool = False,
) -> np.ndarray:
    """Return the clipped match counts as [system, reference, segment, order - 1].

    `pool_references` clips each n-gram at its maximum count over the references, as BLEU does.
    The reference axis then has size 1.
    """
    columns = [*systems, *references]
    texts: list[Any] = list(chain(*columns))
    if isinstance(texts[0], str):
        tokens = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
    else:
        tokens = np.fromiter(chain(*texts), int)
    segment_count, lengths = len(columns[0]), np.array(list(map(len, texts)))
    column_ids, segment_ids = np.divmod(np.arange(len(texts)).repeat(lengths), segment_count)
    text_ends, vocab_size = lengths.cumsum().repeat(lengths), int(tokens.max(initial=0)) + 1
    matches = np.zeros(
        (len(systems), 1 if pool_references else len(references), segment_count, max_order), int
    )
    # An n-gram's id is unique to its segment. The next order combines that id with the next token.
    starts, ngram_ids = np.arange(len(tokens)), segment_ids
    ngram_segment_ids = np.arange(segment_count)
    for offset in range(max_order):
        if not len(starts):
            break
        keys, ngram_ids = np.unique(
            ngram_ids * vocab_size + tokens[starts + offset], return_inverse=True
        )
        ngram_segment_ids = ngram_segment_ids[keys // vocab_size]
        counts = np.bincount(
            column_ids[starts] * len(keys) + ngram_ids, minlength=len(columns) * len(keys)
        ).reshape(len(columns), -1)
        hypothesis_counts, reference_counts = counts[: len(systems), None], counts[len(systems) :]
        clipped_counts = np.minimum(
            hypothesis_counts,
            reference_counts.max(0, keepdims=True) if pool_references else reference_counts,
        )
        for system, reference in np.ndindex(matches.shape[:2]):
            matches[system, reference, :, offset] = np.bincount(
                ngram_segment_ids, clipped_counts[system, reference], segment_count
            )
        # Only a matched n-gram can be the prefix of a longer match.
        is_extensible = (clipped_counts.max((0, 1)) > 0)[ngram_ids] & (
            starts + offset + 1 < text_ends[starts]
        )
        starts, ngram_ids = starts[is_extensible], ngram_ids[is_extensible]
    return matches


def count_ngrams(columns: Sequence[TokenColumn], max_order: int) -> np.ndarray:
    """Return the total n-gram counts as [column, segment, order - 1]."""
    lengths = np.array([list(map(len, column)) for column in columns])
    return np.maximum(lengths[..., None] - np.arange(max_order), 0)


def list_ngrams(tokens: Sequence[str], order: int) -> Counter[str]:
    """Return the count of each space-joined n-gram of `tokens`, for display."""
    return Counter(" ".join(tokens[i : i + order]) for i in range(len(tokens) - order + 1))
