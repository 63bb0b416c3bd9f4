"""`precision="int8"` against plain float32 forward passes."""

import platform
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from architecture_cases import LONG
from sentence_transformers import SentenceTransformer
from tiny import (
    TEXTS,
    build_tiny_model,
    build_tiny_tokenizer,
    compute_reference_text_nll,
    save_tiny_model,
)

import hfkit
from hfkit.engine import precision, runner
from hfkit.engine.linear import tiled
from hfkit.errors import HfkitError, InputError

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")

MANY_TEXTS = [f"{index} {text}" for index in range(25) for text in TEXTS]
INT8 = {"precision": "int8", "device": "cpu"}


@pytest.fixture(scope="module")
def tiny_encoder(tmp_path_factory):
    return str(save_tiny_model("bert", tmp_path_factory.mktemp("encoder"), transformers.AutoModel))


@pytest.fixture
def skip_sample_check(monkeypatch):
    """The error of one short text is mostly noise, and would move its job to float32."""
    monkeypatch.setattr(precision, "measure_precision", lambda *_: None)


def compute_nll(texts, model):
    result = hfkit.perplexity(texts, model, **INT8)
    assert result.systems[0].settings["precision"] == "int8"
    return np.array([item["nll"] for item in result.items])


def build_sensitive_lm():
    model = build_tiny_model("llama")
    model.lm_head.weight.data *= 300  # which amplifies the error of the hidden states
    return model, build_tiny_tokenizer()


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "gemma2", "mixtral", "opt", "bloom"])
def test_causal_lm_is_close_to_float32(model_type):
    model, tokenizer, texts = build_tiny_model(model_type), build_tiny_tokenizer(), [*TEXTS, LONG]

    actual = compute_nll(texts, (model, tokenizer))

    expected = [compute_reference_text_nll(model, tokenizer, text).sum() for text in texts]
    assert 1e-5 < np.abs(actual / expected - 1).max() < 0.02


def test_result_records_the_error_and_compares_with_float32(tiny_lm):
    reduced, exact = hfkit.perplexity(TEXTS, tiny_lm, **INT8), hfkit.perplexity(TEXTS, tiny_lm)

    change = abs(np.log(reduced.metrics["perplexity"].value / exact.metrics["perplexity"].value))
    assert reduced.systems[0].settings["precision_error"] == pytest.approx(change, rel=0.1)
    assert "precision:int8|precision_error:" in reduced.systems[0].signature
    assert hfkit.compare(reduced, exact).comparisons


def test_embeddings_are_float32_and_within_the_bound(tiny_encoder):
    actual = hfkit.embed(MANY_TEXTS, tiny_encoder, **INT8)

    expected = SentenceTransformer(tiny_encoder).encode(MANY_TEXTS, batch_size=256)
    cosines = torch.cosine_similarity(torch.tensor(actual).double(), torch.tensor(expected))
    assert 0.995 < cosines.mean() < 1 - 1e-7
    assert actual.dtype == np.float32


def test_embedding_is_independent_of_its_batch(tiny_encoder):
    embedder, texts = hfkit.load_embedder(tiny_encoder, **INT8), [LONG, *MANY_TEXTS]

    batched = hfkit.embed(texts, embedder)

    separate = [hfkit.embed([text], embedder)[0] for text in texts[::8]]
    np.testing.assert_allclose(batched[::8], separate, atol=1e-6)


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_likelihood_is_independent_of_its_batch(model_type, skip_sample_check):
    model = hfkit.load_lm((build_tiny_model(model_type), build_tiny_tokenizer()), **INT8)
    texts = [*TEXTS, LONG, LONG[:250] + " loppu"]  # several share a prefix

    batched = compute_nll(texts, model)

    differences = np.abs(batched / [compute_nll([text], model)[0] for text in texts] - 1)
    # A BLAS whose rounding depends on the matrix shape can change a rare quantized value.
    assert np.median(differences) < 1e-6
    assert differences.max() < 2e-3


def test_streamed_weights_give_the_cached_result(tiny_lm, monkeypatch, skip_sample_check):
    expected = compute_nll(TEXTS, tiny_lm)
    monkeypatch.setattr(runner, "_MAX_CACHED_MODEL_BYTES", 0)
    monkeypatch.setattr(runner, "_MAX_RESIDENT_FRACTION", 0)
    monkeypatch.setattr(tiled, "_CPU_TILE_SIZE", 256)
    monkeypatch.setattr(runner, "_MIN_ACTIVATION_BYTES", 1 << 60)  # leaves no memory for a cache
    model = hfkit.load_lm(tiny_lm, **INT8)

    actual = compute_nll(TEXTS, model)

    assert model.workspace.streamed_weights
    assert not any(getattr(module, "_int8_cache", None) for module in model.model.modules())
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_generation_leaves_the_first_token_unquantized(tiny_lm):
    def compute_probability(prompt, name):
        [row] = hfkit.generate(prompt, tiny_lm, next=1, precision=name, device="cpu")
        return row["probability"]

    first, later = (
        abs(compute_probability(prompt, "int8") / compute_probability(prompt, "float32") - 1)
        for prompt in ("", TEXTS[0])
    )

    assert first < 1e-5 < later < 0.1


def test_exceeded_bound_stops_with_the_measured_error():
    with pytest.raises(HfkitError, match=r"the bound is 0\.02\. Use --precision auto") as error:
        hfkit.perplexity(MANY_TEXTS, build_sensitive_lm(), **INT8)

    assert float(re.search(r"on a sample is ([\d.]+),", str(error.value))[1]) > 0.02


def test_exceeded_bound_moves_a_small_input_to_float32():
    model = build_sensitive_lm()

    result = hfkit.perplexity(TEXTS, model, **INT8)

    assert result.systems[0].settings["precision"] == "float32"
    expected = [compute_reference_text_nll(*model, text).sum() for text in TEXTS]
    np.testing.assert_allclose([item["nll"] for item in result.items], expected, rtol=1e-4)


def test_one_outlier_in_the_sample_leads_to_a_larger_sample():
    policy, rows = precision.PrecisionPolicy("int8"), [f"{index:100}" for index in range(1000)]

    def compute_scores(sample):
        return np.array([[policy.is_reduced and row == rows[0]] for row in sample], float)

    precision.select_precision(policy, rows, compute_scores, precision.SCORE_BOUND)

    assert (policy.dtype_name, policy.error) == ("int8", 1 / 320)


def test_device_other_than_the_cpu_is_rejected(tiny_lm):
    model = replace(hfkit.load_lm(tiny_lm, device="cpu"), device=torch.device("mps"))

    with pytest.raises(InputError, match=r"int8 runs only on a CPU.* add --device cpu"):
        hfkit.perplexity(TEXTS, model, precision="int8")
