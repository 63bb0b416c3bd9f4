"""Evaluation of word vectors on analogies, or on word pairs with gold similarity scores."""

from collections import defaultdict
from typing import Any

import numpy as np

from hfkit.errors import InputError
from hfkit.evaluation.builder import build_result
from hfkit.metrics.word_vectors import ANALOGY_METRICS, PAIR_METRICS
from hfkit.results import (
    Estimate,
    Figure,
    Item,
    Result,
    System,
    Table,
    describe_data,
    format_signature,
)
from hfkit.tasks.word_vectors.data import WordBenchmark
from hfkit.tasks.word_vectors.model import WordVectors

# The methods that predict d in "a is to b as c is to d". Results store them as system names.
_ANALOGY_METHODS = ("b - a + c", "the same, inputs allowed", "nearest to c alone")
_MAX_SIMILARITY_CELLS = 1 << 26  # in memory at once
_NEIGHBOR_COUNT = 32  # of c: enough to skip every case variant of a, b and c


def evaluate_benchmark(word_vectors: WordVectors, benchmark: WordBenchmark, seed: int) -> Result:
    """Return the accuracy of each analogy method, or the correlations for word pairs.

    Rows with an out-of-vocabulary word are excluded; `coverage` is the fraction of other rows.
    """
    is_covered = [all(word in word_vectors.variants for word in row) for row in benchmark.rows]
    if (covered_count := sum(is_covered)) < 2:
        raise InputError(
            f"{word_vectors.model_info['id']} covers {covered_count} of the {len(is_covered):,} "
            f"rows of {benchmark.name}. At least 2 rows must have a vector for every word."
        )
    is_analogy = len(benchmark.rows[0]) == 4
    evaluate_rows = _evaluate_analogies if is_analogy else _evaluate_pairs
    items_by_system, summary = evaluate_rows(word_vectors, benchmark, is_covered)
    systems = []
    for name, items in items_by_system.items():
        settings: dict[str, Any] = {"rule": name} if is_analogy else {}
        settings["words"] = len(word_vectors.words)
        signature = format_signature(word_vectors.model_info, settings)
        estimates = {"coverage": Estimate(covered_count / len(is_covered))}
        systems.append(System(name, word_vectors.model_info, settings, signature, estimates, items))
    note = (
        f"The metrics use the {covered_count:,} rows whose words all have vectors, ignoring case."
    )
    return build_result(
        "words",
        describe_data(benchmark.name, benchmark.rows),
        systems,
        metrics=ANALOGY_METRICS if is_analogy else PAIR_METRICS,
        parts=[summary],
        notes=[*benchmark.notes, note],
        libraries=(),
        seed=seed,
    )


def _evaluate_pairs(
    word_vectors: WordVectors, benchmark: WordBenchmark, is_covered: list[bool]
) -> tuple[dict[str, list[Item]], Table | Figure]:
    """Return the model's items for the covered pairs, and their scatter plot."""

    def compute_cosine(pair: tuple[str, ...]) -> float:
        first, second = (word_vectors.vectors[word_vectors.variants[word][0]] for word in pair)
        return float(first @ second)

    items = [
        {"id": index, "text": " ".join(pair), "score": score, "similarity": compute_cosine(pair)}
        for index, (pair, score) in enumerate(
            zip(benchmark.rows, benchmark.gold_scores, strict=True)
        )
        if is_covered[index]
    ]
    scatter = {
        "x": [item["score"] for item in items],
        "y": [round(item["similarity"], 4) for item in items],
        "x_axis": "human score",
        "y_axis": "cosine",
    }
    figure = Figure("scatter", "Cosine against human scores", scatter)
    return {word_vectors.model_info["id"]: items}, figure


def _evaluate_analogies(
    word_vectors: WordVectors, benchmark: WordBenchmark, is_covered: list[bool]
) -> tuple[dict[str, list[Item]], Table | Figure]:
    """Return the items of each analogy method, and a table of accuracy by section."""
    indices_by_section = defaultdict(list)
    for index, section in enumerate(benchmark.gold_scores):
        indices_by_section[section].append(index)
    is_correct, rows = np.zeros((len(benchmark.rows), len(_ANALOGY_METHODS)), bool), []
    for section, indices in indices_by_section.items():
        accuracies: list[float | None] = [None] * len(_ANALOGY_METHODS)
        if covered := [index for index in indices if is_covered[index]]:
            is_correct[covered] = _score_analogies(
                word_vectors, [benchmark.rows[index] for index in covered]
            )
            accuracies = [round(mean, 3) for mean in is_correct[covered].mean(0).tolist()]
        rows.append([section, len(indices), len(covered), *accuracies])
    items_by_method = {
        method: [
            {"id": index, "known": is_covered[index], "right": correct}
            for index, correct in enumerate(column)
        ]
        for method, column in zip(_ANALOGY_METHODS, is_correct.T.tolist(), strict=True)
    }
    columns = ["section", "rows", "covered", *_ANALOGY_METHODS]
    return items_by_method, Table("Each section", columns, rows)


def _score_analogies(
    word_vectors: WordVectors, analogies: list[tuple[str, ...]]
) -> list[tuple[bool, ...]]:
    """Return [analogy][method]: whether the method predicts d.

    Analogies share words, so each word's cosine similarities are computed once.
    """
    words = list(dict.fromkeys(word for analogy in analogies for word in analogy[:3]))
    if len(words) * len(word_vectors.words) > _MAX_SIMILARITY_CELLS and len(words) > 3:
        middle = len(analogies) // 2
        return [
            *_score_analogies(word_vectors, analogies[:middle]),
            *_score_analogies(word_vectors, analogies[middle:]),
        ]
    variants, vectors = word_vectors.variants, word_vectors.vectors
    cosines = dict(
        zip(words, vectors[[variants[word][0] for word in words]] @ vectors.T, strict=True)
    )
    neighbors = {word: _get_top_k(scores, _NEIGHBOR_COUNT) for word, scores in cosines.items()}
    is_correct = []
    for a, b, c, d in analogies:
        input_rows, scores = variants[a] + variants[b] + variants[c], cosines[b] - cosines[a]
        scores += cosines[c]
        unfiltered_row = best_row = int(scores.argmax())
        if best_row in input_rows:
            scores[input_rows] = -np.inf
            best_row = int(scores.argmax())
        neighbor_row = next((row for row in neighbors[c] if row not in input_rows), None)
        is_correct.append(
            tuple(row in variants[d] for row in (best_row, unfiltered_row, neighbor_row))
        )
    return is_correct


def _get_top_k(scores: np.ndarray, k: int) -> list[int]:
    """Return the indices of the `k` highest `scores`, in descending order of score."""
    indices = np.argpartition(-scores, min(k, len(scores)) - 1)[:k]
    return indices[np.argsort(-scores[indices], kind="stable")].tolist()
