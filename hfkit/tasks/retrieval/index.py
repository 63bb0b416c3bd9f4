"""An indexed corpus, and the hits of queries in it. Only a model imports torch."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hfkit import progress, results
from hfkit.data.language import find_non_english
from hfkit.data.writers import write_rows
from hfkit.engine.loading.sentence_transformers import find_embedder
from hfkit.options import ModelOptions
from hfkit.tasks.retrieval.corpus import TextRows
from hfkit.tasks.retrieval.data import DOCUMENT_ID_ALIASES, read_ids
from hfkit.tasks.retrieval.ranking import Candidate, HybridRetriever, Retriever, select_top
from hfkit.tasks.retrieval.trec import RUN_SUFFIXES, write_run

if TYPE_CHECKING:
    from hfkit.tasks.retrieval.rerank import Reranker

Hit = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Index:
    """An indexed corpus, as `hfkit.load_index` returns it."""

    corpus: TextRows
    retriever: Retriever
    reranker: "Reranker | None" = None
    # Set if the English default model was chosen by detection: the retriever for other queries.
    load_multilingual: Callable[[], Retriever] | None = None

    @property
    def has_passages(self) -> bool:
        """Whether a hit has a `passage`."""
        return self.retriever.has_passages or self.corpus.text_column is None

    def list_columns(self, has_query_ids: bool) -> list[str]:
        """Return the keys of a hit, of which `query_id` is the first if `has_query_ids`."""
        hit_columns = [*["query_id"] * has_query_ids, "query", "rank", "score", "row"]
        last_columns = ["passage"] * self.has_passages
        corpus_columns = [
            f"corpus_{name}" if name in hit_columns + last_columns else name
            for name in self.corpus.table.columns
        ]
        return results.deduplicate_names(hit_columns + corpus_columns + last_columns)


def load_retriever(
    texts: list[str],
    lexical: Retriever | None,
    options: ModelOptions,
    cache_directory: str | os.PathLike[str] | None,
    model: Any,
    notes: list[str],
) -> Retriever:
    """Log `notes`, and return the dense retriever of `model`, fused with `lexical` if that is set.

    The embeddings of `texts` are cached in `cache_directory`.
    """
    model = find_embedder(model, options)
    for note in notes:
        progress.warn_once(note)

    from hfkit.tasks.retrieval.dense import build_dense_retriever

    dense = build_dense_retriever(model, texts, options, cache_directory)
    retriever = HybridRetriever(lexical, dense) if lexical else dense
    progress.log_info(results.format_signature(dense.model_info, retriever.settings))
    return retriever


def search_index(
    index: Index, queries: list[str], top_k: int, query_ids: list[str] | None = None
) -> list[Hit]:
    """Return the `top_k` hits of each query in turn. A repeated query is searched once.

    `query_ids` adds each query's id to its hits.
    """
    distinct, rankings = list(dict.fromkeys(queries)), dict[str, list[Candidate]]()
    if index.load_multilingual and (non_english := find_non_english(distinct)):
        rankings.update(_rank(index, index.load_multilingual(), non_english, top_k))
    if remaining := [query for query in distinct if query not in rankings]:
        rankings.update(_rank(index, index.retriever, remaining, top_k))
    if unmatched := [query for query in distinct if not rankings[query]]:
        others = f" or {len(unmatched) - 1:,} more of the queries" if unmatched[1:] else ""
        first = progress.quote_user_text(unmatched[0], 60)
        progress.warn_once(f"No document has a term of {first}{others}. Try --method hybrid.")
    columns, hits = index.list_columns(query_ids is not None), []
    for position, query in enumerate(queries):
        for rank, candidate in enumerate(rankings[query], 1):
            row = index.corpus.rows[candidate.index]
            cells: list[Any] = [query_ids[position]] if query_ids else []
            cells += [query, rank, candidate.score, row + 1, *index.corpus.table.rows[row]]
            cells += [candidate.passage] * index.has_passages
            hits.append(dict(zip(columns, cells, strict=True)))
    return hits


def write_hits(path: Path, index: Index, hits: list[Hit], has_query_ids: bool) -> None:
    """Write `hits` as a table or, if the suffix of `path` indicates one, as a TREC run.

    A run needs query ids. A document's id is that of the corpus, or else its row.
    """
    if path.suffix.lower() not in RUN_SUFFIXES:
        write_rows(path, index.list_columns(has_query_ids), (list(hit.values()) for hit in hits))
        return
    table, column = index.corpus.table, index.corpus.find_id_column(DOCUMENT_ID_ALIASES)
    ids = range(1, len(table.rows) + 1) if column is None else read_ids(table, column)
    rows = ((h["query_id"], str(ids[h["row"] - 1]), h["rank"], h["score"]) for h in hits)
    write_run(path, rows, "hfkit")


def _rank(
    index: Index, retriever: Retriever, queries: list[str], top_k: int
) -> Iterator[tuple[str, list[Candidate]]]:
    reranker, texts, rankings = index.reranker, index.corpus.texts, []
    for scores in retriever.score(queries):
        values = scores.values.round(6)  # so that rounding error does not order equal documents
        rankings.append(
            [
                Candidate(i, float(values[i]), scores.find_passage(i))
                for i in select_top(values, reranker.depth if reranker else top_k)
            ]
        )
    if reranker:
        rankings = reranker.rerank(queries, rankings, texts)
    for query, ranking in zip(queries, rankings, strict=True):
        yield query, [Candidate(c.index, round(c.score, 6), c.passage) for c in ranking[:top_k]]
