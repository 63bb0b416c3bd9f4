"""Reranking retrieved documents with a cross-encoder."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hfkit import progress
from hfkit.engine.loading.checkpoints import HEADS, get_architecture
from hfkit.engine.tokenization import tokenize
from hfkit.errors import InputError
from hfkit.inference.sequence_classifier import Classifier, classify, load_classifier
from hfkit.options import ModelOptions
from hfkit.tasks.retrieval.passages import split_passages
from hfkit.tasks.retrieval.ranking import Candidate

# Of a longer document only the retriever's best passage is reranked, which bounds the cost.
_MAX_DOCUMENT_CHARACTERS = 5000
_QUERY_BATCH_SIZE = 8


@dataclass(frozen=True, repr=False)
class Reranker:
    classifier: Classifier
    depth: int  # the number of candidates to rerank for each query
    use_passages: bool  # False truncates a long document

    @property
    def model_info(self) -> dict[str, Any]:
        return self.classifier.model.runner.loaded.model_info

    @property
    def settings(self) -> dict[str, Any]:
        model = self.classifier.model
        settings = {"max_length": model.max_length, "passages": self.use_passages}
        return {"rerank_top": self.depth} | settings | model.runner.precision.get_settings()

    def requires_passage(self, text: str) -> bool:
        """Return whether the candidate of the document `text` must have its `passage` set."""
        return self.use_passages and len(text) > _MAX_DOCUMENT_CHARACTERS

    def rerank(
        self, queries: list[str], rankings: list[list[Candidate]], texts: list[str]
    ) -> list[list[Candidate]]:
        """Return the first `depth` candidates of each ranking, sorted by their new scores.

        `rankings` has a list for each query, and `texts` the documents that they index.
        """
        reranked: list[list[Candidate]] = []
        rankings = [ranking[: self.depth] for ranking in rankings]
        description = f"Reranking with {self.model_info['id']}"
        with progress.show_progress_bar(description, len(queries)) as advance:
            for start in range(0, len(queries), _QUERY_BATCH_SIZE):
                batch = slice(start, start + _QUERY_BATCH_SIZE)
                reranked += self._rerank_batch(queries[batch], rankings[batch], texts)
                advance(len(queries[batch]))
        return reranked

    def _rerank_batch(
        self, queries: list[str], rankings: list[list[Candidate]], texts: list[str]
    ) -> Iterator[list[Candidate]]:
        passages = [self._split(*entry, texts) for entry in zip(queries, rankings, strict=True)]
        pairs = [
            (query, passage)
            for query, documents in zip(queries, passages, strict=True)
            for document in documents
            for passage in document
        ]
        rows = classify(self.classifier, pairs) if pairs else ()
        scores = (float(row.scores[-1]) for row in rows)
        for ranking, documents in zip(rankings, passages, strict=True):
            candidates = [
                Candidate(
                    old.index, *max(zip(islice(scores, len(document)), document, strict=True))
                )
                for old, document in zip(ranking, documents, strict=True)
            ]
            yield sorted(candidates, key=lambda candidate: -candidate.score)

    def _split(self, query: str, ranking: list[Candidate], texts: list[str]) -> list[list[str]]:
        """Return the passages of each candidate, which fit in the model together with `query`."""
        model = self.classifier.model
        documents = [
            (self.requires_passage(texts[candidate.index]) and candidate.passage)
            or texts[candidate.index]
            for candidate in ranking
        ]
        capacity = model.max_length - model.tokenizer.num_special_tokens_to_add(pair=True)
        capacity -= min(capacity // 2, len(tokenize(model.tokenizer, [query])[0].ids))
        spans = split_passages(model.tokenizer, documents, capacity)
        return [
            [text[start:end] for start, end in text_spans[: None if self.use_passages else 1]]
            for text, text_spans in zip(documents, spans, strict=True)
        ]


def load_reranker(model: Any, options: ModelOptions, depth: int, use_passages: bool) -> Reranker:
    """Load a Checkpoint or wrap a model that scores a pair with one output, or with two classes.

    `depth` and `use_passages` are the fields of the Reranker.
    """
    architecture = get_architecture(model)
    is_classifier = not architecture or HEADS["classification"] in architecture
    classifier = load_classifier(model, options) if is_classifier else None
    if classifier is None or len(classifier.classes) > 2:
        description = (
            f"has {len(classifier.classes)} classes" if classifier else f"is a {architecture}"
        )
        raise InputError(
            f"--reranker {getattr(model, 'name', 'model')} {description}. Use a cross-encoder with "
            "one output or two classes, such as cross-encoder/ms-marco-MiniLM-L6-v2."
        )
    return Reranker(classifier, depth, use_passages)
