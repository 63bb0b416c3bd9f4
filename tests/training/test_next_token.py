"""The next-token loss and the length-grouped sampler."""

import copy

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import build_tiny_model

from hfkit.training import next_token
from hfkit.training.tuning import TuningMethod


def test_smoothed_cross_entropy_and_gradient_equal_torch():
    torch.manual_seed(0)
    logits, labels = torch.randn(6, 9, requires_grad=True), torch.tensor([1, -100, 0, 8, 3, -100])
    losses = (
        next_token._CrossEntropy.apply(logits, labels, 0.1),
        torch.nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=0.1),
    )
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(2 * loss, logits) for loss in losses))


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_next_token_loss_trains_and_merges_lora_adapters(model_type, tmp_path):
    initial = build_tiny_model(model_type)
    token_ids = torch.arange(4, 22).view(2, 9)
    batch = {"input_ids": token_ids[:, :-1], "labels": token_ids[:, 1:].contiguous()}
    tuning = TuningMethod.parse("lora:2")
    module = next_token.NextTokenLoss(copy.deepcopy(initial), 8, 0, tuning=tuning).eval()
    initial_loss = module(**batch)["loss"]
    initial_loss.backward()
    torch.optim.Adam(module.parameters(), 1e-2).step()
    trained_loss = module(**batch)["loss"]

    module.export().save_pretrained(tmp_path)

    reloaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert trained_loss < initial_loss
    torch.testing.assert_close(reloaded(token_ids, labels=token_ids).loss, trained_loss)
    assert torch.equal(*(model.get_input_embeddings().weight for model in (reloaded, initial)))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=80), st.integers(1, 16), st.integers(0, 9))
def test_length_sampler_yields_every_row_in_full_steps(lengths, rows_per_step, seed):
    rows = [{"input_ids": np.zeros(length), "labels": np.zeros(length)} for length in lengths]
    indices = list(next_token.LengthSampler(rows, rows_per_step, seed))
    assert set(indices) == set(range(len(rows)))
    assert len(indices) - len(rows) == -len(rows) % rows_per_step
