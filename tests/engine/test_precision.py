"""Reduced precision against plain float32 forward passes, on a GPU if there is one."""

import numpy as np
import pytest
import torch
import transformers
from architecture_cases import CAUSAL, LONG, MASKED
from engine_support import get_index_vectors
from safetensors.torch import load_file
from scipy.special import softmax
from sentence_transformers import SentenceTransformer
from tiny import (
    TEXTS,
    build_tiny_model,
    build_tiny_tokenizer,
    compute_reference_masked_nll,
    compute_reference_text_nll,
    save_tiny_model,
)

import hfkit
from hfkit.engine import distributed, precision, runner
from hfkit.engine.attention import flash_varlen
from hfkit.inference.continuations import select_choice_precision
from hfkit.inference.embedder import embed_texts

MANY_TEXTS = [f"{index} {text}" for index in range(200) for text in TEXTS]
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def enable_half_dtypes(monkeypatch):
    """A CPU without half-precision instructions computes the same values, only more slowly."""
    monkeypatch.setattr(runner, "get_fast_dtypes", lambda device: ("float16", "bfloat16"))


@pytest.fixture(scope="module")
def tiny_encoder(tmp_path_factory):
    return str(save_tiny_model("bert", tmp_path_factory.mktemp("encoder"), transformers.AutoModel))


def run_perplexity(texts, model, **options):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    is_masked = not model.can_generate()
    return hfkit.perplexity(
        texts, (model, build_tiny_tokenizer(is_masked)), device=device, **options
    )


def get_nll(result):
    return np.array([item["nll"] for item in result.items])


def build_overflowing_model():
    """Its feed-forward activations exceed the float16 range, but only for the token `!`."""
    model = build_tiny_model("llama", num_hidden_layers=1)
    layer, embeddings = model.model.layers[0], model.get_input_embeddings().weight.data
    embeddings[:, 0] = layer.self_attn.o_proj.weight.data[0] = 0
    embeddings[build_tiny_tokenizer().convert_tokens_to_ids("!"), 0] = 100
    layer.mlp.gate_proj.weight.data[0, 0] = layer.mlp.up_proj.weight.data[0, 0] = 200
    return model


@pytest.mark.parametrize("model_type", CAUSAL)
def test_float16_causal_lm_is_close_to_float32(model_type):
    model, texts = build_tiny_model(model_type, rescale_every=0), [*TEXTS, LONG]

    result = run_perplexity(texts, model, precision="float16")

    expected = [
        compute_reference_text_nll(model, build_tiny_tokenizer(), text).sum() for text in texts
    ]
    np.testing.assert_allclose(get_nll(result), expected, rtol=2e-3)
    assert result.systems[0].settings["precision"] == "float16"
    assert result.systems[0].settings["precision_error"] < 2e-3


@pytest.mark.parametrize("model_type", MASKED)
def test_float16_masked_lm_is_close_to_float32(model_type):
    model = build_tiny_model(model_type, transformers.AutoModelForMaskedLM)

    result = run_perplexity(TEXTS, model, precision="float16")

    expected = [
        sum(compute_reference_masked_nll(model, build_tiny_tokenizer(True), text)) for text in TEXTS
    ]
    np.testing.assert_allclose(get_nll(result), expected, rtol=2e-3)


def test_recorded_error_is_the_change_in_perplexity():
    model = build_tiny_model("llama")

    result = run_perplexity(TEXTS, model, precision="bfloat16")

    exact_nll = np.concatenate(
        [compute_reference_text_nll(model, build_tiny_tokenizer(), text) for text in TEXTS]
    )
    change = abs(result.metrics["perplexity"].value / np.exp(exact_nll.mean()) - 1)
    assert result.systems[0].settings["precision_error"] == pytest.approx(change, rel=0.1, abs=2e-6)
    assert "precision:bfloat16|precision_error:" in result.systems[0].signature


def test_auto_stays_within_the_perplexity_bound():
    model = build_tiny_model("llama")

    reduced = run_perplexity(MANY_TEXTS, model)

    exact = run_perplexity(MANY_TEXTS, model, precision="float32")
    assert reduced.systems[0].settings["precision"] == "float16"
    assert "precision_error" not in exact.systems[0].settings
    expected = exact.metrics["perplexity"].value
    assert reduced.metrics["perplexity"].value == pytest.approx(expected, rel=1e-3)
    assert hfkit.compare(reduced, exact).comparisons


@pytest.mark.parametrize(
    ("texts", "options"), [(MANY_TEXTS[:100], {}), (MANY_TEXTS, {"surprisal": "tokens"})]
)
def test_auto_keeps_small_and_per_token_jobs_in_float32(texts, options):
    result = run_perplexity(texts, build_tiny_model("llama"), **options)

    assert result.systems[0].settings["precision"] == "float32"


def test_auto_rejects_dtypes_that_exceed_the_bound():
    model = build_tiny_model("llama")
    model.lm_head.weight.data *= 300  # which amplifies the error of the hidden states

    result = run_perplexity(MANY_TEXTS, model)

    assert result.systems[0].settings["precision"] == "float32"


def test_each_call_on_a_loaded_model_selects_its_own_precision():
    model = hfkit.load_lm((build_tiny_model("llama"), build_tiny_tokenizer()))
    calls = [(MANY_TEXTS, "auto"), (TEXTS, "auto"), (TEXTS, "bfloat16"), (MANY_TEXTS, "float32")]

    results = [hfkit.perplexity(texts, model, precision=name) for texts, name in calls]

    precisions = [result.systems[0].settings["precision"] for result in results]
    assert precisions == ["float16", "float32", "bfloat16", "float32"]


@pytest.mark.parametrize(
    ("requested", "expected"), [("auto", "float16+float32"), ("float16", "float16+bfloat16")]
)
def test_overflow_outside_the_sample_continues_in_a_wider_dtype(requested, expected):
    model, texts = build_overflowing_model(), [text.replace("!", "") for text in MANY_TEXTS]
    texts.append("äiti! Kissa istuu")

    result = run_perplexity(texts, model, precision=requested)

    assert result.systems[0].settings["precision"] == expected
    expected_nll = compute_reference_text_nll(model, build_tiny_tokenizer(), texts[-1]).sum()
    assert result.items[-1]["nll"] == pytest.approx(expected_nll, rel=1e-2)


def test_overflow_in_generation_continues_in_a_wider_dtype():
    model = build_overflowing_model(), build_tiny_tokenizer()

    actual = hfkit.generate("äiti!", model, next=1, precision="float16")

    [expected] = hfkit.generate("äiti!", model, next=1, precision="float32")
    assert actual == [expected | {"probability": pytest.approx(expected["probability"], rel=0.1)}]


def test_auto_embeddings_are_float32_and_within_the_bound(tiny_encoder):
    actual = hfkit.embed(MANY_TEXTS, tiny_encoder)

    expected = SentenceTransformer(tiny_encoder).encode(MANY_TEXTS, batch_size=256)
    cosines = torch.cosine_similarity(torch.tensor(actual).double(), torch.tensor(expected))
    assert 0.9999 < cosines.mean() < 1 - 1e-10
    # Vectors that were pooled in float16 would survive this round trip.
    assert (actual.astype(np.float16) != actual).mean() > 0.99


def test_auto_classifier_probabilities_are_within_the_bound(tmp_path):
    save_tiny_model("bert", tmp_path, transformers.AutoModelForSequenceClassification)

    actual = [row["p_LABEL_1"] for row in hfkit.predict(MANY_TEXTS, tmp_path)]

    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    inputs = build_tiny_tokenizer(True)(MANY_TEXTS, padding=True, return_tensors="pt")
    expected = model(**inputs).logits.softmax(1)[:, 1].detach().numpy()
    assert 1e-6 < np.abs(actual - expected).mean() < 1e-3


def test_auto_bertscore_is_within_the_bound(tiny_encoder):
    def compute_bertscore(name):
        return hfkit.score(
            MANY_TEXTS, MANY_TEXTS[::-1], metrics=["bertscore"], model=tiny_encoder, precision=name
        )

    reduced, exact = compute_bertscore("auto"), compute_bertscore("float32")

    assert "precision:float16" in reduced.systems[0].signature
    expected = exact.metrics["bertscore_f1"].value
    assert reduced.metrics["bertscore_f1"].value == pytest.approx(expected, abs=1e-3)
    assert hfkit.compare(reduced, exact).comparisons


def test_float32_search_ignores_a_float16_index(tiny_encoder, tmp_path):
    reduced = hfkit.load_index(MANY_TEXTS, tiny_encoder, index=tmp_path)

    exact = hfkit.load_index(MANY_TEXTS, tiny_encoder, index=tmp_path, precision="float32")

    assert 1e-6 < np.abs(get_index_vectors(reduced) - get_index_vectors(exact)).max() < 1e-2
    reloaded = hfkit.load_index(MANY_TEXTS, tiny_encoder, index=tmp_path)
    np.testing.assert_array_equal(get_index_vectors(reloaded), get_index_vectors(exact))


def test_multiple_choice_records_the_error_of_its_probabilities(tiny_lm):
    def evaluate_choices(name):
        result = hfkit.evaluate(tiny_lm, "sample", precision=name, prompt="text")
        return result, [softmax(item["log_likelihoods"]) for item in result.items]

    (result, actual), (_, expected) = evaluate_choices("bfloat16"), evaluate_choices("float32")

    error = np.mean([np.abs(a - b).max() for a, b in zip(actual, expected, strict=True)])
    assert result.systems[0].settings["precision_error"] == pytest.approx(error, rel=0.2)


def test_select_choice_precision_uses_no_collective_operation(tiny_lm, monkeypatch):
    """A process that overflows measures one more dtype than the others."""
    model = hfkit.load_lm(tiny_lm, precision="float16")
    monkeypatch.setattr(distributed, "_launch_group", lambda *_: pytest.fail("gathers outputs"))

    select_choice_precision(model, [[("Kissa", " istuu"), ("Kissa", " on")]], 32)

    assert model.precision.error is not None


def test_tagger_stays_in_float32_unless_asked(tmp_path):
    labels = {"id2label": dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "B-ORG"]))}
    save_tiny_model("bert", tmp_path, transformers.AutoModelForTokenClassification, **labels)

    default, reduced = (
        hfkit.evaluate(tmp_path, "sample", precision=name).systems[0].settings
        for name in ("auto", "float16")
    )

    assert default["precision"] == "float32"
    assert 0 < reduced["precision_error"] < 1e-2


def test_bfloat16_training_is_recorded_and_saves_float32(tiny_encoder, tmp_path):
    result = hfkit.finetune(
        "sentiment", "sample", tiny_encoder, out=tmp_path / "run", epochs=1, precision="bfloat16"
    )

    assert result.systems[0].signature.endswith("precision:bfloat16")
    weights = load_file(tmp_path / "run/model.safetensors")
    assert {tensor.dtype for tensor in weights.values()} == {torch.float32}


@pytest.mark.parametrize(
    ("capability", "expected"),
    [("avx512_bf16", ("bfloat16",)), ("amx_bf16", ("bfloat16",)), ("avx512_vnni", ())],
)
def test_cpu_bfloat16_requires_native_instructions(capability, expected, monkeypatch):
    monkeypatch.delenv("HFKIT_CPU_BFLOAT16", raising=False)
    capabilities = dict.fromkeys(torch.cpu.get_capabilities(), False) | {capability: True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)

    assert precision.get_fast_dtypes(torch.device("cpu")) == expected


@pytest.mark.parametrize(("override", "expected"), [("1", "bfloat16"), ("0", "float32")])
def test_auto_uses_bfloat16_on_a_cpu_that_has_it(override, expected, tiny_encoder, monkeypatch):
    monkeypatch.setenv("HFKIT_CPU_BFLOAT16", override)
    monkeypatch.setattr(runner, "get_fast_dtypes", precision.get_fast_dtypes)
    embedder = hfkit.load_embedder(tiny_encoder, device="cpu")

    actual, _ = embed_texts(embedder, MANY_TEXTS, "")

    assert embedder.get_precision_settings()["precision"] == expected
    exact = hfkit.embed(MANY_TEXTS, embedder, precision="float32")
    assert torch.cosine_similarity(torch.tensor(actual), torch.tensor(exact)).mean() > 0.9999


@pytest.mark.parametrize("row_count", [1, 3, 50, 100_000])
@pytest.mark.parametrize("row_length", [1, 60, 50_000])
def test_sample_rows_has_a_bounded_size(row_count, row_length):
    sample = precision.sample_rows(["x" * row_length] * row_count)

    expected = min(row_count * row_length, 400)
    assert expected <= sum(map(len, sample)) <= 1.1 * precision.SAMPLE_CHARACTERS


@requires_cuda
@pytest.mark.parametrize(("shared_prefix", "uses_varlen"), [("", True), (LONG[:200], False)])
def test_varlen_attention_declines_long_shared_prefixes(shared_prefix, uses_varlen, monkeypatch):
    if torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("needs FlashAttention")
    max_lengths, attend = [], flash_varlen.VarlenAttention.attend
    monkeypatch.setattr(
        flash_varlen.VarlenAttention, "attend",
        lambda self, *inputs: max_lengths.append(self.max_length) or attend(self, *inputs),
    )  # fmt: skip
    model, texts = build_tiny_model("llama"), [shared_prefix + text for text in TEXTS]

    result = run_perplexity(texts, model, precision="float16")

    expected = [
        compute_reference_text_nll(model, build_tiny_tokenizer(), text).sum() for text in texts
    ]
    np.testing.assert_allclose(get_nll(result), expected, rtol=2e-3)
    assert (max(max_lengths, default=0) > 2) == uses_varlen  # the capability probe has 2 tokens
