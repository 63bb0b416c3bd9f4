"""Comparing BM25, dense models, their hybrids and a reranker on judged queries."""

import time
from dataclasses import replace
from typing import Any

from hfkit import results, stats
from hfkit.data.formats.tables import to_list
from hfkit.data.language import resolve_language
from hfkit.data.load import UNSPLIT, load_dataset
from hfkit.engine.defaults import get_default_encoder
from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.engine.loading.sentence_transformers import find_embedder
from hfkit.errors import InputError, check_choice
from hfkit.evaluation.builder import build_result
from hfkit.evaluation.config import EvaluateConfig
from hfkit.metrics.retrieval import METRICS
from hfkit.results import Comparison, Result, System, Table
from hfkit.tasks.retrieval import data, systems
from hfkit.tasks.retrieval.bm25 import Bm25Retriever, select_analyzer
from hfkit.tasks.retrieval.collection import Collection, Query
from hfkit.tasks.retrieval.ranking import METHODS, HybridRetriever, Retriever, get_rerank_depth
from hfkit.tasks.retrieval.systems import SystemRun

_BM25 = "BM25"


def evaluate(config: EvaluateConfig) -> Result:
    """Return the metrics of each system on the test queries, with paired tests and times.

    `config.model` is None for the default model, or one or more unresolved embedding models.
    """
    models, task_options = to_list(config.model), config.task_options
    methods = to_list(task_options.get("method")) or METHODS
    for method in methods:
        check_choice("--method", method, METHODS)
    if models and set(methods) == {"bm25"}:
        raise InputError("--method bm25 uses no --model. Remove it, or add --method dense.")
    config.options.check_revision_target(len(models))
    reranker_model = task_options.get("reranker")
    rerank_depth = get_rerank_depth(reranker_model, task_options.get("rerank_top"))
    name, collection, queries, notes = _read_test_set(config)
    texts = list(collection.documents.values())
    language, language_notes = resolve_language(config.language, texts)
    if not models and set(methods) != {"bm25"}:
        query_texts = [query.text for query in queries]
        model_language = resolve_language(config.language, texts, query_texts, for_model=True)[0]
        models = [get_default_encoder("embed", model_language)]
    models = [find_embedder(model, config.options) for model in models]
    use_passages = task_options.get("passages", not collection.has_qrels)
    reranker = None
    if reranker_model is not None:  # loaded first, so that a wrong model fails before the indexing
        options = replace(config.options, revision=None)
        reranker_model = resolve_checkpoint(reranker_model, options)

        from hfkit.tasks.retrieval.rerank import load_reranker

        reranker = load_reranker(reranker_model, options, rerank_depth, use_passages)

    runs: dict[str, SystemRun] = {}
    retrievers: dict[str, Retriever] = {}
    indexing_seconds: dict[str, float] = {}
    pairs: list[tuple[str, str]] = []  # to test, besides each system against BM25

    def add_system(name: str, retriever: Retriever, model_info: Any = None) -> None:
        retrievers[name] = retriever
        runs[name] = systems.run_retriever(name, retriever, collection, queries, model_info)

    if set(methods) != {"dense"}:
        start = time.perf_counter()
        bm25 = Bm25Retriever(texts, select_analyzer(language, texts))
        indexing_seconds[_BM25] = time.perf_counter() - start
        notes += language_notes
    names = results.deduplicate_names([getattr(m, "name", "the given model") for m in models])
    for model_name, model in zip(names, models, strict=True):
        from hfkit.tasks.retrieval.dense import build_dense_retriever

        start = time.perf_counter()
        dense = build_dense_retriever(model, texts, config.options, None, use_passages)
        indexing_seconds[model_name] = time.perf_counter() - start
        notes += [f"{note} --passages splits them, as search does." for note in dense.notes]
        if dense.is_cached:
            notes.append(f"The indexing time of {model_name} omits embeddings that were cached.")
        hybrid_name = f"hybrid with {model_name}" if names[1:] else "hybrid"
        if "dense" in methods:
            add_system(model_name, dense, dense.model_info)
        if "hybrid" in methods:
            add_system(hybrid_name, HybridRetriever(bm25, dense), dense.model_info)
            indexing_seconds[hybrid_name] = indexing_seconds[_BM25] + indexing_seconds[model_name]
        pairs += [(model_name, names[0]), (hybrid_name, model_name)]
    if "bm25" in methods:
        add_system(_BM25, bm25)
    if reranker:
        first_stage = next((name for name in runs if name.startswith("hybrid")), next(iter(runs)))
        run = systems.run_reranker(
            reranker, first_stage, retrievers[first_stage], collection, queries
        )
        runs[run.name] = run
        pairs.append((run.name, first_stage))

    ordered_runs = sorted(runs.values(), key=lambda run: run.name == _BM25)
    scored = {run.name: run.to_system(collection, queries) for run in ordered_runs}
    comparisons = _run_paired_tests(scored, [(name, _BM25) for name in scored] + pairs, config.seed)
    result = build_result(
        systems.TASK, systems.describe_queries(name, collection, queries), list(scored.values()),
        metrics=METRICS, tested_metrics={}, comparisons=comparisons, notes=notes, seed=config.seed,
        libraries=["bm25s", *["torch", "transformers"] * bool(models or reranker)],
    )  # fmt: skip
    estimates = {system.name: system.metrics["ndcg@10"] for system in result.systems}
    best = max(estimates, key=lambda name: estimates[name].value or 0)
    tables = [
        _build_time_table(ordered_runs, indexing_seconds, len(texts)),
        systems.build_worst_query_table(runs[best], scored[best], collection, queries),
    ]
    return replace(result, tables=tables)


def _read_test_set(
    config: EvaluateConfig,
) -> tuple[str, Collection, list[Query], list[str]]:
    """Return the dataset's name, its collection, the queries to evaluate, and notes."""
    if config.column_options.label:
        raise InputError("Retrieval has no --label. Give --text twice: the query, the document.")
    source = data.read_qrels_directory(config.data, config.read_options) or load_dataset(
        config.data, config.read_options, "retrieval"
    )
    tables, split = data.select_test_tables(source)
    collection = data.build_collection(tables, config.column_options.text)
    notes, all_queries = [*source.notes, *collection.notes], collection.splits[split]
    queries = data.sample_queries(all_queries, config.limit, config.seed)
    if len(queries) < len(all_queries):
        notes.append(f"Used a random sample of {len(queries):,} of {len(all_queries):,} queries.")
    if self_count := sum(collection.find_query_document(query) is not None for query in queries):
        notes.append(
            f"{self_count:,} of the queries are in the corpus, and do not retrieve themselves."
        )
    name = source.name if split == UNSPLIT else f"{source.name} ({split})"
    return name, collection, queries, notes


def _run_paired_tests(
    scored: dict[str, System], pairs: list[tuple[str, str]], seed: int
) -> list[Comparison]:
    return [
        comparison
        for a, b in dict.fromkeys(pairs)
        if a != b and a in scored and b in scored
        for comparison in stats.run_paired_tests(METRICS, scored[a], scored[b], seed)
    ]


def _build_time_table(
    runs: list[SystemRun], indexing_seconds: dict[str, float], document_count: int
) -> Table:
    rows = [
        [
            run.name,
            round(indexing_seconds[run.name], 1) if run.name in indexing_seconds else None,
            round(1000 * run.seconds / len(run.rankings), 1),
        ]
        for run in runs
    ]
    columns = ["system", "seconds to load and index", "ms per query"]
    return Table(f"Time on {document_count:,} documents", columns, rows)
