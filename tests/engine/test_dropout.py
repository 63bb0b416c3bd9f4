"""FastDropout has the statistics, seeding and gradient of torch's dropout."""

import numpy as np
import pytest
import torch

from hfkit.engine.dropout import FastDropout


def apply_dropout(inputs, seed=None):
    if seed is not None:
        torch.manual_seed(seed)
    with FastDropout():
        return torch.nn.Dropout(0.1)(inputs)


@pytest.fixture
def inputs():
    return torch.ones(999, 1001)


def test_fast_dropout_keeps_the_rate_and_the_mean(inputs):
    outputs = apply_dropout(inputs, seed=0)

    assert (outputs == 0).float().mean().item() == pytest.approx(0.1, abs=1e-3)
    assert outputs.mean().item() == pytest.approx(1, abs=1e-3)


def test_fast_dropout_masks_adjacent_elements_independently(inputs):
    outputs = apply_dropout(inputs, seed=0)

    assert abs(np.corrcoef(outputs[:, :-1].flatten(), outputs[:, 1:].flatten())[0, 1]) < 0.01


def test_fast_dropout_mask_depends_on_the_seed(inputs):
    outputs = apply_dropout(inputs, seed=0)

    assert apply_dropout(inputs, seed=0).equal(outputs)
    assert not apply_dropout(inputs, seed=1).equal(outputs)


def test_fast_dropout_samples_a_new_mask_for_each_call(inputs):
    outputs = apply_dropout(inputs, seed=1)

    assert not apply_dropout(inputs).equal(outputs)


def test_fast_dropout_is_the_identity_in_eval_mode(inputs):
    with FastDropout():
        assert torch.nn.Dropout(0.1).eval()(inputs) is inputs


def test_fast_dropout_gradient_is_the_scaled_mask(inputs):
    outputs = apply_dropout(inputs.requires_grad_(), seed=0)

    outputs.sum().backward()

    assert inputs.grad.equal(outputs)
