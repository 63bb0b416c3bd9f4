"""The interface of a retriever, the fusion of two retrievers, and top-k selection."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hfkit.errors import InputError, check_limit

METHODS = ("bm25", "dense", "hybrid")
# The best on the training queries of SciFact, where 0.5 to 0.8 are within 0.004 of its nDCG@10.
_DENSE_WEIGHT = 0.7
_DEFAULT_RERANK_DEPTH = 100


@dataclass(frozen=True)
class Scores:
    """The result of one query."""

    values: np.ndarray  # [documents]; -inf for a document that is not retrieved
    find_passage: Callable[[int], str]  # returns the best passage of the document with this index


@dataclass(frozen=True)
class Candidate:
    """A retrieved document."""

    index: int
    score: float
    passage: str | None = None  # its best passage, once that is known


class Retriever(Protocol):
    """An indexed corpus."""

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that affect the scores."""

    @property
    def has_passages(self) -> bool:
        """Whether any document has several passages."""

    def score(self, queries: list[str]) -> Iterator[Scores]:
        """Yield the scores of each query."""


@dataclass(frozen=True)
class HybridRetriever:
    """The weighted mean of two retrievers' scores, each standardized over the corpus."""

    lexical: Retriever
    dense: Retriever

    @property
    def settings(self) -> dict[str, Any]:
        return self.dense.settings | self.lexical.settings | {"dense_weight": _DENSE_WEIGHT}

    @property
    def has_passages(self) -> bool:
        return self.dense.has_passages

    def score(self, queries: list[str]) -> Iterator[Scores]:
        for lexical, dense in zip(
            self.lexical.score(queries), self.dense.score(queries), strict=True
        ):
            values = _DENSE_WEIGHT * _standardize(dense.values)
            values += (1 - _DENSE_WEIGHT) * _standardize(np.maximum(lexical.values, 0))
            yield Scores(values, dense.find_passage)


def select_top(values: np.ndarray, top_k: int, tie_ranks: np.ndarray | None = None) -> list[int]:
    """Return the indices of the `top_k` highest `values` above -inf, highest first.

    Among equal values, the lowest of `tie_ranks` comes first, or by default the lowest index.
    """
    top_k = min(top_k, len(values))
    threshold = max(np.partition(values, -top_k)[-top_k], np.finfo(values.dtype).min)
    indices = np.flatnonzero(values >= threshold)
    order = np.lexsort((indices if tie_ranks is None else tie_ranks[indices], -values[indices]))
    return indices[order[:top_k]].tolist()


def get_rerank_depth(reranker: Any, rerank_top: int | None) -> int:
    """Validate the options `reranker` and `rerank_top`, and return the candidate count."""
    check_limit(rerank_top, "--rerank-top")
    if rerank_top and reranker is None:
        raise InputError("--rerank-top requires --reranker.")
    return rerank_top or _DEFAULT_RERANK_DEPTH


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / max(float(values.std()), 1e-6)
