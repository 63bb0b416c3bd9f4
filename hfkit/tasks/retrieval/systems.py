"""Running retrievers on judged queries, and scoring their rankings as the systems of a Result."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hfkit import results
from hfkit.evaluation.builder import MAX_LISTED_ERRORS
from hfkit.metrics.retrieval import score_ranking
from hfkit.progress import truncate_text
from hfkit.results import Item, System, Table
from hfkit.tasks.retrieval.collection import Collection, Query
from hfkit.tasks.retrieval.ranking import Candidate, Retriever, select_top

if TYPE_CHECKING:
    from hfkit.tasks.retrieval.rerank import Reranker

TASK = "retrieval"
DEPTH = 100  # documents retrieved for each query
_PREVIEW_LENGTH = 80


@dataclass(frozen=True)
class SystemRun:
    """The rankings of one system."""

    name: str
    model_info: dict[str, Any] | None
    settings: dict[str, Any]
    rankings: list[list[Candidate]]  # for each query
    seconds: float  # for all the queries, without indexing

    def to_system(self, collection: Collection, queries: Sequence[Query]) -> System:
        """Return the unscored System, with an item for each query."""
        ids = list(collection.documents)
        rankings = [[ids[candidate.index] for candidate in ranking] for ranking in self.rankings]
        items = build_items({query.id: query.grades for query in queries}, rankings)
        signature = results.format_signature(self.model_info, self.settings)
        return System(self.name, self.model_info, self.settings, signature, {}, items)


def retrieve(
    retriever: Retriever,
    collection: Collection,
    queries: Sequence[Query],
    depth: int = DEPTH,
    reranker: "Reranker | None" = None,
) -> list[list[Candidate]]:
    """Return the top `depth` documents for each query, with ties in trec_eval's order.

    The candidates have the passages that `reranker` requires.
    """
    ids, texts = list(collection.documents), list(collection.documents.values())
    tie_ranks = np.argsort(sorted(range(len(ids)), key=ids.__getitem__, reverse=True))
    all_scores = retriever.score([query.text for query in queries if query.text])
    rankings: list[list[Candidate]] = []
    for query in queries:
        rankings.append([])
        if not query.text:
            continue
        scores = next(all_scores)
        if (self_index := collection.find_query_document(query)) is not None:
            scores.values[self_index] = -np.inf
        for index in select_top(scores.values, depth, tie_ranks):
            needs_passage = reranker and reranker.requires_passage(texts[index])
            passage = scores.find_passage(index) if needs_passage else None
            rankings[-1].append(Candidate(index, float(scores.values[index]), passage))
    return rankings


def run_retriever(
    name: str,
    retriever: Retriever,
    collection: Collection,
    queries: Sequence[Query],
    model_info: dict[str, Any] | None = None,
) -> SystemRun:
    """Time `retrieve`, and return its rankings as the system `name` of the model `model_info`."""
    start = time.perf_counter()
    rankings = retrieve(retriever, collection, queries)
    return SystemRun(name, model_info, retriever.settings, rankings, time.perf_counter() - start)


def run_reranker(
    reranker: "Reranker",
    first_stage: str,
    retriever: Retriever,
    collection: Collection,
    queries: Sequence[Query],
) -> SystemRun:
    """Rerank the top of the rankings of `retriever`, named `first_stage`, and keep the rest."""
    start, ids = time.perf_counter(), list(collection.documents)
    rankings = retrieve(retriever, collection, queries, max(DEPTH, reranker.depth), reranker)
    texts = list(collection.documents.values())
    heads = reranker.rerank([query.text for query in queries], rankings, texts)
    for head, ranking in zip(heads, rankings, strict=True):
        ranking[: len(head)] = sorted(head, key=lambda c: (c.score, ids[c.index]), reverse=True)
        del ranking[DEPTH:]
    name, settings = f"{first_stage}, reranked", reranker.settings | {"first_stage": first_stage}
    return SystemRun(name, reranker.model_info, settings, rankings, time.perf_counter() - start)


def build_items(qrels: Mapping[str, Mapping[str, int]], rankings: list[list[str]]) -> list[Item]:
    """Return the metrics of each query of `qrels`, whose document ids are in `rankings`.

    `rank` is that of the first relevant document, or None if none was retrieved.
    """
    items = []
    for index, (query_id, ranking) in enumerate(zip(qrels, rankings, strict=True)):
        grades = qrels[query_id]
        ranks = (rank for rank, name in enumerate(ranking, 1) if grades.get(name, 0) > 0)
        item = {"id": index, "query_id": query_id, "rank": next(ranks, None)}
        items.append(item | score_ranking(ranking, grades))
    return items


def describe_queries(name: str, collection: Collection, queries: Sequence[Query]) -> dict[str, Any]:
    """Return a Result's `data`, whose fingerprint covers the queries, grades and corpus."""
    corpus = results.describe_data("", list(collection.documents.items()))["fingerprint"]
    rows = [[corpus, query.text, sorted(query.grades.items())] for query in queries]
    return results.describe_data(name, rows)


def build_worst_query_table(
    run: SystemRun, system: System, collection: Collection, queries: Sequence[Query]
) -> Table:
    """Return the answerable queries of `system` with the lowest nDCG@10, and their top hits."""
    texts, rows = list(collection.documents.values()), []
    for item in sorted(system.items, key=lambda item: (item["ndcg@10"], item["map"])):
        query, ranking = queries[item["id"]], run.rankings[item["id"]]
        positives = [collection.documents[n] for n in query.positives if n in collection.documents]
        if positives and query.text and item["ndcg@10"] < 1:
            cells = query.text, positives[0], texts[ranking[0].index] if ranking else ""
            previews = (truncate_text(" ".join(cell.split()), _PREVIEW_LENGTH) for cell in cells)
            rows.append([*previews, item["rank"]])
        if len(rows) == MAX_LISTED_ERRORS:
            break
    columns = ["query", "relevant document", "top hit", "first relevant rank"]
    table = Table(f"Worst queries of {system.name}", columns, rows)
    return replace(table, page_only=not rows)
