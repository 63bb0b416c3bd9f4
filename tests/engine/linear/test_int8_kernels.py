"""The int8 matmul against float64 arithmetic."""

import platform

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hfkit.engine.linear import int8

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")


def compute_relative_errors(x, weight, block_size):
    """Return each token's error, relative to the norms of its input and of the weight."""
    quantized = int8.quantize_input(x, block_size), int8.quantize_weight(weight, block_size)
    errors = int8.compute_int8_linear(*quantized, None) - x.double() @ weight.double().T
    return errors.norm(dim=1) / (x.norm(dim=1) * weight.norm()) * x.shape[1] ** 0.5


@given(
    token_count=st.integers(1, 40),
    in_features=st.sampled_from([7, 24, 64, 576, 2048]),
    out_features=st.integers(8, 70),
    block_size=st.sampled_from([1, 16, 64]),
)
def test_each_token_has_its_own_scale(token_count, in_features, out_features, block_size):
    torch.manual_seed(0)
    x = torch.randn(token_count, in_features) * torch.logspace(-3, 3, token_count)[:, None]

    errors = compute_relative_errors(x, torch.randn(out_features, in_features), block_size)

    assert errors.max() < 0.04


@pytest.mark.parametrize("token_count", [1, 5, 300])
@pytest.mark.parametrize("in_features", [30, 384, 2048])
def test_extreme_values_do_not_saturate(token_count, in_features):
    """Without VNNI, two adjacent products of 255 and 127 would be clipped to half their sum."""
    torch.manual_seed(0)
    x = torch.ones(token_count, in_features).index_fill(1, torch.tensor(0), 0)
    weight = torch.cat([torch.ones(1, in_features), torch.randn(63, in_features).sign()])

    actual = int8.compute_int8_linear(
        int8.quantize_input(x, 1), int8.quantize_weight(weight, 1), None
    )

    torch.testing.assert_close(actual, x @ weight.T, rtol=0.01, atol=0.01)


def test_rotation_reduces_the_error_of_an_outlier_feature():
    torch.manual_seed(0)
    x, weight = torch.randn(20, 256), torch.randn(50, 256)
    x[:, 3], weight[:, 3] = 200, 0

    plain, rotated = (compute_relative_errors(x, weight, size).mean() for size in (1, 64))

    assert rotated < 0.7 * plain


def test_zero_input_and_zero_weight_give_the_bias():
    x, weight, bias = torch.zeros(2, 32), torch.zeros(3, 32), torch.arange(3.0)

    actual = int8.compute_int8_linear(
        int8.quantize_input(x, 16), int8.quantize_weight(weight, 16), bias
    )

    assert actual.tolist() == [[0, 1, 2]] * 2
