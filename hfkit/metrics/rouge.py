"""ROUGE for any script. On ASCII text the scores equal rouge-score's."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from rapidfuzz.distance import LCSseq

from hfkit.data import language
from hfkit.errors import InputError, check_choice
from hfkit.metrics import ngrams
from hfkit.metrics.base import (
    Corpus,
    MetricOptions,
    MetricScores,
    SegmentValues,
    build_highlight_figure,
    concatenate_values,
)
from hfkit.metrics.lcs import find_lcs, find_union_lcs_tokens
from hfkit.metrics.stemming import get_stemmer
from hfkit.results import Figure, Table, format_signature
from hfkit.stats import Metric, build_mean_metric

VARIANTS = ("rouge1", "rouge2", "rougeL", "rougeLsum", "rougeS")
MAX_SKIP_BIGRAMS = 5_000_000  # per segment: 3,000 words at an unlimited skip distance
MAX_LCS_WORDS = 100_000  # per segment: the time of an LCS is quadratic in the length
_KEY_SUFFIXES = ("_precision", "_recall", "")  # the key without a suffix holds the F-score


@dataclass(frozen=True)
class RougeTokenizer:
    """Splits a text into sentences and words, and encodes the words as ids."""

    split_words: Callable[[str], list[str]]
    encode_word: ngrams.WordEncoder  # words with the same stem share an id
    splits_at_punctuation: bool

    def encode_text(self, text: str) -> list[int]:
        """Return the word ids of `text`."""
        return list(map(self.encode_word, self.split_words(text)))

    def split_sentences(self, text: str) -> list[str]:
        """Split `text` at its newlines or, if it has none, optionally at punctuation."""
        use_newlines = "\n" in text or not self.splits_at_punctuation
        return text.split("\n") if use_newlines else language.split_sentences(text)


def compute_scores(names: list[str], corpus: Corpus, options: MetricOptions) -> MetricScores:
    """Compute each segment's precision, recall and F-score for the variants in `names`."""
    tokenizer, settings = _build_tokenizer(options)
    values = concatenate_values(
        _score_chunk(names, tokenizer, options.skip, chunk) for chunk in corpus.iter_chunks()
    )
    signature_settings = settings | {
        "sentences": settings["sentences"] if "rougeLsum" in names else None,
        "skip": settings["skip"] if "rougeS" in names else None,
    }
    notes = []
    texts = chain(*corpus.systems, *corpus.references)
    if options.rouge_tokenizer != "unicode" and not all(map(str.isascii, texts)):
        notes.append("rouge-score's tokenizer dropped every letter outside a-z.")
    explanation = _build_explanation(tokenizer, corpus, values[0], names) if options.explain else ()
    return MetricScores(
        settings,
        [f"ROUGE {format_signature(None, signature_settings)}"],
        values,
        notes,
        explanation,
    )


def get_metrics(settings: dict[str, Any]) -> dict[str, Metric]:
    """Return each variant's mean precision, recall and F-score. Only the F-scores are primary."""
    return {
        name + suffix: build_mean_metric(
            name + suffix, f"ROUGE-{name[5:]}{suffix.replace('_', ' ')}", not suffix
        )
        for name in VARIANTS
        for suffix in _KEY_SUFFIXES
    }


def _score_chunk(
    names: list[str], tokenizer: RougeTokenizer, skip: int | None, corpus: Corpus
) -> SegmentValues:
    reference_texts = corpus.reference_columns
    systems, references = (
        [list(map(tokenizer.encode_text, column)) for column in columns]
        for columns in (corpus.systems, reference_texts)
    )
    max_order = 2 if "rouge2" in names else int("rouge1" in names)
    ngram_matches = (
        ngrams.count_matches(systems, references, max_order) if max_order else np.empty(0)
    )
    hypothesis_counts = ngrams.count_ngrams(systems, 2)[:, None]
    reference_counts = ngrams.count_ngrams(references, 2)[None]

    max_length = max(hypothesis_counts.max(), reference_counts.max())
    if max_length > MAX_LCS_WORDS and {"rougeL", "rougeLsum"}.intersection(names):
        raise InputError(
            f"A segment has {max_length:,} words, which exceeds the limit of {MAX_LCS_WORDS:,} for "
            "ROUGE-L and ROUGE-Lsum. Split it, or select other metrics with --metric."
        )

    values: SegmentValues = [{} for _ in systems]
    for name in names:
        order_index = 1 if name == "rouge2" else 0
        totals = hypothesis_counts[..., order_index], reference_counts[..., order_index]
        if name in ("rouge1", "rouge2"):
            matches = ngram_matches[..., order_index]
        elif name == "rougeL":
            matches = _map_pairs(LCSseq.similarity, systems, references)
        elif name == "rougeLsum":
            matches = _map_pairs(
                _count_union_lcs_matches,
                _encode_sentences(tokenizer, corpus.systems, systems),
                _encode_sentences(tokenizer, reference_texts, references),
            )
        else:
            counts = _map_pairs(partial(_count_skip_bigrams, skip=skip), systems, references)
            matches, totals = counts[..., 0], (counts[..., 1], counts[..., 2])
        for columns, scores in zip(values, _compute_best_scores(matches, *totals), strict=True):
            columns.update(zip((name + suffix for suffix in _KEY_SUFFIXES), scores, strict=True))
    return values


def _map_pairs(pair_fn: Callable[[Any, Any], Any], systems: Sequence, references: Sequence) -> Any:
    """Return `pair_fn(hypothesis, reference)` as an array [system, reference, segment, ...]."""
    return np.array(
        [[list(map(pair_fn, system, column)) for column in references] for system in systems]
    )


def _build_tokenizer(options: MetricOptions) -> tuple[RougeTokenizer, dict[str, Any]]:
    """Validate the ROUGE options, and return the tokenizer and the result's settings."""
    check_choice("--rouge-tokenizer", options.rouge_tokenizer, ("unicode", "rouge-score"))
    if options.skip is not None and options.skip < 0:
        raise InputError(f"--skip must be at least 0, not {options.skip}.")
    stemmer = (
        get_stemmer(language.normalize_language_code(options.stem)) if options.stem else ("no", str)
    )
    if stemmer is None:
        raise InputError(f"There is no stemmer for {options.stem!r}. Omit --stem.")
    stemmer_name, stem_word = stemmer
    min_length = 4 if stemmer_name == "porter" else 1  # rouge-score does not stem shorter words
    encode_word = ngrams.build_word_encoder(
        (lambda word: stem_word(word) if len(word) >= min_length else word)
        if options.stem
        else None
    )
    is_unicode = options.rouge_tokenizer == "unicode"
    settings = {
        "tok": options.rouge_tokenizer,
        "stem": stemmer_name,
        "sentences": "split" if is_unicode else "lines",
        "skip": "any" if options.skip is None else options.skip,
    }
    split_words = language.split_words if is_unicode else _split_ascii_words
    return RougeTokenizer(split_words, encode_word, is_unicode), settings


def _split_ascii_words(text: str) -> list[str]:
    """Split `text` as rouge-score does: a non-ASCII letter is a word separator."""
    return language.split_words(text.lower().encode("ascii", "replace").decode())


def _compute_best_scores(
    matches: np.ndarray, hypothesis_counts: np.ndarray, reference_counts: np.ndarray
) -> list[Any]:
    """Return [system][precision, recall, F][segment], for the reference with the highest F."""
    precision = matches / np.maximum(hypothesis_counts, 1)
    recall = matches / np.maximum(reference_counts, 1)
    f_score = 2 * precision * recall / np.where(matches, precision + recall, 1)
    scores = np.stack([precision, recall, f_score], 1)  # [system, 3, reference, segment]
    return np.take_along_axis(scores, f_score.argmax(1)[:, None, None], 2)[:, :, 0].tolist()


def _encode_sentences(
    tokenizer: RougeTokenizer, texts: list[list[str]], token_ids: list[list[list[int]]]
) -> list:
    """Return [column][segment][sentence][token]. A single sentence reuses its `token_ids`."""

    def encode_segment(text: str, segment_ids: list[int]) -> list[list[int]]:
        sentences = tokenizer.split_sentences(text)
        if len(sentences) == 1:
            return [segment_ids]
        return list(filter(None, map(tokenizer.encode_text, sentences)))

    return [list(map(encode_segment, *column)) for column in zip(texts, token_ids, strict=True)]


def _count_union_lcs_matches(hypothesis: list[list[int]], reference: list[list[int]]) -> int:
    """Count the words of each reference sentence that are in an LCS with a hypothesis sentence."""
    if len(hypothesis) == len(reference) == 1:
        return LCSseq.similarity(hypothesis[0], reference[0])
    matched_tokens = Counter(find_union_lcs_tokens(reference, hypothesis))
    return (matched_tokens & Counter(chain(*hypothesis))).total()


def _count_skip_bigrams(
    hypothesis: list[int], reference: list[int], skip: int | None
) -> tuple[int, int, int]:
    """Return the skip-bigram counts: matched, in `hypothesis` and in `reference`.

    A skip-bigram is an ordered pair of words with at most `skip` words between them.
    """
    max_length = max(len(hypothesis), len(reference))
    offsets = range(1, max_length if skip is None else min(max_length, skip + 2))
    if len(offsets) * (max_length - len(offsets) // 2) > MAX_SKIP_BIGRAMS:
        raise InputError(
            f"A segment of {max_length:,} words is too long for ROUGE-S. Try --skip 4."
        )
    hypothesis_counts, reference_counts = (
        Counter(chain(*(zip(ids, ids[offset:], strict=False) for offset in offsets)))
        for ids in (hypothesis, reference)
    )
    match_count = (hypothesis_counts & reference_counts).total()
    return match_count, hypothesis_counts.total(), reference_counts.total()


def _build_explanation(
    tokenizer: RougeTokenizer, corpus: Corpus, values: dict[str, list[float]], names: list[str]
) -> list[Table | Figure]:
    """Return the first segment's scores, and its unigram and LCS matches with each reference."""
    rows = [
        [f"ROUGE-{name[5:]}", *(round(values[name + suffix][0], 4) for suffix in _KEY_SUFFIXES)]
        for name in names
    ]
    explanation: list[Table | Figure] = [Table("ROUGE", ["", "precision", "recall", "F"], rows)]
    hypothesis = tokenizer.split_words(corpus.systems[0][0])
    for reference in map(tokenizer.split_words, corpus.references[0]):
        hypothesis_ids, reference_ids = (
            list(map(tokenizer.encode_word, words)) for words in (hypothesis, reference)
        )
        unmatched_counts, shared_words = Counter(reference_ids), []
        for word, word_id in zip(hypothesis, hypothesis_ids, strict=True):
            if unmatched_counts[word_id]:
                unmatched_counts[word_id] -= 1
                shared_words.append(word)
        lcs = find_lcs(reference_ids, hypothesis_ids)
        rows = [
            [
                label,
                " ".join(words),
                *(f"{len(words)}/{len(text)}" for text in (hypothesis, reference)),
            ]
            for label, words in (
                ("shared words", shared_words),
                ("LCS", [hypothesis[j] for _, j in reversed(lcs)]),
            )
        ]
        explanation += [
            Table("ROUGE-1 and ROUGE-L", ["", "matched", "precision", "recall"], rows),
            build_highlight_figure(
                "Longest common subsequence (LCS): the hypothesis above the reference",
                (hypothesis, [j for _, j in lcs]),
                (reference, [i for i, _ in lcs]),
            ),
        ]
    return explanation
