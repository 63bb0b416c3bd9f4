"""The input and output types of the text metrics, and their shared functions.

A text metric is a module with `compute_scores(names, corpus, options)`, `get_metrics(settings)`
and an entry in `registry.TEXT_METRICS`. The module name is a key of `settings` in stored results.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from operator import itemgetter
from typing import Any

import numpy as np

from hfkit.options import ModelOptions
from hfkit.results import Figure, Table
from hfkit.stats import Metric

_CHUNK_SIZE = 250  # segments: amortizes NumPy's call overhead, and fits in the CPU cache
_CHUNK_CHARACTERS = 1_000_000  # bounds the memory of a chunk of long segments

SegmentValues = list[dict[str, list[Any]]]  # [system][item key][segment]


@dataclass(frozen=True)
class Corpus:
    """Aligned hypotheses and references. A newline in a segment is a sentence boundary."""

    systems: list[list[str]]  # [system][segment]
    references: list[list[str]]  # [segment][reference], at least one per segment
    sources: list[str] | None = None

    @property
    def first_references(self) -> list[str]:
        """The first reference of each segment."""
        return [references[0] for references in self.references]

    @property
    def reference_columns(self) -> list[list[str]]:
        """The references as [reference][segment].

        A segment with fewer references is padded with its last one, which changes no maximum.
        """
        return [
            [references[min(index, len(references) - 1)] for references in self.references]
            for index in range(max(map(len, self.references)))
        ]

    def iter_chunks(self, chunk_size: int = _CHUNK_SIZE) -> Iterator["Corpus"]:
        """Yield at most `chunk_size` segments at a time: tokens use far more memory than text."""
        start = character_count = 0
        for stop, (references, *hypotheses) in enumerate(
            zip(self.references, *self.systems, strict=True), 1
        ):
            character_count += sum(map(len, references + hypotheses))
            is_full = stop - start == chunk_size or character_count >= _CHUNK_CHARACTERS
            if is_full or stop == len(self.references):
                span = slice(start, stop)
                yield Corpus([column[span] for column in self.systems], self.references[span])
                start, character_count = stop, 0


@dataclass(frozen=True)
class MetricOptions:
    """Options of the text metrics. The field names are public keywords of `hfkit.score`."""

    language: str | None = None
    vowel_marks: bool = True
    lowercase: bool = False
    tokenize: str | None = None
    smooth: str = "exp"
    smooth_value: float | None = None
    max_order: int = 4
    chrf_beta: int = 2
    ter_case_sensitive: bool = False
    ter_normalized: bool = False
    stem: str | None = None
    rouge_tokenizer: str = "unicode"
    skip: int | None = None
    model: Any = None
    layer: int | None = None
    idf: bool = False
    rescale: bool = False
    model_options: ModelOptions = field(default_factory=ModelOptions)
    explain: bool = False

    @classmethod
    def from_keywords(cls, **keywords: Any) -> "MetricOptions":
        """Group the `keywords` that are fields of ModelOptions into `model_options`."""
        names = keywords.keys() & {option.name for option in fields(ModelOptions)}
        model_options = ModelOptions(**{name: keywords.pop(name) for name in names})
        return cls(model_options=model_options, **keywords)


@dataclass(frozen=True)
class MetricScores:
    """The output of a text metric's `compute_scores`, for all systems."""

    settings: dict[str, Any]  # two results are comparable only if these are equal
    signatures: list[str]
    values: SegmentValues
    notes: list[str] = field(default_factory=list)
    explanation: Sequence[Table | Figure] = ()  # of the first segment, if `options.explain`
    corpus_scores: Sequence[dict[str, float]] = ()  # [system]; these have no per-segment values


def concatenate_values(chunks: Iterable[SegmentValues]) -> SegmentValues:
    """Concatenate `chunks` along the segment axis, extending the first chunk in place."""
    values, *remaining_chunks = chunks
    for chunk in remaining_chunks:
        for columns, chunk_columns in zip(values, chunk, strict=True):
            for key, column in chunk_columns.items():
                columns[key] += column
    return values


def build_summed_metric(
    key: str, label: str, aggregate: Callable[[np.ndarray], np.ndarray]
) -> Metric:
    """Return a corpus-level metric: `aggregate` of the sums of the items' `{key}_statistics`."""
    return Metric(label, itemgetter(f"{key}_statistics"), aggregate, digits=2)


def vectorize_score(score_fn: Callable[[list[Any]], float]) -> Callable[[np.ndarray], np.ndarray]:
    """Return a `Metric.aggregate` that applies `score_fn` to each row of summed statistics."""
    return lambda sums: np.array(list(map(score_fn, sums.tolist())))


def build_highlight_figure(title: str, *lines: tuple[Sequence[str], Sequence[int]]) -> Figure:
    """Return a text figure. Each of `lines` is its tokens and the indices to highlight."""
    spans = [
        [
            span
            for index, token in enumerate(tokens)
            for span in ([token, 1 if index in highlighted_indices else None], [" ", None])
        ]
        for tokens, highlighted_indices in lines
    ]
    return Figure("text", title, {"lines": spans, "unit": "", "max": 2})
