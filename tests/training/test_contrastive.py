"""The contrastive loss, with sentence-transformers and plain backpropagation as references."""

import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from tiny import TEXTS
from tiny_embedder import save_embedder

from hfkit.engine.dropout import FastDropout
from hfkit.training.contrastive import ContrastiveLoss

COLUMNS = [TEXTS[:3], TEXTS[3:6], [text[::-1] for text in TEXTS[:3]]]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return save_embedder(tmp_path_factory.mktemp("embedder"))


@pytest.fixture
def model(model_directory):
    return SentenceTransformer(model_directory, device="cpu").eval()


def compute_loss(model, columns, activation_budget=None):
    loss = ContrastiveLoss(model, True, activation_budget)
    return loss(list(map(model.preprocess, columns)), torch.tensor(loss.assign_labels(columns)))


def compute_gradients(model, loss):
    return torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)


@pytest.mark.parametrize("activation_budget", [None, 1])
def test_loss_and_gradients_equal_sentence_transformers(model, activation_budget):
    expected = MultipleNegativesRankingLoss(model)(list(map(model.preprocess, COLUMNS)), None)

    actual = compute_loss(model, COLUMNS, activation_budget)

    torch.testing.assert_close(actual, expected)
    gradients = (compute_gradients(model, loss) for loss in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("columns", [[["q", "q"], ["a", "b"]], [["q", "r"], ["a", "a"]]])
def test_other_positives_of_a_query_are_masked(model, columns):
    assert compute_loss(model, columns).item() == 0


def test_cached_gradients_use_the_dropout_masks_of_the_forward_pass(model, monkeypatch):
    monkeypatch.setattr("hfkit.training.contrastive._CPU_CHUNK_TOKENS", 1)
    gradients = []
    for activation_budget in (None, 1):
        torch.manual_seed(0)
        with FastDropout():
            loss = compute_loss(model.train(), COLUMNS, activation_budget)
        gradients.append(compute_gradients(model, loss))

    torch.testing.assert_close(*gradients)


def test_stored_activations_do_not_grow_with_the_batch(model):
    def count_saved_elements(row_count):
        sizes, columns = [], [[f"{text} {i}" for i in range(row_count)] for text in TEXTS[:2]]
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel()), lambda t: t
        ):
            compute_loss(model, columns, 10_000)
        return sum(sizes)

    assert count_saved_elements(32) < 1.5 * count_saved_elements(8)
