"""Translation edit rate, with the same scores as sacrebleu. A large corpus uses all CPU cores."""

from dataclasses import replace
from typing import Any

from sacrebleu.metrics import TER

from hfkit.data.language import detect_script
from hfkit.errors import InputError
from hfkit.metrics import ter_search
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

MAX_TOKENS = 1000  # per segment: the shift search takes minutes on longer segments
_CHUNK_SIZE = 5000  # segments: amortizes the dispatch to worker processes
_MIN_PARALLEL_CELLS = 800_000  # cells of edit-distance matrices: about 1 s of search

TokenPair = tuple[tuple[str, ...], tuple[str, ...]]  # a hypothesis and a reference


def compute_scores(names: list[str], corpus: Corpus, options: MetricOptions) -> MetricScores:
    """Compute each segment's TER, and its edit count and mean reference length."""
    script = detect_script(corpus.first_references)
    if script == "other":
        raise InputError(
            "TER requires word boundaries, and sacrebleu cannot segment this script. "
            "Use --metric chrf."
        )
    settings = {
        "normalized": options.ter_normalized or script != "spaced",
        "asian_support": script != "spaced",
        "case_sensitive": options.ter_case_sensitive,
    }
    ter = TER(**settings)  # type: ignore[arg-type]

    # Validate all lengths first, so that the error is raised before any segment is searched.
    for index, texts in enumerate(zip(*corpus.systems, *corpus.reference_columns, strict=True)):
        max_length = max(
            len(_tokenize_text(ter, text)) if len(text) > MAX_TOKENS else 0 for text in texts
        )
        if max_length > MAX_TOKENS:
            raise InputError(
                f"Segment {index + 1} has {max_length:,} tokens, which exceeds TER's limit of "
                f"{MAX_TOKENS:,}. Split it into sentences."
            )
    values = concatenate_values(
        _score_chunk(ter, chunk) for chunk in corpus.iter_chunks(_CHUNK_SIZE)
    )
    return MetricScores(settings, [f"TER {format_sacrebleu_signature(ter, corpus)}"], values)


def get_metrics(settings: dict[str, Any]) -> dict[str, Metric]:
    """Return corpus TER: the total edit count over the total reference length."""
    metric = build_summed_metric("ter", "TER", vectorize_score(_compute_ter))
    return {"ter": replace(metric, greater_is_better=False)}


def _tokenize_text(ter: TER, text: str) -> tuple[str, ...]:
    return tuple(ter._preprocess_segment(text).split())


def _score_chunk(ter: TER, corpus: Corpus) -> SegmentValues:
    # sacrebleu tokenizes references twice, which changes the tokens with --ter-normalized.
    references = [
        [_tokenize_text(ter, ter._preprocess_segment(text)) for text in texts]
        for texts in corpus.references
    ]
    systems = [
        [(_tokenize_text(ter, text), refs) for text, refs in zip(column, references, strict=True)]
        for column in corpus.systems
    ]
    edit_counts = _count_pair_edits(
        {(hypothesis, ref) for segments in systems for hypothesis, refs in segments for ref in refs}
    )
    statistics = [
        [
            [min(edit_counts[hypothesis, ref] for ref in refs), sum(map(len, refs)) / len(refs)]
            for hypothesis, refs in segments
        ]
        for segments in systems
    ]
    return [{"ter": list(map(_compute_ter, rows)), "ter_statistics": rows} for rows in statistics]


def _compute_ter(sums: list[float], ter: TER = TER()) -> float:  # noqa: B008
    return ter._compute_score_from_stats(sums).score


def _count_pair_edits(pairs: set[TokenPair]) -> dict[TokenPair, int]:
    arguments = [(list(hypothesis), list(reference)) for hypothesis, reference in pairs]
    if (
        sum(len(hypothesis) * len(reference) for hypothesis, reference in pairs)
        < _MIN_PARALLEL_CELLS
    ):
        edit_counts = [ter_search.count_edits(*pair) for pair in arguments]
    else:
        from joblib import Parallel, delayed

        edit_counts = Parallel(n_jobs=-1, batch_size=64)(
            delayed(ter_search.count_edits)(*pair) for pair in arguments
        )
    return dict(zip(pairs, edit_counts, strict=True))
