"""One contract for every architecture: per-token values equal the plain fp32 forward pass."""

import numpy as np
import pytest
import torch
from architecture_cases import CAUSAL, LONG, MASKED
from tiny import (
    TEXTS,
    compute_reference_masked_nll,
    compute_reference_text_nll,
    load_reference_model,
    save_tiny_model,
)
from transformers import AutoModelForMaskedLM

from hfkit.engine import attention, batching, layers, lm_head, runner
from hfkit.engine.architectures import ARCHITECTURES
from hfkit.engine.attention import sdpa_blocks
from hfkit.engine.linear import tiled
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.inference.language_models import load_language_model, plan_windows
from hfkit.inference.likelihood import score_texts
from hfkit.options import ModelOptions


@pytest.fixture(params=["fp32", "bf16 streamed"])
def dtype(request, monkeypatch):
    """The second case lowers the size thresholds, so a tiny model takes a 7B model's paths."""
    monkeypatch.setattr(lm_head, "_MAX_CHUNK_LOGITS", 50 * 1300)
    if request.param == "fp32":
        return torch.float32
    monkeypatch.setattr(runner, "_MAX_CACHED_MODEL_BYTES", 0)
    monkeypatch.setattr(runner, "_MAX_RESIDENT_FRACTION", 0)
    monkeypatch.setattr(runner, "_STREAMED_BATCH_TOKENS", 64)
    monkeypatch.setattr(layers, "_MIN_LARGE_TENSOR_SIZE", 500)
    monkeypatch.setattr(tiled, "_CPU_TILE_SIZE", 1)
    monkeypatch.setattr(sdpa_blocks, "_CPU_BLOCK_SIZE", 8)
    return torch.bfloat16


def compute_token_nlls(directory, texts, monkeypatch):
    """Return the per-token NLLs by text, and the labels of the code paths that ran."""
    paths = set()

    def record_calls(module, name, label):
        function = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *args, **kwargs: paths.add(label) or function(*args, **kwargs)
        )

    record_calls(batching, "_plan_packed_batches", "packed")
    record_calls(batching, "_plan_padded_batches", "padded")
    record_calls(lm_head, "_score_in_vocabulary_tiles", "tiled_head")
    record_calls(lm_head, "_score_in_position_chunks", "model_head")
    options = ModelOptions(device="cpu", precision="float32")
    model_runner = load_language_model(find_checkpoint(directory, options), None, options)
    is_packed = model_runner.model.config._attn_implementation == attention.PACKED
    assert is_packed == model_runner.packed
    windows = plan_windows(model_runner, "hfkit", None, None, True)
    return {scored.text: scored.nll for scored in score_texts(model_runner, texts, windows)}, paths


def test_every_architecture_with_a_fast_path_has_a_case():
    model_types = {
        model_type
        for model_type, architecture in ARCHITECTURES.items()
        if architecture.supports_packing or architecture.has_linear_lm_head
    }
    assert model_types <= CAUSAL.keys() | MASKED.keys()


@pytest.mark.parametrize("model_type", CAUSAL)
def test_causal_lm_matches_reference(model_type, dtype, tmp_path, monkeypatch):
    actual, paths = compute_token_nlls(
        save_tiny_model(model_type, tmp_path, dtype=dtype), [*TEXTS, LONG], monkeypatch
    )
    assert paths == set(CAUSAL[model_type])
    model, tokenizer = load_reference_model(tmp_path)
    if model_type == "rwkv":
        model.config.rescale_every = 0  # an approximation made for fp16
    for text in [*TEXTS, LONG]:
        np.testing.assert_allclose(
            actual[text], compute_reference_text_nll(model, tokenizer, text), rtol=2e-5
        )


@pytest.mark.parametrize("model_type", MASKED)
def test_masked_lm_matches_reference(model_type, dtype, tmp_path, monkeypatch):
    actual, paths = compute_token_nlls(
        save_tiny_model(model_type, tmp_path, AutoModelForMaskedLM, dtype), TEXTS, monkeypatch
    )
    assert paths == set(MASKED[model_type])
    model, tokenizer = load_reference_model(tmp_path, AutoModelForMaskedLM)
    for text in TEXTS:
        np.testing.assert_allclose(
            actual[text], compute_reference_masked_nll(model, tokenizer, text), rtol=2e-5
        )


def test_longrope_output_is_independent_of_other_texts_in_the_batch(tmp_path, monkeypatch):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    save_tiny_model("phi3", tmp_path, rope_parameters=rope, original_max_position_embeddings=100)
    actual, paths = compute_token_nlls(tmp_path, [*TEXTS, LONG], monkeypatch)
    assert paths == {"padded", "tiled_head"}
    model, tokenizer = load_reference_model(tmp_path)
    for text in [*TEXTS, LONG]:
        np.testing.assert_allclose(
            actual[text], compute_reference_text_nll(model, tokenizer, text), rtol=2e-5
        )
