"""Embeddings equal SentenceTransformer.encode, for config variants that change the attention."""

import numpy as np
import pytest
import transformers
from sentence_transformers import SentenceTransformer
from tiny import TEXTS, save_tiny_model

import hfkit

VARIANTS = [
    ("llama", {}),
    ("llama", {"is_causal": False}),
    ("qwen3", {"is_causal": False}),
    ("mistral", {"is_causal": False}),
    ("gpt2", {"is_causal": False}),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ("gemma", {"use_bidirectional_attention": True}),
    ("gemma3_text", {"use_bidirectional_attention": True}),
    ("bert", {"is_decoder": True}),
    ("bert", {"is_decoder": True, "is_causal": False}),
    ("bert", {"is_causal": False}),
]


@pytest.mark.parametrize(("model_type", "config"), VARIANTS, ids=str)
def test_embed_equals_encode(model_type, config, tmp_path):
    save_tiny_model(model_type, tmp_path, transformers.AutoModel, **config)

    actual = hfkit.embed(TEXTS, tmp_path)

    expected = SentenceTransformer(str(tmp_path)).encode(TEXTS, batch_size=1)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model_type", "config"),
    [("llama", {"is_causal": False}), ("gemma3_text", {"use_bidirectional_attention": True})],
)
def test_perplexity_rejects_a_bidirectional_decoder(model_type, config, tmp_path):
    with pytest.raises(hfkit.InputError, match="looks ahead"):
        hfkit.perplexity(TEXTS, save_tiny_model(model_type, tmp_path, **config))


@pytest.mark.parametrize("truncation_side", ["left", "right"])
def test_embed_truncates_on_the_tokenizer_side(truncation_side, tmp_path):
    model = SentenceTransformer(str(save_tiny_model("bert", tmp_path, transformers.AutoModel)))
    model.max_seq_length, model.tokenizer.truncation_side = 12, truncation_side

    np.testing.assert_allclose(hfkit.embed(TEXTS, model), model.encode(TEXTS), atol=1e-5)


def test_embed_encodes_a_literal_separator_as_the_special_token():
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", ["Tall towers[SEP]Why they sway."]

    expected = SentenceTransformer(name).encode(texts)

    np.testing.assert_allclose(hfkit.embed(texts, name), expected, atol=1e-5)
