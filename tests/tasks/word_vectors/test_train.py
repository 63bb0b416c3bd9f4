"""Training skip-gram word vectors."""

import numpy as np
import pytest

import hfkit

TOPICS = [["kissa", "koira", "lehmä"], ["auto", "juna", "pyörä"]]


def train_vectors(output_directory):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(TOPICS[index % 2], 8)).title() + "." for index in range(400)]
    hfkit.train("words", texts, out=output_directory, width=8)
    return output_directory


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return train_vectors(tmp_path_factory.mktemp("words") / "run")


def test_train_words_is_deterministic(run_directory, tmp_path):
    actual = (train_vectors(tmp_path / "run") / "vectors.txt").read_bytes()
    assert actual == (run_directory / "vectors.txt").read_bytes()


def test_train_words_clusters_words_by_topic(run_directory):
    rows = hfkit.words("kissa", run_directory, top=2).tables[0].rows
    assert {word for word, _ in rows} == {"koira", "lehmä"}


def test_train_words_output_is_usable_by_sts(run_directory):
    pairs = {"sentence1": ["Kissa", "Kissa"], "sentence2": ["Koira", "Juna"], "score": [5, 0]}
    result = hfkit.sts(pairs, "static", vectors=run_directory)
    assert result.metrics["spearman"].value == pytest.approx(1)
