"""`generate` with a pretrained model, against transformers."""

import pytest
import torch
from tiny import load_reference_model

import hfkit

MODEL_NAME, PROMPT = "distilbert/distilgpt2", "The capital of Finland is"


@pytest.fixture(scope="module")
def reference():
    """The model, its tokenizer and the token ids of PROMPT."""
    model, tokenizer = load_reference_model(MODEL_NAME)
    return model, tokenizer, tokenizer(tokenizer.bos_token + PROMPT, return_tensors="pt").input_ids


@torch.no_grad()
def test_generate_next_lists_top_k_tokens(reference):
    model, tokenizer, input_ids = reference
    probabilities, token_ids = model(input_ids).logits[0, -1].softmax(0).topk(3)
    rows = hfkit.generate(PROMPT, MODEL_NAME, next=3)
    assert [row["token"] for row in rows] == list(map(tokenizer.decode, token_ids))
    assert [row["probability"] for row in rows] == pytest.approx(probabilities.tolist(), abs=1e-5)


def test_generate_with_degenerate_sampling_equals_greedy_search(reference):
    model, tokenizer, input_ids = reference
    output_ids = model.generate(input_ids, max_new_tokens=6)[0]
    expected = [{"text": tokenizer.decode(output_ids, skip_special_tokens=True)}]
    for options in ({"temperature": 0}, {"top_k": 1}, {"top_p": 1e-6}):
        assert hfkit.generate(PROMPT, (model, tokenizer), length=6, **options) == expected
