"""The CPU matmul kernels and their selection."""

import pytest
import torch
from engine_support import assert_reference_nll
from tiny import TEXTS, build_tiny_model, build_tiny_tokenizer

import hfkit
from hfkit.engine.linear import matmul, tiled


@pytest.mark.parametrize(("onednn", "avx512"), [(False, False), (True, False), (True, True)])
def test_each_cpu_kernel_matches_reference(onednn, avx512, monkeypatch):
    if not onednn:
        monkeypatch.setattr(matmul, "has_onednn_linear", lambda dtype: False)
    monkeypatch.setattr(matmul, "AVX512", avx512)
    monkeypatch.setattr(tiled, "_MIN_ROWS_TO_CACHE", 1)
    model = build_tiny_model("gpt2")

    assert_reference_nll(hfkit.perplexity(TEXTS, (model, build_tiny_tokenizer())), model)


@pytest.mark.parametrize("operator", [None, lambda x, *_: x], ids=["missing", "changed"])
def test_has_onednn_linear_rejects_an_unusable_operator(operator, monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", operator)

    assert not matmul.has_onednn_linear.__wrapped__(torch.float32)


@pytest.mark.parametrize("weight_scale", [1.0, 1e-6, 1e6])
def test_prepacked_bfloat16_weight_keeps_float32_accuracy(weight_scale):
    """The small and the large weights do not fit in float16."""
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(size, 40, generator=generator) for size in (5, 24))
    weight, bias = (weight_scale * weight).bfloat16().float(), weight_scale * x[0, :24]
    actual = matmul.compute_linear(x[None], matmul.prepack_half_weight(weight), bias)
    expected = (x.double() @ weight.double().T + bias).float()
    torch.testing.assert_close(actual[0], expected, rtol=0, atol=2e-5 * weight_scale)
