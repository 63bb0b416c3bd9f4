"""hfkit search"""

import sys
from itertools import groupby
from pathlib import Path
from typing import Any

import hfkit
from hfkit.cli.command import define_command
from hfkit.cli.options import EMBEDDING_MODEL, JSON_LINES
from hfkit.cli.output import Destination, print_lines, print_rows, run_prompt_loop
from hfkit.data.formats.text import read_text, split_lines
from hfkit.errors import InputError
from hfkit.options import REQUIRED, Option

_SEARCH_KEYWORDS = ("top", "query_file", "out", "overwrite")


@define_command(
    hfkit.search,
    output=["json"],
    exclude=["corpus"],
    queries=Option("", list[str], "[QUERY]...", is_argument=True),
    file=Option(
        "The corpus: lines, a table, or a directory of text files.",
        Path,
        flags="--file --data",
        default=REQUIRED,
    ),
    model=EMBEDDING_MODEL,
    method=Option("bm25, dense or hybrid. Default: {default}."),
    reranker=Option("A cross-encoder that reorders the top hits."),
    rerank_top=Option("The number of hits to rerank. Default: 100.", int),
    query_file=Option("Queries: lines, or a table with optional ids.", Path),
    out=Option("Write the hits as a table, such as .csv, or as a TREC run: .trec.", Path),
    index=Option("The directory for cached embeddings. Default: the Hub cache.", Path, "DIR"),
    json=JSON_LINES,
)
def main(destination: Destination, queries: list[str] | None, **arguments: Any) -> None:
    """Search a corpus with BM25, semantic search or both, and optionally rerank.

    With no query, reads one per line from standard input or, at a terminal, prompts for them.
    """
    if not queries and arguments["query_file"] is None:
        if str(arguments["file"]) == "-":
            raise InputError("The corpus is on standard input, so pass the queries as arguments.")
        if not sys.stdin.isatty():
            queries = [line for line in split_lines(read_text(Path("-")).text) if line.strip()]
        elif arguments["out"] is None:
            top = arguments["top"]
            index = hfkit.load_index(
                **{name: value for name, value in arguments.items() if name not in _SEARCH_KEYWORDS}
            )
            run_prompt_loop(
                lambda text: _print_hits(hfkit.search(text, index, top=top), destination)
            )
            return
    hits = hfkit.search(queries or None if arguments["query_file"] else queries, **arguments)
    if arguments["out"] is None or destination.json:
        _print_hits(hits, destination)


def _print_hits(hits: list[dict[str, Any]], destination: Destination) -> None:
    if destination.json:
        print_lines(hits)
        return
    columns = list(hits[0]) if hits else ["score"]
    columns = columns[columns.index("score") :]
    for query, query_hits in groupby(hits, lambda hit: hit["query"]):
        rows = [
            [round(hit["score"], 3), hit["row"], *(_format_cell(hit, key) for key in columns[2:])]
            for hit in query_hits
        ]
        shown = [i for i in range(len(columns)) if any(row[i] is not None for row in rows)]
        cells = [["" if row[i] is None else row[i] for i in shown] for row in rows]
        print_rows(query, [columns[i] for i in shown], cells)


def _format_cell(hit: dict[str, Any], key: str) -> str | None:
    """Return None for the document that the hit's passage replaces."""
    cell, passage = str(hit[key]), hit.get("passage")
    return None if passage and key != "passage" and passage in cell else cell
