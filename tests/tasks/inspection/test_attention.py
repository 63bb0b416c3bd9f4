"""`hfkit inspect attention` against the attention weights of an eager forward pass."""

import numpy as np
import pytest
import torch
import transformers
from tiny import TEXTS, load_reference_model, save_tiny_model
from tiny_seq2seq import save_seq2seq

import hfkit


@pytest.mark.parametrize("model_type", ["bert", "gpt2", "marian", "t5"])
@torch.no_grad()
def test_attention_heatmaps_match_reference_weights(model_type, tmp_path):
    texts, options, prefix = TEXTS[2:3], {}, ""
    if model_type == "marian":
        texts, model_name = TEXTS[2:4], save_seq2seq(model_type, tmp_path)
    elif model_type == "t5":
        texts, model_name = ["A cat.", "Eine Katze."], "google-t5/t5-small"
        options, prefix = {"target_lang": "de"}, "translate English to German: "
    else:
        model_name = save_tiny_model(model_type, tmp_path, transformers.AutoModel)

    result = hfkit.inspect("attention", texts, model_name, layer=2, head=3, **options)

    model, tokenizer = load_reference_model(model_name, transformers.AutoModel)
    inputs = tokenizer(prefix + texts[0], return_tensors="pt")
    if texts[1:]:
        target_ids = tokenizer(text_target=texts[1]).input_ids
        inputs["decoder_input_ids"] = torch.tensor([[tokenizer.pad_token_id, *target_ids[:-1]]])
    output = model(**inputs, output_attentions=True)
    expected = [
        layers[1][0, 2] for key, layers in output.items() if key.endswith("attentions") and layers
    ]
    expected = expected[-1:] + expected[:-1]  # move the encoder's self-attention to the front
    titles = {"bert": ["Self"], "gpt2": ["Masked"]}.get(model_type, ["Self", "Masked", "Cross"])
    for figure, weights, title in zip(result.figures, expected, titles, strict=True):
        assert figure.title.startswith(title)
        assert figure.title in str(result)
        np.testing.assert_allclose(figure.data["values"], weights, atol=1e-4)
    assert result.to_html().count("<svg") == len(titles)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["a", "--layer", "3"], "--layer must be from 1 to 2"), (["a " * 200], "limited to 128")],
)
def test_attention_rejects_invalid_input(hfkit_cli, tiny_lm, arguments, message):
    cli_result = hfkit_cli("inspect", "attention", *arguments, "--model", tiny_lm)
    assert cli_result.exit_code == 2
    assert message in cli_result.stderr
