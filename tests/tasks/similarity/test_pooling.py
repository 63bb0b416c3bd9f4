"""Pooling methods of an encoder, with unbatched forward passes as the reference."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
import transformers
from scipy.stats import pearsonr, spearmanr
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity
from sts_samples import SAMPLE, SENTENCES, compute_reference_similarities, get_similarities
from tiny import load_reference_model, load_reference_tokenizer, save_tiny_model

import hfkit
from hfkit.tasks.similarity.pooling import whiten_vectors


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(save_tiny_model("bert", tmp_path_factory.mktemp("bert"), transformers.AutoModel))


@pytest.fixture(scope="module")
def forward_token_counts():
    """The number of input tokens of each forward pass that computed `result`."""
    return []


@pytest.fixture(scope="module")
def result(encoder, forward_token_counts):
    forward = transformers.BertModel.forward

    def count_tokens(self, input_ids, **options):
        forward_token_counts.append(input_ids.numel())
        return forward(self, input_ids, **options)

    with patch.object(transformers.BertModel, "forward", count_tokens):
        return hfkit.sts(SAMPLE, "static mean cls whitened", encoder=encoder, layers=True)


@pytest.fixture(scope="module")
def reference_vectors(encoder):
    """For each sentence, its vector by pooling method."""
    model, tokenizer = load_reference_model(encoder, transformers.AutoModel)
    vectors = {}
    with torch.no_grad():
        for text in SENTENCES:
            inputs = tokenizer(text, return_tensors="pt")
            hidden_states = model(**inputs, output_hidden_states=True).hidden_states
            vectors[text] = {
                "mean": hidden_states[-1][0].mean(0),
                "cls": hidden_states[-1][0, 0],
                "static": model.get_input_embeddings()(inputs.input_ids[0, 1:-1]).mean(0),
                "first_layer": hidden_states[1][0].mean(0),
            }
    return vectors


def get_system(result, method):
    [system] = [system for system in result.systems if system.settings["method"] == method]
    return system


@pytest.mark.usefixtures("result")
def test_sts_encodes_each_sentence_once(encoder, forward_token_counts):
    tokenizer = load_reference_tokenizer(encoder)
    assert sum(forward_token_counts) == sum(len(tokenizer(text).input_ids) for text in SENTENCES)


@pytest.mark.parametrize("method", ["mean", "cls", "static"])
def test_similarities_match_reference_pooling(result, reference_vectors, method):
    expected = compute_reference_similarities(lambda text: reference_vectors[text][method].numpy())
    np.testing.assert_allclose(get_similarities(get_system(result, method)), expected, atol=1e-5)


@pytest.mark.parametrize("method", ["mean", "cls", "static"])
def test_correlations_match_scipy(result, method):
    system = get_system(result, method)
    for metric, correlate in (("spearman", spearmanr), ("pearson", pearsonr)):
        expected = correlate(SAMPLE["score"], get_similarities(system))[0]
        assert system.metrics[metric].value == pytest.approx(expected)


def test_layer_table_matches_reference_hidden_states(result, reference_vectors):
    similarities = compute_reference_similarities(
        lambda text: reference_vectors[text]["first_layer"].numpy()
    )
    expected = spearmanr(SAMPLE["score"], similarities)[0]
    assert result.tables[0].rows[1][1] == pytest.approx(expected, abs=1e-3)


def test_sts_notes_that_best_layer_is_selected_on_test_pairs(result):
    assert "optimistic" in str(result.notes)


def test_whitening_signature_names_fitting_data(result):
    assert "fitted_on:the 100" in get_system(result, "whitened").signature


def test_html_report_plots_each_method_and_the_layers(result):
    assert result.to_html().count("<svg") == 5


def test_whiten_vectors_matches_scikit_learn():
    vectors = np.random.default_rng(0).normal(size=(40, 16)) * np.arange(1, 17) + 3
    actual, expected = whiten_vectors(vectors), PCA(10, whiten=True).fit_transform(vectors)
    np.testing.assert_allclose(cosine_similarity(actual), cosine_similarity(expected), atol=1e-9)
