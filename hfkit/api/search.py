"""Lexical, dense and hybrid search over a corpus."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from hfkit import progress, results
from hfkit.api.inputs import parse_input_options
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.language import resolve_language
from hfkit.data.texts import to_strings
from hfkit.data.writers import FORMATS, check_output_suffix
from hfkit.engine.defaults import get_default_encoder
from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.errors import InputError, check_choice, check_limit
from hfkit.files import check_inputs_are_kept, check_output_path
from hfkit.options import (
    INPUT_KEYWORDS,
    MODEL_KEYWORDS,
    ModelOptions,
    accept_keywords,
    build_options,
    list_keywords,
)
from hfkit.tasks.retrieval.corpus import read_text_rows
from hfkit.tasks.retrieval.data import QUERY_ID_ALIASES, read_ids
from hfkit.tasks.retrieval.index import Hit, Index, load_retriever, search_index, write_hits
from hfkit.tasks.retrieval.ranking import METHODS, get_rerank_depth
from hfkit.tasks.retrieval.trec import RUN_SUFFIXES


@accept_keywords(INPUT_KEYWORDS, MODEL_KEYWORDS)
def load_index(
    corpus: Any = None,
    model: Any = None,
    *,
    file: str | os.PathLike[str] | None = None,
    method: str = "dense",
    reranker: Any = None,
    rerank_top: int | None = None,
    index: str | os.PathLike[str] | None = None,
    text: str | int | None = None,
    language: str | None = None,
    queries: Sequence[str] = (),
    **options: Any,
) -> Index:
    """Index a corpus for many searches, and cache its vectors in the directory `index`.

    `corpus` or `file` is a list of texts, a table with the column `text`, or a directory of text
    files. `method` is `bm25`, `dense` or `hybrid`. The cross-encoder `reranker` reorders the first
    `rerank_top` hits. Without `model`, the language of the corpus and of any known `queries`
    selects the default.
    """
    read_options, limit = parse_input_options(options, text)
    model_options = build_options(ModelOptions, options)
    check_choice("--method", method, METHODS)
    rerank_depth = get_rerank_depth(reranker, rerank_top)
    if method == "bm25" and (model is not None or model_options.revision):
        raise InputError("--method bm25 uses no --model. Remove it, or use --method hybrid.")
    if corpus is None and file is None:
        raise InputError("Name the corpus to search with --file.")
    if isinstance(corpus, str):  # a single text is not a useful corpus, so this is a path
        corpus = Path(corpus)
    rows = read_text_rows(corpus, file, text, read_options, limit)
    texts, notes, lexical = rows.texts, rows.notes, None
    if reranker is not None:
        reranker_options = replace(model_options, revision=None)
        reranker = resolve_checkpoint(reranker, reranker_options)

        from hfkit.tasks.retrieval.rerank import load_reranker

        reranker = load_reranker(reranker, reranker_options, rerank_depth, use_passages=True)
    if method != "dense":
        from hfkit.tasks.retrieval.bm25 import Bm25Retriever, select_analyzer

        corpus_language, language_notes = resolve_language(language, texts)
        for note in notes + language_notes:
            progress.warn_once(note)
        lexical = Bm25Retriever(texts, select_analyzer(corpus_language, texts))
        if method == "bm25":
            progress.log_info(results.format_signature(None, lexical.settings))
            return Index(rows, lexical, reranker)
    load = partial(load_retriever, texts, lexical, model_options, index)
    if model is not None:
        return Index(rows, load(model, notes), reranker)
    language, language_notes = resolve_language(language, texts, queries, for_model=True)
    retriever = load(get_default_encoder("embed", language), notes + language_notes)
    if not (language_notes and language == "en"):  # there is a note only if it was detected
        return Index(rows, retriever, reranker)
    note = "Queries that are not in English use the multilingual model; --language overrides."
    load_multilingual = cache(partial(load, get_default_encoder("embed", "mul"), [note]))
    return Index(rows, retriever, reranker, load_multilingual)


@accept_keywords(list_keywords(load_index, exclude=["corpus", "model", "queries"]))
def search(
    queries: str | Sequence[str] | None = None,
    corpus: Any = None,
    model: Any = None,
    *,
    top: int = 5,
    query_file: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[Hit]:
    """Return the `top` rows for each query, in descending order of score.

    Each hit has `query`, `rank`, `score`, `row` (from 1), the row's columns and, if any document is
    long, its best `passage`. `corpus` is an Index, or is passed to `load_index` with `model` and
    the remaining keywords. `query_file` replaces `queries`, and adds `query_id`. `out` also writes
    the hits as a table or a TREC run, and `overwrite` lets it replace a file.
    """
    if (queries is None) == (query_file is None):
        raise InputError("Give the queries in one way: as arguments or with --query-file.")
    check_limit(top, "--top")
    if out is not None:
        check_output_suffix(Path(out), (*FORMATS, *RUN_SUFFIXES))
        check_output_path(Path(out), overwrite)
        check_inputs_are_kept(Path(out), [query_file, options.get("file"), corpus])
    query_ids = None
    if query_file is not None:
        queries, query_ids = _read_queries(query_file)
    queries = to_strings(queries, "query")
    if not queries or not all(map(str.strip, queries)):
        raise InputError("A query is blank. Pass at least one word.")
    if query_ids is None and out is not None and Path(out).suffix.lower() in RUN_SUFFIXES:
        query_ids = [str(number) for number in range(1, len(queries) + 1)]
    if not isinstance(corpus, Index):
        _check_rerank_depth(top, options.get("reranker"), options.get("rerank_top"))
        corpus = load_index(corpus, model, queries=queries, **options)
    elif model is not None or options:
        raise InputError("An Index has its model already. Pass the other options to load_index.")
    elif corpus.reranker:
        _check_rerank_depth(top, corpus.reranker, corpus.reranker.depth)
    hits = search_index(corpus, queries, top, query_ids)
    if out is not None and progress.is_main_process():
        write_hits(Path(out), corpus, hits, query_ids is not None)
        progress.log_info(f"Wrote {out}")
    return hits


def _check_rerank_depth(top: int, reranker: Any, rerank_top: int | None) -> None:
    if reranker is not None and top > (depth := get_rerank_depth(reranker, rerank_top)):
        raise InputError(f"--top {top} exceeds the {depth} reranked hits. Raise --rerank-top.")


def _read_queries(path: str | os.PathLike[str]) -> tuple[list[str], list[str]]:
    """Return the non-blank queries, and their ids: those of the file, or else their rows."""
    rows = read_text_rows(None, path, None, ReadOptions(), None)
    for note in rows.notes:
        progress.warn_once(note)
    if (column := rows.find_id_column(QUERY_ID_ALIASES)) is None:
        return rows.texts, [str(row + 1) for row in rows.rows]
    ids = read_ids(rows.table, column)
    return rows.texts, [ids[row] for row in rows.rows]
