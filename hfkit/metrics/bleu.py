"""BLEU, with the same scores and signature as sacrebleu."""

import math
from collections import Counter
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU
from sacrebleu.metrics.base import Metric as SacrebleuMetric

from hfkit.errors import InputError, check_choice
from hfkit.metrics import ngrams
from hfkit.metrics.base import (
    Corpus,
    MetricOptions,
    MetricScores,
    SegmentValues,
    build_summed_metric,
    concatenate_values,
)
from hfkit.metrics.tokenizers import build_bleu_tokenizer, tokenize_texts
from hfkit.results import Table
from hfkit.stats import Metric


def format_sacrebleu_signature(metric: SacrebleuMetric, corpus: Corpus) -> str:
    """Set `metric.num_refs` from `corpus` (-1 if it varies), and return the signature."""
    reference_counts = set(map(len, corpus.references))
    metric.num_refs = reference_counts.pop() if len(reference_counts) == 1 else -1
    return str(metric.get_signature())


def compute_scores(names: list[str], corpus: Corpus, options: MetricOptions) -> MetricScores:
    """Compute each segment's sentence BLEU, and its sufficient statistics for corpus BLEU."""
    check_choice("--smooth", options.smooth, BLEU.SMOOTH_DEFAULTS)
    if not 1 <= options.max_order <= 20:
        raise InputError(f"--max-order must be from 1 to 20, not {options.max_order}.")
    max_smooth_value = {"floor": 1, "add-k": math.inf}.get(options.smooth, 0)
    if options.smooth_value is not None and not 0 < options.smooth_value <= max_smooth_value:
        raise InputError(
            "--smooth-value must be above 0 with --smooth add-k, or in (0, 1] with --smooth floor; "
            f"got {options.smooth_value} with --smooth {options.smooth}."
        )
    settings: dict[str, Any] = {
        "smooth_method": options.smooth,
        "smooth_value": options.smooth_value,
        "max_ngram_order": options.max_order,
    }
    bleu = build_bleu_tokenizer(corpus, options, **settings)
    settings |= {"tokenize": bleu.tokenizer_signature, "lowercase": options.lowercase}
    values = concatenate_values(
        _score_chunk(bleu, settings, chunk) for chunk in corpus.iter_chunks()
    )
    statistics = [columns["bleu_statistics"] for columns in values]

    notes = []
    if not all(any(row[-1] for row in rows) for rows in statistics) and options.smooth != "add-k":
        notes.append(
            f"BLEU is 0 where no hypothesis has {options.max_order} tokens; see --max-order."
        )
    if sum(text.endswith(" .") for text in corpus.systems[0]) >= 100:
        notes.append(
            "The hypotheses appear to be tokenised, so their BLEU may not be comparable with "
            "published scores."
        )
    label = "BLEU" if options.max_order == 4 else f"BLEU-{options.max_order}"
    signature = f"{label} {format_sacrebleu_signature(bleu, corpus)}"
    explanation = _build_explanation(bleu, statistics[0][0], corpus) if options.explain else ()
    return MetricScores(settings, [signature], values, notes, explanation)


def get_metrics(settings: dict[str, Any]) -> dict[str, Metric]:
    """Return corpus BLEU, with the smoothing and the maximum order in `settings`."""
    return {"bleu": build_summed_metric("bleu", "BLEU", partial(_compute_bleu, settings))}


def _compute_bleu(
    settings: dict[str, Any], sums: np.ndarray, effective_order: bool = False
) -> np.ndarray:
    """Return the BLEU of each row of `sums`.

    A row is the hypothesis length, the reference length, the match count of each order and the
    n-gram count of each order. `effective_order` excludes the orders with no n-grams, as sentence
    BLEU requires.
    """
    method, max_order = settings["smooth_method"], settings["max_ngram_order"]
    smooth_value: Any = settings["smooth_value"] or BLEU.SMOOTH_DEFAULTS[method]
    matches, totals = sums[:, 2:-max_order], sums[:, -max_order:]
    has_match = matches.any(1)
    if method == "add-k":
        matches, totals = (
            counts + smooth_value * (np.arange(max_order) > 0) for counts in (matches, totals)
        )
    elif method != "none":
        is_zero = matches == 0
        matches = np.where(
            is_zero, smooth_value if method == "floor" else 0.5 ** is_zero.cumsum(1), matches
        )
    has_ngrams = totals > 0
    with np.errstate(all="ignore"):
        log_precisions = np.where(
            has_ngrams, np.log(matches / totals), 0 if effective_order else -np.inf
        )
        log_brevity_penalty = np.minimum(0, 1 - sums[:, 1] / sums[:, 0])
        log_bleu = log_brevity_penalty + log_precisions.sum(1) / has_ngrams.sum(1)
        return np.where(has_match, 100 * np.exp(log_bleu), 0)


def _score_chunk(bleu: BLEU, settings: dict[str, Any], corpus: Corpus) -> SegmentValues:
    encode_word = ngrams.build_word_encoder()
    systems, references = (
        [
            [list(map(encode_word, words)) for words in tokenize_texts(bleu, column)]
            for column in columns
        ]
        for columns in (corpus.systems, corpus.reference_columns)
    )
    max_order = bleu.max_ngram_order
    matches = ngrams.count_matches(systems, references, max_order, pool_references=True)[:, 0]
    totals = ngrams.count_ngrams(systems, max_order)
    # Use the reference closest in length. Sorting first resolves a tie to the shorter reference.
    lengths = np.sort(ngrams.count_ngrams(references, 1)[..., 0], axis=0)  # [reference, segment]
    closest_lengths = np.take_along_axis(
        lengths, abs(lengths - totals[:, None, :, 0]).argmin(1), axis=0
    )
    return [
        {
            "bleu": _compute_bleu(settings, statistics, effective_order=True).tolist(),
            "bleu_statistics": statistics.tolist(),
        }
        for statistics in np.dstack([totals[..., 0], closest_lengths, matches, totals])
    ]


def _build_explanation(bleu: BLEU, statistics: list[int], corpus: Corpus) -> list[Table]:
    """Return the first segment's matched n-grams and the steps of its BLEU calculation."""
    hypothesis, *references = tokenize_texts(bleu, [corpus.systems[0][0], *corpus.references[0]])
    score = bleu._compute_score_from_stats(statistics)
    step_rows: list[list[Any]] = []
    match_rows = []
    for order in range(1, bleu.max_ngram_order + 1):
        hypothesis_counts = ngrams.list_ngrams(hypothesis, order)
        reference_counts: Counter[str] = reduce(
            or_, (ngrams.list_ngrams(reference, order) for reference in references)
        )
        clipped_counts = hypothesis_counts & reference_counts
        match_rows += [
            [order, ngram, hypothesis_counts[ngram], reference_counts[ngram], count]
            for ngram, count in clipped_counts.items()
        ]
        formula = f"{clipped_counts.total()}/{hypothesis_counts.total()}"
        precision = score.precisions[order - 1] / 100
        if abs(precision * hypothesis_counts.total() - clipped_counts.total()) > 1e-9:
            formula += f", smoothed ({bleu.smooth_method})"
        step_rows.append([f"{order}-gram precision", formula, round(precision, 3)])
    penalty_formula = (
        f"exp(1 - {score.ref_len}/{score.sys_len})"
        if score.sys_len < score.ref_len
        else f"none: {score.sys_len} ≥ {score.ref_len} tokens"
    )
    step_rows += [
        ["brevity penalty", penalty_formula, round(score.bp, 3)],
        ["BLEU", "100 × penalty × geometric mean of the precisions", round(score.score, 3)],
    ]
    columns = ["n", "n-gram", "in hypothesis", "in reference", "clipped count"]
    return [
        Table("BLEU: matched n-grams", columns, match_rows),
        Table("BLEU: step by step", ["step", "working", "value"], step_rows),
    ]
