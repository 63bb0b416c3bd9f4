"""Scoring of sentence embeddings against the gold similarity scores of sentence pairs."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hfkit import progress, results, stats
from hfkit.data.columns import normalize_name
from hfkit.data.examples import Example
from hfkit.data.labeled import describe_examples
from hfkit.data.language import has_vowel_marks
from hfkit.evaluation.builder import build_error_table, build_result, build_scatter_plot
from hfkit.metrics.similarity import COMPARED_METRICS, METRICS
from hfkit.results import Estimate, Item, Result, System, Table

TASK = "sts"
_MAX_RETRIEVAL_PAIRS = 200


@dataclass(frozen=True)
class SentenceVectors:
    """One method's embeddings of the pairs' distinct sentences."""

    name: str
    matrix: Any  # [sentences, dimensions], dense or sparse
    model: dict[str, Any] | None
    settings: dict[str, Any]
    parameter_count: int | None = None
    seconds: float | None = None
    notes: list[str] = field(default_factory=list)


def describe_vowel_marks(texts: list[str]) -> list[str]:
    """Return a warning if `texts` have Arabic diacritics."""
    note = (
        "The text has Arabic vowel marks (diacritics), which are rare in most models' training "
        "data and degrade their embeddings."
    )
    return [note] if has_vowel_marks(texts) else []


def list_distinct_sentences(pairs: list[Example]) -> list[str]:
    """Return the sentences of `pairs` without duplicates, in order of first occurrence."""
    return list(dict.fromkeys(text for pair in pairs for text in pair.texts))


def _select_retrieval_pairs(pairs: list[Example]) -> tuple[np.ndarray, list[set[str]]]:
    """Return the indices of the pairs for top-1 retrieval, and each one's correct second texts.

    The indices are in file order, so that a tie goes to the earlier pair. With binary labels, the
    negative pairs are excluded, and every positive of a first text is correct.
    """
    scores = np.array([pair.label for pair in pairs])
    if len(np.unique(scores)) > 2:
        indices = np.sort(np.argsort(-scores, kind="stable")[:_MAX_RETRIEVAL_PAIRS])
        return indices, [{normalize_name(pairs[index].texts[1])} for index in indices]
    positive_indices = np.flatnonzero(scores == scores.max())
    positives: dict[str, set[str]] = defaultdict(set)
    for index in positive_indices:
        positives[normalize_name(pairs[index].texts[0])].add(normalize_name(pairs[index].texts[1]))
    indices = positive_indices[:_MAX_RETRIEVAL_PAIRS]
    return indices, [positives[normalize_name(pairs[index].texts[0])] for index in indices]


def build_items(pairs: list[Example], matrix: Any, seed: int, jaccard: bool = False) -> list[Item]:
    """Return each pair's similarity, that of a random pair, and whether top-1 retrieval is correct.

    `matrix` has a row for each of `list_distinct_sentences(pairs)`. The similarity is the cosine
    or, with `jaccard`, the Jaccard index of sparse binary rows.
    """
    from sklearn.preprocessing import normalize

    row_indices = {text: index for index, text in enumerate(list_distinct_sentences(pairs))}
    first, second = np.array([[row_indices[text] for text in pair.texts] for pair in pairs]).T
    matrix = matrix if jaccard else normalize(matrix.astype(np.float64))  # a zero vector stays zero
    set_sizes = np.asarray(matrix.sum(1)).ravel()

    def to_similarities(products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (
            products / np.maximum(1, set_sizes[left] + set_sizes[right] - products)
            if jaccard
            else products
        )

    def compute_similarities(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if isinstance(matrix, np.ndarray):
            return np.einsum("ij,ij->i", matrix[left], matrix[right])
        products = np.asarray(matrix[left].multiply(matrix[right]).sum(1)).ravel()
        return to_similarities(products, left, right)

    indices, correct_texts = _select_retrieval_pairs(pairs)
    products = matrix[first[indices]] @ matrix[second[indices]].T
    products = products if isinstance(products, np.ndarray) else products.toarray()
    scores = to_similarities(products, first[indices, None], second[indices])
    retrieved_indices = indices[scores.round(9).argmax(1)]
    is_correct = {
        int(index): normalize_name(pairs[retrieved].texts[1]) in texts
        for index, retrieved, texts in zip(indices, retrieved_indices, correct_texts, strict=True)
    }
    # A random derangement pairs each first sentence with the second sentence of another pair.
    order = np.random.default_rng(abs(seed)).permutation(len(pairs))
    derangement = np.empty_like(order)
    derangement[order] = np.roll(order, 1)
    similarities = compute_similarities(first, second).round(9).tolist()
    random_similarities = compute_similarities(first, second[derangement]).tolist()
    return [
        {
            "id": index,
            "score": pair.label,
            "similarity": similarities[index],
            "unrelated": random_similarities[index],
            "found": is_correct.get(index),
        }
        for index, pair in enumerate(pairs)
    ]


def evaluate_similarity(
    data_name: str, pairs: list[Example], methods: list[SentenceVectors], rank: bool, seed: int
) -> Result:
    """Score each method on `pairs`, and test it against the next.

    With `rank`, the methods are first sorted by descending Spearman correlation.
    """
    systems, notes = [], describe_vowel_marks(list_distinct_sentences(pairs))
    names = results.deduplicate_names([method.name for method in methods])
    for name, method in zip(names, methods, strict=True):
        items = build_items(pairs, method.matrix, seed, method.settings.get("measure") == "jaccard")
        estimates = stats.bootstrap_metrics(METRICS, items, seed)
        if method.seconds is not None:
            estimates |= {
                "parameters": Estimate(method.parameter_count),
                "sentences_per_second": Estimate(round(method.matrix.shape[0] / method.seconds)),
            }
        signature = results.format_signature(method.model, method.settings)
        systems.append(System(name, method.model, method.settings, signature, estimates, items))
        notes += method.notes
        if estimates["spearman"].value is None:
            notes.append(
                f"{name} gives every pair the same similarity, so its correlation is undefined."
            )
    if rank:
        systems.sort(key=_get_ranking_key, reverse=True)
    first = systems[0]
    for item, pair in zip(first.items, pairs, strict=True):
        item["text"] = " ‖ ".join(pair.texts)
    plot = build_scatter_plot(
        f"{first.name} against human scores",
        "human score",
        "similarity",
        [item["score"] for item in first.items],
        [round(item["similarity"], 4) for item in first.items],
    )
    return build_result(
        TASK,
        describe_examples(data_name, pairs),
        systems,
        tested_metrics=COMPARED_METRICS,
        pairing="adjacent",
        parts=[_list_errors(first, pairs), plot],
        notes=notes,
        libraries=("torch", "transformers", "sentence-transformers"),
        seed=seed,
    )


def _get_ranking_key(system: System) -> float:
    spearman = system.metrics["spearman"].value
    return -np.inf if spearman is None else spearman


def _list_errors(system: System, pairs: list[Example]) -> Table:
    """List the pairs whose rank by similarity differs most from their rank by gold score."""
    from scipy.stats import rankdata

    gold_ranks, predicted_ranks = (
        rankdata([item[key] for item in system.items]) for key in ("score", "similarity")
    )
    rows = [
        [
            pair.line,
            "\n".join(progress.truncate_text(text, 200) for text in pair.texts),
            pair.label,
            item["similarity"],
        ]
        for pair, item in zip(pairs, system.items, strict=True)
    ]
    table = build_error_table(
        ["line", "text", "human score", "similarity"],
        rows,
        severities=abs(gold_ranks - predicted_ranks).tolist(),
        title=f"The pairs that {system.name} ranks worst",
    )
    return replace(table, page_only=True)
