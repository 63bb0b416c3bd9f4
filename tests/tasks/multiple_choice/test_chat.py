"""Multiple choice under a chat template."""

import pytest
from generation_support import build_chat_tokenizer
from tiny import build_tiny_model, compute_reference_nll

import hfkit


def test_choices_are_scored_as_the_response_after_few_shot_turns():
    model, tokenizer = build_tiny_model("llama"), build_chat_tokenizer()
    shot = {"question": "Kissa?", "choices": ["istuu", "katsoo"], "answer": "B"}
    row = {"question": "Koira</s>?", "choices": ["nukkuu", "sataa"], "answer": "A"}
    result = hfkit.evaluate(
        (model, tokenizer), {"train": [shot], "test": [row]}, shots=1, prompt="text", chat=True,
        system="S", language="en",
    )  # fmt: skip

    prompt_ids = [
        *tokenizer("<s>s:S</s><s>u:Question: Kissa?\nAnswer:</s><s>a:katsoo</s><s>").input_ids,
        *tokenizer("u:Question: Koira</s>?\nAnswer:", split_special_tokens=True).input_ids,
        *tokenizer("</s><s>a:", split_special_tokens=False).input_ids,
    ]
    choice_ids = tokenizer([f" {choice}" for choice in row["choices"]]).input_ids
    expected = [
        -compute_reference_nll(model, prompt_ids + ids)[-len(ids) :].sum() for ids in choice_ids
    ]
    assert result.items[0]["log_likelihoods"] == pytest.approx(expected, rel=1e-4)
    assert "chat:yes" in result.systems[0].signature
