"""The n-gram model against direct implementations of its formulas."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hfkit.scratch import ngram

CORPORA = st.lists(st.lists(st.integers(1, 4), max_size=6), min_size=1, max_size=8)
PROMPTS = st.lists(st.integers(1, 4), max_size=4)


def fit_model(sequences, context, add_k):
    config = ngram.NgramConfig(vocab_size=5, context=context, add_k=add_k)
    return ngram.fit_ngram_model([np.array([*sequence, 0]) for sequence in sequences], config)


def count_ngrams(sequences, context):
    return Counter(
        tuple(([0] * context + sequence + [0])[start : start + context + 1])
        for sequence in sequences
        for start in range(len(sequence) + 1)
    )


def get_history(prompt, context):
    return tuple(([0] * context + prompt)[len(prompt) :])


def predict_next_token(model, prompt):
    return model(torch.tensor([[0, *prompt]])).logits[0, -1].exp().tolist()


@given(CORPORA, st.integers(0, 3), PROMPTS)
def test_add_k_probabilities_equal_smoothed_counts(sequences, context, prompt):
    ngram_counts, history = count_ngrams(sequences, context), get_history(prompt, context)
    counts = np.array([ngram_counts[*history, token] for token in range(5)]) + 0.5
    actual = predict_next_token(fit_model(sequences, context, 0.5), prompt)
    assert actual == pytest.approx(counts / counts.sum(), abs=1e-6)


@given(CORPORA, st.integers(0, 3), PROMPTS)
def test_interpolated_probabilities_equal_kneser_ney_recursion(sequences, context, prompt):
    ngram_counts = count_ngrams(sequences, context)

    def compute_probabilities(history):
        lower_order = compute_probabilities(history[1:]) if history else np.full(5, 0.2)
        if len(history) == context:
            table = ngram_counts
        else:  # continuation counts: the number of distinct preceding tokens
            extensions = {gram[-len(history) - 2 :] for gram in ngram_counts}
            table = Counter(gram[1:] for gram in extensions)
        n1, n2 = (max(1, list(table.values()).count(count)) for count in (1, 2))
        counts = np.array([table[*history, token] for token in range(5)])
        if not counts.any():
            return lower_order
        discount = n1 / (n1 + 2 * n2)
        backoff_mass = discount * (counts > 0).sum()
        return (np.maximum(counts - discount, 0) + backoff_mass * lower_order) / counts.sum()

    actual = predict_next_token(fit_model(sequences, context, None), prompt)
    assert actual == pytest.approx(compute_probabilities(get_history(prompt, context)), abs=1e-6)
    assert sum(actual) == pytest.approx(1, abs=1e-5)
