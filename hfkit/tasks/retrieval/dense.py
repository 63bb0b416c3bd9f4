"""Exact dense retrieval, in which a document has the score of its best passage."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import cached_assets_path

from hfkit.data.language import VOWEL_MARKS
from hfkit.engine.batching import iter_groups
from hfkit.engine.tokenization import encode_with_special_tokens
from hfkit.inference.embedder import (
    Embedder,
    build_embedder,
    embed_texts,
    select_embedding_precision,
)
from hfkit.inference.routes import select_route
from hfkit.inference.sentence_model import PASSAGE, QUERY
from hfkit.options import ModelOptions
from hfkit.progress import warn_once
from hfkit.tasks.retrieval.passages import split_passages
from hfkit.tasks.retrieval.ranking import Scores
from hfkit.tasks.retrieval.vector_cache import Segment, VectorCache, hash_texts

_SEGMENT_CHARACTERS = 2_000_000  # an interrupted job loses at most this much text
_MAX_FLOAT32_BYTES = 200_000_000  # larger matrices are held in float16
_MAX_BATCH_SCORES = 16_000_000  # queries x passages
_TILE_ROWS = 2048  # converted to float32 at once, which fit in the CPU cache
_MIN_PASSAGE_TOKENS = 8


@dataclass(frozen=True, repr=False)
class DenseRetriever:
    """Equal documents share one group of consecutive passages."""

    query_embedder: Embedder
    texts: list[str]
    matrices: list[torch.Tensor]  # concatenated, [passages, dimension]
    spans: np.ndarray  # [passages, 2]
    group_offsets: np.ndarray  # [groups + 1]
    groups: np.ndarray  # [documents]
    model_info: dict[str, Any]
    settings: dict[str, Any]
    notes: list[str]
    is_cached: bool  # whether any vectors were read from the cache

    @property
    def has_passages(self) -> bool:
        return len(self.spans) >= len(self.group_offsets)

    def score(self, queries: list[str]) -> Iterator[Scores]:
        vectors, truncated_count = _embed(self.query_embedder, queries, QUERY)
        for note in self.query_embedder.describe_truncation(truncated_count):
            warn_once(note)
        for batch in torch.from_numpy(vectors).split(max(1, _MAX_BATCH_SCORES // len(self.spans))):
            for passage_scores in self._score_passages(batch):
                scores = passage_scores
                if self.has_passages:
                    scores = np.maximum.reduceat(scores, self.group_offsets[:-1])
                yield Scores(scores[self.groups], partial(self._find_passage, passage_scores))

    def _score_passages(self, query_vectors: torch.Tensor) -> np.ndarray:
        # The matmul uses torch, whose threads are already running; numpy's would compete with them.
        scores, start = torch.empty(len(self.spans), len(query_vectors)), 0
        buffer = torch.empty(_TILE_ROWS, query_vectors.shape[1])
        for matrix in self.matrices:
            for tile in matrix.split(_TILE_ROWS):
                if tile.dtype != torch.float32:
                    tile = buffer[: len(tile)].copy_(tile)
                torch.mm(tile, query_vectors.T, out=scores[start : start + len(tile)])
                start += len(tile)
        return scores.T.contiguous().numpy()

    def _find_passage(self, passage_scores: np.ndarray, index: int) -> str:
        first, stop = self.group_offsets[self.groups[index] :][:2]
        start, end = self.spans[first + passage_scores[first:stop].argmax()]
        return self.texts[index][start:end]


def build_dense_retriever(
    model: Any,
    texts: list[str],
    options: ModelOptions,
    cache_directory: str | os.PathLike[str] | None = None,
    use_passages: bool = True,
    use_cache: bool = True,
) -> DenseRetriever:
    """Load `model`, and embed the `texts` that are not in `cache_directory`.

    `cache_directory` defaults to the Hub's assets cache. Without `use_passages`, a text that
    exceeds the model's token limit is truncated. Without `use_cache`, no file is read or written.
    """
    query_embedder, embedder = _load_embedders(model, options)
    settings = embedder.get_settings(embedder.prompts[PASSAGE])
    settings |= {"query_prompt": embedder.prompts[QUERY] or None, "passages": use_passages}
    select_embedding_precision(embedder, texts, embedder.prompts[PASSAGE])
    cache = None
    if use_cache and embedder.fingerprint:  # a model in memory can change at any time
        directory = Path(cache_directory or cached_assets_path("hfkit", "search")).expanduser()
        cache = VectorCache(directory, embedder, settings)

    digests, matrices, parts = hash_texts(texts), list[torch.Tensor](), []
    for segment in _iter_segments(embedder, texts, digests, cache, use_passages):
        parts.append((segment.digests, segment.spans))
        matrices.append(torch.from_numpy(segment.vectors))
        if 4 * sum(matrix.numel() for matrix in matrices) > _MAX_FLOAT32_BYTES:
            for index, matrix in enumerate(matrices):
                matrices[index] = matrix.half()
    passage_digests, spans = map(np.concatenate, zip(*parts, strict=True))
    group_digests, starts = np.unique(passage_digests, return_index=True)
    group_offsets = np.append(np.sort(starts), len(spans))
    groups = np.searchsorted(group_offsets, starts[np.searchsorted(group_digests, digests)])

    settings = settings | embedder.get_precision_settings()
    if matrices[0].dtype == torch.float16:
        settings["vectors"] = "float16"
    notes = []
    if not use_passages:
        lengths = np.fromiter(map(len, texts), int)
        notes = embedder.describe_truncation(int((spans[groups, 1] < lengths).sum()))
    return DenseRetriever(
        query_embedder, texts, matrices, spans, group_offsets, groups, embedder.model_info,
        settings, notes, bool(cache and cache.has_hits),
    )  # fmt: skip


def _load_embedders(model: Any, options: ModelOptions) -> tuple[Embedder, Embedder]:
    """Return the embedders of queries and of passages, which differ if the model has a Router."""
    embedder = build_embedder(model, options)
    if embedder.runner or not any(hasattr(module, "sub_modules") for module in embedder.model):
        return embedder, embedder

    query_embedder, passage_embedder = (
        replace(
            build_embedder(select_route(embedder.model, task), options),
            model_info=embedder.model_info,
            fingerprint=embedder.fingerprint,
        )
        for task in ("query", "document")
    )
    return query_embedder, passage_embedder


def _iter_segments(
    embedder: Embedder,
    texts: list[str],
    digests: np.ndarray,
    cache: VectorCache | None,
    use_passages: bool,
) -> Iterator[Segment]:
    """Yield the passages of each distinct text once: from `cache`, or else newly embedded."""
    distinct_digests, first_indices = np.unique(digests, return_index=True)
    is_missing = np.ones(len(distinct_digests), bool)
    for segment in cache.iter_segments(distinct_digests) if cache else ():
        is_missing[np.searchsorted(distinct_digests, segment.digests)] = False
        yield segment
    if not (missing_indices := np.sort(first_indices[is_missing]).tolist()):
        return
    stored_vectors = cache.read_format_1(_strip_diacritics(texts)) if cache else {}
    for indices in iter_groups(missing_indices, lambda i: 100 + len(texts[i]), _SEGMENT_CHARACTERS):
        documents = [texts[index] for index in indices]
        spans = _split_documents(embedder, documents)
        if use_passages:
            passages = [
                text[start:end]
                for text, text_spans in zip(documents, spans, strict=True)
                for start, end in text_spans
            ]
        else:  # the span records the truncation, which the embedder applies
            passages, spans = documents, [text_spans[:1] for text_spans in spans]
        passages = _strip_diacritics(passages)
        vectors = {text: stored_vectors[text] for text in passages if text in stored_vectors}
        if new_passages := [text for text in passages if text not in vectors]:
            vectors |= zip(new_passages, _embed(embedder, new_passages, PASSAGE)[0], strict=True)
        segment = Segment(
            digests[indices].repeat(list(map(len, spans))),
            np.array([span for text_spans in spans for span in text_spans], np.int32),
            np.array([vectors[text] for text in passages]),
        )
        if cache and new_passages:
            cache.write_segment(segment)
        yield segment


def _split_documents(embedder: Embedder, texts: list[str]) -> list[list[tuple[int, int]]]:
    tokenizer = getattr(embedder.model, "tokenizer", None)
    if not (embedder.max_length and getattr(tokenizer, "is_fast", False)):
        if embedder.max_length:
            warn_once(
                f"{embedder.model_info['id']} has no fast tokenizer, so documents are not split "
                f"into passages, and are truncated at {embedder.max_length} tokens."
            )
        return [[(0, len(text))] for text in texts]
    [prompt_ids], _ = encode_with_special_tokens(tokenizer, [embedder.prompts[PASSAGE].rstrip()])
    capacity = max(_MIN_PASSAGE_TOKENS, embedder.max_length - len(prompt_ids))
    return split_passages(tokenizer, texts, capacity)


def _strip_diacritics(texts: list[str]) -> list[str]:
    """Remove Arabic diacritics, which are rare in training data and absent from typed queries."""
    return [VOWEL_MARKS.sub("", text) for text in texts]


def _embed(embedder: Embedder, texts: list[str], role: str) -> tuple[np.ndarray, int]:
    """Return unit vectors, unless the similarity is the dot product, and the truncated count."""
    vectors, truncated_count = embed_texts(
        embedder, _strip_diacritics(texts), embedder.prompts[role]
    )
    if embedder.model.similarity_fn_name != "dot":
        vectors = vectors / np.maximum(1e-12, np.linalg.norm(vectors, axis=1, keepdims=True))
    return np.ascontiguousarray(vectors, np.float32), truncated_count
