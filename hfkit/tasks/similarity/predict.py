"""Embedding the rows of a table, chunk by chunk."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice, tee
from typing import Any

from hfkit import progress, results
from hfkit.data.chunks import TableChunks
from hfkit.data.embedding_writers import EmbeddedChunk
from hfkit.data.texts import to_strings
from hfkit.inference.embedder import iter_embeddings, select_embedding_precision, stack_embeddings


def embed_chunks(
    embedder: Any, chunks: TableChunks, column: int, prompt: str
) -> Iterator[EmbeddedChunk]:
    """Yield each table of `chunks` with the embeddings of its `column`, blank texts included."""
    select_embedding_precision(embedder, chunks.first.get_texts(column), prompt)
    settings = embedder.get_settings(prompt) | embedder.get_precision_settings()
    progress.log_info(results.format_signature(embedder.model_info, settings))
    # One stream over all the tables keeps a GPU busy across their boundaries.
    tables, lookahead = tee(
        (table, to_strings(table.get_texts(column), "text")) for table in chunks.tables
    )
    all_texts = chain.from_iterable(texts for _, texts in lookahead)
    blank_count = truncated_count = 0
    with closing(iter_embeddings(embedder, all_texts, prompt, chunks.total)) as stream:
        for table, texts in tables:
            embeddings, chunk_truncated = stack_embeddings(embedder, islice(stream, len(texts)))
            blank_count += sum(not text.strip() for text in texts)
            truncated_count += chunk_truncated
            yield table, embeddings
    for note in embedder.describe_truncation(truncated_count):
        progress.warn_once(note)
    if blank_count:
        blank_texts = progress.pluralize(blank_count, "blank text")
        progress.warn_once(f"Embedded {blank_texts}, to keep the output aligned with the input.")
