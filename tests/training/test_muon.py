"""The Muon optimizer."""

import pytest
import torch
import transformers
from tiny import build_tiny_model

from hfkit.training.muon import Muon, orthogonalize


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_orthogonalize_approximates_svd_factor(shape):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape)
    u, _, v = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalize(matrices) - u @ v, 2).max() < 0.4


def test_muon_skips_step_with_overflowed_gradients():
    model, scaler = build_tiny_model("llama"), torch.amp.GradScaler("cpu")
    optimizer = Muon(model, transformers.TrainingArguments(use_cpu=True))
    expected = [parameter.clone() for parameter in model.parameters()]
    scaler.scale(sum(parameter.sum() for parameter in model.parameters()) * torch.inf).backward()
    scaler.step(optimizer)
    assert all(map(torch.equal, model.parameters(), expected))
