"""Analogy and word-similarity evaluation against gensim."""

import numpy as np
import pytest
from word_vectors_support import save_word_vectors

import hfkit

# The last 12 analogies contain the out-of-vocabulary word "ä12".
ANALOGIES = [f"Ä{i} b{i} ä{j} B{j}" for i in range(13) for j in range(12) if i != j]


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    return save_word_vectors(tmp_path_factory.mktemp("vectors"))


@pytest.fixture(scope="module")
def analogy_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("analogies") / "analogies.txt"
    path.write_text("\n".join([": first", *ANALOGIES[:70], ": second", *ANALOGIES[70:]]), "utf-8")
    return path


@pytest.fixture(scope="module")
def analogy_result(vectors, analogy_path):
    return hfkit.words(model=vectors[0], data=analogy_path)


def test_analogy_accuracy_matches_gensim(vectors, analogy_path, analogy_result):
    expected, _ = vectors[1].evaluate_word_analogies(analogy_path)
    assert analogy_result.metrics["accuracy"].value == pytest.approx(expected)


def test_analogy_coverage_excludes_rows_with_unknown_words(analogy_result):
    assert analogy_result.metrics["coverage"].value == pytest.approx(132 / 144)


def test_analogy_baselines_match_gensim_neighbors(vectors, analogy_result):
    _, reference_vectors = vectors
    is_correct = []
    for a, b, c, d in (analogy.lower().split() for analogy in ANALOGIES[:132]):
        query = reference_vectors.get_mean_vector([b, c, a], [1, 1, -1])
        unfiltered_word = reference_vectors.similar_by_vector(query)[0][0].lower()
        neighbors = (word.lower() for word, _ in reference_vectors.most_similar(c))
        neighbor = next(word for word in neighbors if word not in (a, b))
        is_correct.append([unfiltered_word == d, neighbor == d])
    actual = [system.metrics["accuracy"].value for system in analogy_result.systems[1:]]
    assert actual == pytest.approx(np.mean(is_correct, 0))


def test_word_pair_correlations_match_gensim(vectors, tmp_path):
    vector_path, reference_vectors = vectors
    lines = "".join(f"ä{i}\tB{i // 2}\t{i % 5}.5\n" for i in range(14))
    pair_path = tmp_path / "pairs.tsv"
    pair_path.write_text(f"# A comment\n# Word 1\tWord 2\tScore\n{lines}", "utf-8")
    pearson, spearman, unknown_percent = reference_vectors.evaluate_word_pairs(pair_path)
    estimates = hfkit.words(model=vector_path, data=pair_path).metrics.values()
    expected = [spearman[0], pearson[0], 1 - unknown_percent / 100]
    assert [estimate.value for estimate in estimates] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("file_name", "row_count"),
    [("wordsim353.tsv", 353), ("simlex999.txt", 999), ("questions-words.txt", 19_544)],
)
def test_evaluate_benchmarks_accepts_unmodified_public_files(data, file_name, row_count):
    model_id = "distilbert/distilbert-base-uncased"
    result = hfkit.words(model=model_id, data=data / "words" / file_name)
    assert result.data["rows"] == row_count
    assert all(estimate.value > 0.3 for estimate in result.metrics.values())
